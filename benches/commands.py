"""Times every command on an input of the usual size, and on one ten times as large."""

import json
import shlex
import subprocess
from pathlib import Path

import coding
import large_record
from harness import HERE, SIMULATED, timed

Figures = dict[str, tuple[float, float]]

WITHOUT_INPUT = [
    "orchestrator --help",
    "judge --help",
    "orchestrator schema",
    "orchestrator completions bash",
    "orchestrator init",
    "orchestrator clean",
]
ON_A_STUDY = [
    "orchestrator doctor",
    "orchestrator build --plan=plan.toml",
    "orchestrator preflight --plan=plan.toml",
    "orchestrator run --plan=plan.toml --dry-run",
    "orchestrator run --plan=plan.toml",
    "orchestrator replay events 1 --plan=plan.toml",
    "judge score events",
    "judge show events 1",
    "judge export events",
    "judge compare table.csv",
    "judge package events --out=public.tar.gz --public",
    "judge package events --out=full.tar.gz",
    "judge verify full.tar.gz",
]
ON_A_REPOSITORY = [
    "orchestrator tasks mine project --out=mined --test-command=pytest",
    "orchestrator tasks import instances.jsonl --out=imported --repo=project",
    "orchestrator tasks canary suite",
    "orchestrator tasks validate suite",
]


def time_all(folder: Path, lines: list[str]) -> Figures:
    return {line: timed(folder, *shlex.split(line)) for line in lines}


def on_a_study(folder: Path, runs: int) -> Figures:
    folder.mkdir()
    tasks = runs // 10
    generate = ["orchestrator", "tasks", "generate", "--out=suite"]
    figures = {" ".join(generate): timed(folder, *generate, f"--cases={tasks}")}
    code = "ask(system=task['system'], tools=task['tools']); report()"
    command = json.dumps(["python3", "/agent/kit.py", code])
    cell = f'model = "m"\ncommand = {command}\nfiles = "{HERE.parent}/tests/agents"\n'
    (folder / "plan.toml").write_text(
        'name = "bench"\nsuite.path = "suite"\n'
        'phases = [{ name = "rehearsal", tasks = 1 }, { name = "main", repeats = 5 }]\n'
        f"[cells.a]\n{cell}[cells.b]\n{cell}[models.m]\n{SIMULATED}"
    )
    timed(folder, "orchestrator", "run", "--plan=plan.toml", "--phase=rehearsal", "--jobs=1")
    large_record.fill_main_phase(folder / "events", folder / "suite")
    rows = (f"t{n // 10},{'ab'[n % 2]},{n % 10 // 2},{n * n % 7 < 3}\n" for n in range(runs))
    (folder / "table.csv").write_text("task,cell,repeat,solved\n" + "".join(rows))
    size = sum(file.stat().st_size for file in folder.glob("events/**/*.jsonl"))
    print(f"the record of {runs} one-call runs: {size / 1e6:.1f} MB")
    return figures | time_all(folder, ON_A_STUDY)


def on_a_repository(folder: Path, tasks: int) -> Figures:
    def git(line: str) -> str:
        identity = "git -c user.name=A -c user.email=a@localhost "
        return subprocess.check_output(shlex.split(identity + line), cwd=project, text=True)

    project, instances = folder / "project", []
    coding.write(project / "conftest.py", "")
    for line in ["init -q", "add -A", "commit -qm 'Start the project'"]:
        git(line)
    for n in range(tasks):
        coding.repository(folder / f"suite/task-{n}", 1)
        coding.write(project / f"part{n}.py", f"VALUE = {n}\n")
        test = f"def test_value():\n    import part{n}\n    assert part{n}.VALUE == {n}\n"
        coding.write(project / f"tests/test_{n}.py", test)
        git("add -A")
        git(f"commit -qm 'Add the part with the number {n}'")
        instance = {
            "instance_id": f"part-{n}",
            "repo": "lab/project",
            "base_commit": git("rev-parse HEAD~").strip(),
            "problem_statement": f"Add part {n}.",
            "patch": git(f"diff HEAD~ -- part{n}.py"),
            "test_patch": git("diff HEAD~ -- tests"),
            "FAIL_TO_PASS": [f"tests/test_{n}.py::test_value"],
            "PASS_TO_PASS": [],
        }
        instances.append(json.dumps(instance) + "\n")
    (folder / "instances.jsonl").write_text("".join(instances))
    return time_all(folder, ON_A_REPOSITORY)


def commands(scratch: Path) -> None:
    (scratch / "empty").mkdir()
    for line, (seconds, memory) in time_all(scratch / "empty", WITHOUT_INPUT).items():
        print(f"{line}: {seconds:.3f} s, {memory:.0f} MiB")
    for measure, size, unit in [(on_a_study, 800, "runs"), (on_a_repository, 3, "tasks")]:
        usual, large = (measure(scratch / f"{count}-{unit}", count) for count in (size, size * 10))
        print(f"{size} and {size * 10} {unit}:")
        for line in usual:
            both = (
                f"{seconds:.3f} s, {mib:.0f} MiB" for seconds, mib in (usual[line], large[line])
            )
            print(f"  {line}: {'; '.join(both)}")
