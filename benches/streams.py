"""Measures the orchestrator's memory while many runs each have a model call in flight.

    streams.py local 100 1000    guests as processes of this machine
    streams.py pods 10 40        pods of the test cluster

A further argument is the size of each request, in bytes.
Both need `scripts/cluster up`, and `orchestrator` on PATH.
"""

import io
import json
import re
import resource
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

import provider
from client import MODEL
from harness import HERE, timed

CLUSTER = HERE.parent / "target/cluster"
REQUEST_BYTES = int(sys.argv[4]) if len(sys.argv) > 4 else 4000
AGENT = rf"""
printf -v body '{{"model": "{MODEL}", "stream": true, "max_tokens": 9, "messages": [{{"role": "user", "content": "%{REQUEST_BYTES}s"}}]}}'
exec 3<>/dev/tcp/127.0.0.1/7000
printf 'POST /v1/messages HTTP/1.1\r\nconnection: close\r\ncontent-length: %s\r\n\r\n%s' ${{#body}} "$body" >&3
read -r -d '' reply <&3
[[ $reply == *message_stop* ]]"""  # noqa: E501


def start_provider(runs: int) -> ThreadingHTTPServer:
    """It answers no agent until all have asked, which shows that all ran at once."""
    all_asked = threading.Barrier(runs, timeout=900)

    class Handler(provider.Handler):
        def do_POST(self) -> None:
            body, stream = self.rfile.read(int(self.headers["content-length"])), self.rfile
            if b'"max_tokens": 9,' in body:
                all_asked.wait()
            self.rfile = io.BytesIO(body)
            super().do_POST()
            self.rfile = stream

    ThreadingHTTPServer.request_queue_size = runs
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


@contextmanager
def kubeconfig(place: str) -> Iterator[str]:
    real = (CLUSTER / "user.yaml").read_text()
    if place == "pods":
        yield real
        return
    guest = next(HERE.parent.glob("target/payloads/*/payload/ceteris-guest"))
    command = [sys.executable, "-B", str(HERE / "local_guests.py"), str(guest), str(CLUSTER)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as server:
        assert server.stdout
        yield re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{int(server.stdout.readline())}", real)


def measure(folder: Path, place: str, runs: int) -> float:
    model = start_provider(runs)
    (folder / "plan.toml").write_text(f"""
        name = "streams"
        suite = {{ path = "{HERE.parent}/fixtures/reconciliation", limit = 1 }}
        phases = [{{ name = "main", repeats = {runs} }}]
        limits = {{ wallclock = "20m" }}
        cells.a = {{ model = "m", command = {json.dumps(["bash", "-c", AGENT])} }}
        [models.m]
        provider = "anthropic"
        id = "{MODEL}"
        base_url = "http://127.0.0.1:{model.server_port}"
        [sandbox]
        backend = "kubernetes"
        registry = "{(CLUSTER / "registry").read_text()}/ceteris"
        cpus = 0.05
        memory = "64MiB"
        disk = "64MiB"
    """)
    with kubeconfig(place) as text:
        (folder / "kubeconfig").write_text(text)
        run = ["orchestrator", "run", "--plan", "plan.toml", "--jobs", str(runs)]
        seconds, memory = timed(folder, *run)
    model.shutdown()
    events = [json.loads(line)["event"] for line in (folder / "events/study.jsonl").open()]
    outcomes = [event["ending"]["outcome"] for event in events if event["type"] == "attempt_ended"]
    assert outcomes == ["completed"] * runs, (folder / "log").read_text()
    print(f"{runs} streams at once: {memory:.1f} MiB at the peak, {seconds:.0f} s in all")
    return memory


if __name__ == "__main__":
    place, few, many = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    peaks = []
    for runs in (few, many):
        with tempfile.TemporaryDirectory() as scratch:
            peaks.append(measure(Path(scratch), place, runs))
    print(f"one more stream: {(peaks[1] - peaks[0]) * 1024 / (many - few):.0f} KiB")
