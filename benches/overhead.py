"""Measures what Ceteris adds to a run, a model call and a scoring. Arguments name the sections."""

import json
import statistics
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import boots
import client
import coding
from commands import commands
from harness import HERE, SIMULATED, study, timed


def runs(scratch: Path) -> None:
    one, _ = study(scratch / "one", SIMULATED, ["true"], 1, 1)
    print(f"a study of one do-nothing run: {one:.3f} s")
    for count, jobs in [(41, 1), (401, 4)]:
        seconds, memory = study(scratch / f"{count}", SIMULATED, ["true"], count, jobs)
        each = (seconds - one) / (count - 1)
        print(f"one more run, {jobs} at a time: {each:.3f} s, {memory:.1f} MiB")
    for name in ["one", "401"]:
        resume, _ = timed(scratch / name, "orchestrator", "run", "--plan", "plan.toml")
        timed(scratch / name, "judge", "score", "events")
        seconds, memory = timed(scratch / name, "judge", "score", "events")
        print(f"{name}: resume {resume:.3f} s; judge score {seconds:.3f} s, {memory:.1f} MiB")


def crowd(scratch: Path) -> None:
    """Each agent holds a 100 KB conversation and waits, so that all are alive at once."""
    call = 'curl -sf $CETERIS_MODEL_URL/v1/messages -d "$0" -o /dev/null'
    messages = [{"role": "user", "content": "word " * 20_000}]
    body = json.dumps({"model": client.MODEL, "messages": messages})
    command = ["sh", "-ec", f"{call}; sleep 30; {call}", body]
    _, memory = study(scratch / "crowd", SIMULATED, command, 100, 100)
    logs = list(scratch.glob("crowd/events/runs/*.jsonl"))
    answers = [moments(log, "response") for log in logs]
    assert max(first for first, _ in answers) < min(second for _, second in answers)
    print(f"{len(logs)} live sandboxes: {memory:.1f} MiB")


def calls(scratch: Path) -> None:
    with subprocess.Popen(
        [sys.executable, "-B", HERE / "provider.py"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().decode().strip()
            direct = client.measure(url)
            model = f'provider = "anthropic"\nid = "{client.MODEL}"\nbase_url = "{url}"'
            _, memory = study(scratch / "calls", model, ["python3", "/agent/client.py"], 1, 1)
        finally:
            server.terminate()
    lines = (scratch / "calls/events/runs/000001.jsonl").read_text().splitlines()
    events = [json.loads(line)["event"] for line in lines]
    gated = json.loads("".join(event["text"] for event in events if event["type"] == "output"))
    for name, floor in direct.items():
        print(f"{name}: {gated[name] - floor:.2f} ms added to a direct {floor:.2f} ms")
    print(f"orchestrator during these calls: {memory:.1f} MiB")


def growth(scratch: Path) -> None:
    for turns in (50, 500):
        folder = scratch / f"turns-{turns}"
        code = f"import sys; sys.path.append('/agent'); import client; client.converse({turns})"
        seconds, memory = study(folder, SIMULATED, ["python3", "-c", code], 1, 1)
        size = (folder / "events/runs/000001.jsonl").stat().st_size
        print(f"{turns} turns: run {seconds:.2f} s, {memory:.1f} MiB; record {size / 1000:.0f} KB")
        seconds, memory = timed(folder, "judge", "score", "events")
        print(f"{turns} turns: judge score {seconds:.2f} s, {memory:.1f} MiB")


def trials(folder: Path, repeats: int, jobs: int) -> tuple[float, float, float]:
    """Seconds to run and to judge the folder's suite, and the larger peak in MiB."""
    (folder / "plan.toml").write_text(
        f'name = "bench"\nsuite.path = "suite"\n'
        f'phases = [{{ name = "main", repeats = {repeats} }}]\n'
        f'[cells.a]\nmodel = "m"\ncommand = {json.dumps(coding.AGENT)}\n[models.m]\n{SIMULATED}'
    )
    out, at_once = f"events-{repeats}-{jobs}", f"--jobs={jobs}"
    ran = timed(folder, "orchestrator", "run", "--plan=plan.toml", f"--out={out}", at_once)
    judged = timed(folder, "judge", "score", out, at_once)
    rows = [json.loads(line) for line in (folder / "results/runs.jsonl").read_text().splitlines()]
    assert {row["verdict"] for row in rows} == {"pass"}
    return ran[0], judged[0], max(ran[1], judged[1])


def patches(scratch: Path) -> None:
    for files, more, all_jobs in [(1, 40, [1, 4]), (4_000, 6, [1]), (50_000, 6, [1])]:
        folder = scratch / f"files-{files}"
        coding.repository(folder / "suite/task", files)
        print(
            f"{files} files: the first run and its judging: {sum(trials(folder, 2, 2)[:2]):.2f} s"
        )
        one = trials(folder, 1, 1)
        for jobs in all_jobs:
            ran, judged, memory = trials(folder, more + 1, jobs)
            ran, judged = (ran - one[0]) / more, (judged - one[1]) / more
            print(f"  one more, {jobs} at a time: {ran:.3f} + {judged:.3f} s, {memory:.0f} MiB")
    for task in range(40):
        coding.repository(scratch / f"tasks/suite/task-{task}", 1)
    each = sum(trials(scratch / "tasks", 1, 1)[:2]) / 40
    print(f"each of 40 new tasks, run and judged: {each:.3f} s")
    coding.contest(scratch / "contest/suite/task", 2)
    ran, judged, memory = trials(scratch / "contest", 1, 1)
    print(f"2 GB of cases: run {ran:.1f} s, judge score {judged:.1f} s, {memory:.0f} MiB")


def moments(log: Path, kind: str) -> list[float]:
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    times = [line["time"] for line in lines if line["event"]["type"] == kind]
    return [datetime.fromisoformat(time).timestamp() for time in times]


def microvms(scratch: Path) -> None:
    boots.assemble(scratch / "plain")
    for gib, count in [(2, 100), (8, 10)]:
        plain = statistics.median(boots.boot(scratch / "plain", gib * 1024) for _ in range(5))
        folder = scratch / f"boots-{gib}"
        sandbox = f'backend = "microvm"\naccelerator = "emulation"\nmemory = "{gib}GiB"'
        _, memory = study(folder, SIMULATED, ["true"], count, 1, sandbox)
        asked = moments(folder / "events/study.jsonl", "attempt_started")
        assert len(asked) == count, "a boot failed, and was tried again"
        logs = sorted(folder.glob("events/runs/*.jsonl"))
        waits = [moments(log, "agent_started")[0] - at for log, at in zip(logs, asked, strict=True)]
        ours = statistics.median(waits)
        print(
            f"{count} boots of {gib} GiB: {ours:.2f} s, at most {max(waits):.2f}; {memory:.0f} MiB"
        )
        print(f"  {ours / plain:.2f} of the plain boot's {plain:.2f} s")


if __name__ == "__main__":
    every = (runs, crowd, calls, growth, patches, commands, microvms)
    sections = {each.__name__: each for each in every}
    with tempfile.TemporaryDirectory() as directory:
        for section in sys.argv[1:] or sections:
            sections[section](Path(directory))
