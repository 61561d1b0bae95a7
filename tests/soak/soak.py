"""Runs a study under random faults, then checks its results, its cost and what it left behind."""

import argparse
import collections
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flaky import MODEL, Provider

ROOT = Path(__file__).resolve().parents[2]
TASKS = 20
TAG = re.compile(r"tag-[0-9a-f]{16}")
# Every agent makes two calls that succeed, and gives up after two failures in a row.
CALLS = """tag = 'tag-' + os.urandom(8).hex()
for _ in range(2):
    if ask(system=tag) != 200 and ask(system=tag) != 200: sys.exit(1)
"""
FORK = "while True:\n    with contextlib.suppress(OSError): os.fork()\n    time.sleep(0.05)"
# By cell: what the agent does next, the cell's own settings, and the right outcome.
CELLS = {
    "steady": ("report()", "", "completed"),
    "slow": ("time.sleep(0.5); report()", "", "completed"),
    "silent": ("", "", "completed"),
    "loud": ("os.system('head -c 3000000 /dev/zero | tr -c x x'); report()", "", "completed"),
    "babbles": ("post('/v1/messages', os.urandom(9999)); report()", "", "completed"),
    "crashes": ("os.abort()", "", "agent_error"),
    "endless": ("while True: ask(system=tag)", "limits.steps = 4", "ceiling_steps"),
    "forks": (FORK, 'limits.wallclock = "2s"', "ceiling_wallclock"),
    "eats": ("held = [b'x' * 2**20 for _ in range(999)]", 'memory = "48MiB"', "ceiling_memory"),
    "hoards": ("os.system('fallocate -l 32M file; sleep 99')", "", "ceiling_disk"),
}


def plan(port: int, repeats: int) -> str:
    cells = "".join(
        f'[cells.{name}]\nmodel = "m"\nfiles = "agent"\n{settings}\n'
        f"command = ['python3', '/agent/kit.py', '''{CALLS}{code}\n''']\n"
        for name, (code, settings, _) in CELLS.items()
    )
    return f"""name = "soak"
suite.path = "suite"
sandbox = {{ disk = "16MiB", processes = 16 }}
phases = [{{ name = "main", repeats = {repeats} }}]
contrasts = [{{ a = "steady", b = "slow" }}]
[models.m]
provider = "anthropic"
id = "{MODEL}"
base_url = "http://127.0.0.1:{port}"
api_key_env = "SOAK_KEY"
{cells}"""


def lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def docker(*arguments: str) -> list[str]:
    listing = subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True)
    return listing.stdout.splitlines()


def containers_of(pids: list[int]) -> list[str]:
    owned = docker("ps", "--all", "--format", '{{.Names}} {{.Label "ceteris.owner"}}')
    return [line.split()[0] for line in owned if any(f":{pid}:" in line for pid in pids)]


class Soak:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.pids: list[int] = []
        self.faults: collections.Counter[str] = collections.Counter()
        kept = ("PATH", "HOME", "DOCKER_", "SSL_CERT_FILE")
        self.env = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        self.env |= {"SOAK_KEY": "sk-soak-0123456789abcdef", "TMPDIR": str(folder / "scratch")}

    def spawn(self, line: str) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            child = subprocess.Popen(
                f"./{line}".split(), cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        self.pids.append(child.pid)
        return child

    def harass(self, line: str, mean_life_s: float) -> int:
        """Kills the command's containers now and then, and in the end the command itself."""
        child, death = self.spawn(line), time.monotonic() + self.random.expovariate(1 / mean_life_s)
        while (left := death - time.monotonic()) > 0:
            pause = self.random.expovariate(1 / 4)
            try:
                return child.wait(min(pause, left))
            except subprocess.TimeoutExpired:
                if pause < left and (victims := containers_of([child.pid])):
                    order = ["docker", "kill", self.random.choice(victims)]
                    killed = subprocess.run(order, capture_output=True).returncode == 0
                    self.faults["container killed"] += killed
        child.kill()
        self.faults[f"{line.split()[0]} killed"] += 1
        return child.wait()

    def finish(self, line: str, mean_life_s: float, growth: float) -> None:
        """Runs a command again until it succeeds, as a user would. Each try lives longer."""
        failures = 0
        while status := self.harass(line, mean_life_s):
            failures += status > 0
            if status > 1 or failures > 10:
                sys.exit(f"`{line}` exited with {status}; see {self.folder}/log")
            mean_life_s *= growth


def problems(soak: Soak, provider: Provider, runs: int) -> Iterator[str]:
    def name(key: Any) -> str:
        return f"{key['cell']}/{key['task']}/{key['repeat']}"

    rows = lines(soak.folder / "results/runs.jsonl")
    log = [line["event"] for line in lines(soak.folder / "events/study.jsonl")]
    keys = {e["attempt"]: name(e["key"]) for e in log if e["type"] == "attempt_started"}
    endings = {e["attempt"]: e["ending"] for e in log if e["type"] == "attempt_ended"}
    scored = [keys[number] for number, ending in endings.items() if ending["outcome"] != "infra"]
    if not runs == len(set(scored)) == len(scored) == len(rows):
        yield f"{len(scored)} scored attempts at {len(set(scored))} keys, and {len(rows)} rows"
    if sorted(scored) != sorted(map(name, rows)) or keys.keys() != endings.keys():
        yield "the rows are not the scored attempts, or an attempt was left open"

    billed: collections.Counter[str] = collections.Counter()
    unrecorded = dict(provider.bill)
    for path in (soak.folder / "events/runs").iterdir():
        for tag in set(TAG.findall(path.read_text())):
            billed[keys[int(path.stem)]] += unrecorded.pop(tag, 0)
    yield from (f"the provider served {tag}, which is in no record" for tag in unrecorded)
    bounds = {
        name(row): [round(row["all_attempts_usd_bounds"][end] * 1e6) for end in ("low", "high")]
        for row in rows
    }
    for row in rows:
        if row["outcome"] != CELLS[row["cell"]][2]:
            yield f"{name(row)} ended as {row['outcome']} ({row['detail']})"
        low, high = bounds[name(row)]
        if not low <= billed[name(row)] <= high:
            yield f"{name(row)} was billed {billed[name(row)]} millionths, not {low} to {high}"

    yield from (f"the container {left} is left" for left in containers_of(soak.pids))
    drafts = [*soak.folder.glob("*/**/.*"), *(soak.folder / "scratch").iterdir()]
    yield from (f"{draft} is left" for draft in drafts)

    exact = sum(low == high for low, high in bounds.values())
    low, high = (sum(ends) / 1e6 for ends in zip(*bounds.values(), strict=True))
    print(
        f"{len(rows)} runs in {len(keys)} attempts; faults: {dict(soak.faults + provider.faults)}"
    )
    print(f"billed ${billed.total() / 1e6}; recorded ${low} to ${high}, exactly for {exact} runs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="of 200 runs each")
    parser.add_argument("--jobs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1)
    arguments, started = parser.parse_args(), time.monotonic()
    folder, provider = Path(tempfile.mkdtemp(prefix="ceteris-soak-")), Provider(arguments.seed)
    print(f"the study and its log are in {folder}", file=sys.stderr)
    # Copies, so that a build in the meantime changes nothing.
    for binary in ("orchestrator", "judge"):
        shutil.copy(shutil.which(binary) or binary, folder)
    shutil.copytree(ROOT / "fixtures/reconciliation", folder / "suite")
    shutil.copytree(ROOT / "tests/agents", folder / "agent")
    (folder / "scratch").mkdir()
    (folder / "plan.toml").write_text(plan(provider.server_port, arguments.repeats))

    soak = Soak(folder, arguments.seed)
    if soak.spawn("orchestrator build --plan plan.toml").wait():
        sys.exit(f"the images do not build; see {folder}/log")
    run = f"orchestrator run --plan plan.toml --retry-infra --jobs {arguments.jobs}"
    soak.finish(run, mean_life_s=15, growth=1.02)
    soak.finish("judge score events", mean_life_s=1, growth=3)
    if found := list(problems(soak, provider, arguments.repeats * TASKS * len(CELLS))):
        sys.exit("\n".join([*found[:40], f"{len(found)} problems; see {folder}"]))
    print(f"no problem, in {time.monotonic() - started:.0f} s")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
