"""Runs the binaries with a cleared environment, and times them."""

import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import client

HERE = Path(__file__).resolve().parent
SIMULATED = f'provider = "simulated"\nid = "{client.MODEL}"'
# No provider's key is among these.
KEPT = ("PATH", "HOME", "DOCKER_", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


def timed(folder: Path, *command: str) -> tuple[float, float]:
    """Seconds, and the peak resident MiB of that process alone."""
    environment = {name: value for name, value in os.environ.items() if name.startswith(KEPT)}
    environment["KUBECONFIG"] = str(folder / "kubeconfig")
    environment["XDG_CACHE_HOME"] = str(folder / "cache")
    with (folder / "log").open("w") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        # The kernel's own total would include this script's memory from before the exec.
        status, peak_kib = Path(f"/proc/{process.pid}/status"), 0
        ended = os.pidfd_open(process.pid)
        while process.poll() is None:
            lines = status.read_text().splitlines()
            peak_kib = max([peak_kib, *(int(x.split()[1]) for x in lines if x.startswith("VmHWM"))])
            # Ends the moment that the process does.
            select.select([ended], [], [], 0.005)
        os.close(ended)
    if process.returncode != 0:
        sys.exit((folder / "log").read_text())
    return time.perf_counter() - start, peak_kib / 1024


def study(
    folder: Path, model: str, command: list[str], runs: int, jobs: int, sandbox: str = ""
) -> tuple[float, float]:
    folder.mkdir()
    (folder / "plan.toml").write_text(
        f'name = "bench"\nsuite = {{ path = "{HERE.parent}/fixtures/reconciliation", limit = 1 }}\n'
        f'limits = {{ steps = "none" }}\nphases = [{{ name = "main", repeats = {runs} }}]\n'
        f'[cells.a]\nmodel = "m"\ncommand = {json.dumps(command)}\nfiles = "{HERE}"\n'
        f"[models.m]\n{model}\n[sandbox]\n{sandbox}"
    )
    timed(folder, "orchestrator", "build", "--plan", "plan.toml")
    return timed(folder, "orchestrator", "run", "--plan", "plan.toml", "--jobs", str(jobs))
