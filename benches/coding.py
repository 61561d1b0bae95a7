"""Coding tasks for the benchmark. Every run leaves another patch, so each is really judged."""

import subprocess
from pathlib import Path

REPORT = '<testsuite><testcase classname="a" name="b"/></testsuite>'
AGENT = ["sh", "-c", "echo ok $(cat /proc/sys/kernel/random/uuid) > out.txt"]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def patch(path: str, line: str) -> str:
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"


def repository(task: Path, files: int) -> None:
    """A task that is solved by one line, in a tree with this many files of 2 KB."""
    write(task / "instruction.md", "Write ok to out.txt.")
    write(task / "solution.patch", patch("out.txt", "ok"))
    write(task / "tests/check.sh", f"grep -q ^ok out.txt && echo '{REPORT}' > $CETERIS_JUNIT")
    write(task / "task.toml", '[judge]\ncommand = "sh tests/check.sh"\nfail_to_pass = ["a::b"]')
    for number in range(files):
        write(task / f"repo/{number // 100}/{number}.txt", f"{task.name} {number:010}\n" * 140)


def contest(task: Path, gigabytes: int) -> None:
    """A task whose program copies its input, with this much in its cases."""
    write(task / "instruction.md", "Copy the input.")
    write(task / "solution.patch", patch("out.txt", "ok"))
    write(task / "task.toml", '[contest]\nrun = "cat"\ntime = "60s"')
    (task / "cases").mkdir()
    for case in range(1, gigabytes + 1):
        command = f"seq {case}00000000 {case}49999999 | tee {case}.in > {case}.out"
        subprocess.run(command, shell=True, cwd=task / "cases", check=True)
