"""Runs one study per case on llama-server, and compares the judge's token counts with its own."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

SUITE = Path(__file__).resolve().parents[2] / "fixtures/library"
MODEL = "smollm2-135m-instruct"
KEY = "dummy-key-for-llama-server"
# No provider's key is among these.
KEPT = ("PATH", "HOME", "DOCKER_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Case(NamedTuple):
    protocol: str
    framework: str
    streams: bool
    options: str = "{}"


STREAMING = "{ streaming = true }"
CASES = {
    "chat": Case("openai-chat", "vercel-ai-sdk", False),
    "chat-stream": Case("openai-chat", "langgraph-temporal", True, STREAMING),
    "responses": Case("openai-responses", "openai-agents", False),
    "responses-stream": Case("openai-responses", "langgraph-temporal", True, STREAMING),
    "messages": Case("anthropic-messages", "vercel-ai-sdk", False),
    "messages-stream": Case("anthropic-messages", "claude-agent-sdk", True),
}


class Counts(NamedTuple):
    calls: int
    input: int
    cache_read: int
    output: int


@dataclass
class Server:
    url: str
    log: Path

    def ask(self, path: str, body: object = None) -> str:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, data, headers)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=120) as reply:
            return str(reply.read().decode())

    def counts(self) -> Counts:
        metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", self.ask("/metrics"), re.MULTILINE))
        processed = int(float(metrics["prompt_tokens_total"]))
        predicted = int(float(metrics["tokens_predicted_total"]))
        # The log is written by another thread, a moment after the reply.
        time.sleep(0.5)
        # No metric counts cached tokens, but a slot ends up holding all but its call's last token.
        held = re.findall(r"stop processing: n_tokens = (\d+)", self.log.read_text())
        total = sum(int(tokens) + 1 for tokens in held)
        return Counts(len(held), processed, total - processed - predicted, predicted)


@contextmanager
def serve(tools: Path, log: Path) -> Iterator[Server]:
    command = [str(tools / "server/bin/llama-server"), "--model", str(tools / "model.gguf")]
    command += ["--host", "127.0.0.1", "--port", "0", "--alias", MODEL, "--api-key", KEY]
    # Its threads wait for each other, so it crawls if a sandbox takes one of their cores.
    threads = max(1, len(os.sched_getaffinity(0)) // 2)
    command += ["--metrics", "--parallel", "1", "--threads", str(threads)]
    with log.open("w") as output:
        process = subprocess.Popen(command, env={}, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not (ready := re.search(r"server is listening on (\S+)\n", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"llama-server did not start; see {log}")
            time.sleep(0.2)
        yield Server(ready[1], log)
    finally:
        process.kill()
        process.wait()


def check_conversion(server: Server) -> None:
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 16}
    text = json.loads(server.ask("/v1/chat/completions", body))["choices"][0]["message"]["content"]
    print(f"The model says: {text}")
    if "Paris" not in text:
        sys.exit("the converted model talks nonsense")


def plan(case: Case, url: str) -> str:
    # The second task shares the first one's system prompt, which the server then has cached.
    return f"""\
name = "real-model"
suite = {{ path = {json.dumps(str(SUITE))}, limit = 2 }}
phases = [{{ name = "main", repeats = 1 }}]

[models.small]
provider = "{case.protocol.split("-")[0]}"
protocol = "{case.protocol}"
id = "{MODEL}"
base_url = "{url}"
api_key_env = "SERVER_KEY"
price = {{ input = 0, output = 0, cache_read = 0, cache_write = 0 }}
max_tokens = 32

[cells.agent]
framework = "{case.framework}"
model = "small"
options = {case.options}
"""


def run(folder: Path, *command: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name.startswith(KEPT)}
    environment["SERVER_KEY"] = KEY
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise ValueError(f"{command[0]} exited with {done.returncode}:\n{done.stderr}")


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def events(path: Path, kind: str) -> list[Any]:
    return [line["event"] for line in read_lines(path) if line["event"]["type"] == kind]


def probe_counts(probe: Any) -> Counts:
    """The judge reports no tokens for a probe, so these come from its recorded reply."""
    usage = json.loads(probe["response"]["body"])["usage"]
    if probe["request"]["protocol"] == "anthropic-messages":
        cached = usage["cache_read_input_tokens"]
        return Counts(1, usage["input_tokens"], cached, usage["output_tokens"])
    is_chat = probe["request"]["protocol"] == "openai-chat"
    prompt, output = ("prompt", "completion") if is_chat else ("input", "output")
    cached = usage[f"{prompt}_tokens_details"]["cached_tokens"]
    return Counts(1, usage[f"{prompt}_tokens"] - cached, cached, usage[f"{output}_tokens"])


def run_counts(row: Any) -> Counts:
    usage = row["usage"]
    # Any outcome will do, since the model is too small for the tasks. A row has the usage of
    # its counted attempt only, so it must be the only one.
    if row["attempts"] != 1 or usage is None:
        fields = {name: row[name] for name in ("outcome", "detail", "attempts", "usage")}
        raise ValueError(f"a run was retried, or its usage is unknown: {fields}")
    uncached = usage["input"] + usage["cache_write"]
    return Counts(row["model_calls"], uncached, usage["cache_read"], usage["output"])


def add(counts: list[Counts]) -> Counts:
    return Counts(*map(sum, zip(Counts(0, 0, 0, 0), *counts, strict=True)))


def show(label: str, cells: tuple[object, ...]) -> None:
    print(f"  {label:<14}" + "".join(f"{cell:>12}" for cell in cells))


def check(case: Case, server: Server, folder: Path) -> None:
    folder.mkdir()
    (folder / "plan.toml").write_text(plan(case, server.url))
    before = server.counts()
    run(folder, "orchestrator", "run", "--plan", "plan.toml", "--jobs", "1")
    run(folder, "judge", "score", "events")
    theirs = Counts(*(new - old for new, old in zip(server.counts(), before, strict=True)))
    runs = add([run_counts(row) for row in read_lines(folder / "results/runs.jsonl")])
    probes = add([probe_counts(probe) for probe in events(folder / "events/study.jsonl", "probe")])
    ours = add([runs, probes])
    show("", Counts._fields)
    for label, counts in [("runs", runs), ("probes", probes), ("Ceteris", ours)]:
        show(label, counts)
    show("llama-server", theirs)
    if ours != theirs or 0 in runs:
        raise ValueError("the counts disagree, or are zero")
    for attempt in (folder / "events/runs").iterdir():
        for reply in events(attempt, "response"):
            if ("event-stream" in reply["response"]["headers"]["content-type"]) != case.streams:
                raise ValueError("the framework's choice of streaming is not this case's")


def main(tools: Path, names: list[str]) -> None:
    if not set(names) <= set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}")
    studies = tools / "studies"
    shutil.rmtree(studies, ignore_errors=True)
    studies.mkdir()
    failed = []
    with serve(tools, studies / "server.log") as server:
        check_conversion(server)
        for name in dict.fromkeys(names or CASES):
            case = CASES[name]
            print(f"{name}: {case.framework} on {case.protocol}", flush=True)
            try:
                check(case, server, studies / name)
            except ValueError as error:
                print(f"  FAILED: {error}")
                failed.append(name)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}; the records and the server's log are in {studies}")
    print("All counts agree.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
