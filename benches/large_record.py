"""Makes a large record quickly, by repeating a rehearsal's real attempts for the main phase."""

import hashlib
import json
import random
from pathlib import Path
from typing import Any


class Chain:
    def __init__(self, start: str, events: int = 0) -> None:
        self.hash, self.events = start, events
        self.lines: list[str] = []

    def append(self, entry: dict[str, Any], **changes: object) -> None:
        self.events += 1
        fields = {"seq": self.events, "time": entry["time"], "us": entry["us"]}
        content = json.dumps(fields | {"event": entry["event"] | changes})[:-1]
        self.hash = hashlib.sha256((self.hash + content).encode()).hexdigest()
        self.lines.append(f'{content},"hash":"{self.hash}"}}\n')


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def fill_main_phase(events: Path, suite: Path) -> int:
    """Gives the number of runs in the record. Each reports the right answer or none, by chance."""
    log, template = read(events / "study.jsonl"), read(events / "runs/000001.jsonl")
    of_type = {entry["event"]["type"]: entry for entry in log}
    study, number = of_type["study"]["event"]["study"], of_type["attempt_ended"]["event"]["attempt"]
    chain, chance = Chain(log[-1]["hash"], len(log)), random.Random(1)
    for task in study["suite"]["tasks"]:
        answer = json.loads((suite / f"cases/{task}.json").read_text())["breaks"]
        for cell in study["cells"]:
            for repeat in range(1, study["phases"][-1]["repeats"] + 1):
                number += 1
                key = {"phase": "main", "cell": cell, "task": task, "repeat": repeat}
                chain.append(of_type["attempt_started"], attempt=number, key=key)
                run, report = Chain(chain.hash), {"breaks": answer * (chance.random() < 0.6)}
                changes = {"brief": {"key": key}, "final_report": {"report": report}}
                for entry in template:
                    run.append(entry, **changes.get(entry["event"]["type"], {}))
                (events / f"runs/{number:06}.jsonl").write_text("".join(run.lines))
                head = {"events": run.events, "hash": run.hash}
                chain.append(of_type["attempt_ended"], attempt=number, head=head)
    with (events / "study.jsonl").open("a") as file:
        file.writelines(chain.lines)
    return int(number)
