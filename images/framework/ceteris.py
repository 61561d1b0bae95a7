"""The adapter contract for Python: the task, its tools and the self-report."""

import asyncio
import json
import os
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

type Kind = Literal["tools", "coding"]
type Protocol = Literal["anthropic-messages", "openai-chat", "openai-responses", "gemini"]
type Convention = Literal["input_includes_cache", "input_excludes_cache"]

STATE = Path("/ceteris/state")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: dict[str, Any]

    def gemini_declaration(self) -> dict[str, Any]:
        """Frameworks fill in `parameters`, which loses keywords; this field takes them all."""
        return {
            "name": self.name,
            "description": self.description,
            "parametersJsonSchema": self.input_schema,
        }


@dataclass(frozen=True)
class Settings:
    """What the plan pins. None leaves the framework's default."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    effort: str | None = None
    thinking_budget: int | None = None

    def anthropic_thinking(self) -> dict[str, Any] | None:
        if self.thinking_budget is None:
            return None
        if self.thinking_budget == 0:
            return {"type": "disabled"}
        return {"type": "enabled", "budget_tokens": self.thinking_budget}


@dataclass(frozen=True)
class Task:
    id: str
    kind: Kind
    system: str
    prompt: str
    tools: list[Tool]
    final_tool: str | None
    model: str
    protocol: Protocol
    settings: Settings
    steps: int | None
    wallclock_s: float
    options: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    text: str
    accepted: bool

    def text_for(self, protocol: Protocol) -> str:
        """Gemini clients parse a result that is JSON, so there it travels as a field of one."""
        return json.dumps({"output": self.text}) if protocol == "gemini" else self.text


@dataclass(frozen=True)
class Totals:
    input: int
    cache_read: int
    cache_write: int
    output: int


def read_task() -> Task:
    task = json.loads(Path(os.environ["CETERIS_TASK"]).read_bytes())
    return Task(
        id=task["id"],
        kind=task["kind"],
        system=task["system"],
        prompt=task["prompt"],
        tools=[Tool(t["name"], t["description"], t["input_schema"]) for t in task["tools"]],
        final_tool=task.get("final_tool"),
        model=task["model"],
        protocol=task["protocol"],
        settings=Settings(**task["settings"]),
        steps=task["limits"].get("steps"),
        wallclock_s=task["limits"]["wallclock_s"],
        options=task["options"],
    )


def state_folder(name: str) -> Path:
    """For a harness's own files, since the working directory becomes a patch."""
    folder = STATE / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def restore_locale() -> None:
    """Python sets LC_CTYPE where an image has no locale, and a task's commands would inherit it."""
    os.environ.pop("LC_CTYPE", None)
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name == b"LC_CTYPE":
            os.environb[name] = value


def pinned(**values: object) -> dict[str, Any]:
    """Drops the unset values, since passing None can differ from passing nothing."""
    return {name: value for name, value in values.items() if value is not None}


async def call_tool(name: str, arguments_json: str) -> ToolResult:
    url = f"{os.environ['CETERIS_TOOLS_URL']}/{quote(name, safe='')}"
    status, text = await asyncio.to_thread(_post, url, arguments_json)
    if not (status.is_success or status.is_client_error):
        raise RuntimeError(f"tool {name} failed with HTTP {status}: {text}")
    return ToolResult(text, accepted=status.is_success)


def report(usage: object, convention: Convention, totals: Totals) -> None:
    body = {"usage": usage, "convention": convention, "totals": asdict(totals)}
    status, text = _post(os.environ["CETERIS_REPORT_URL"], json.dumps(body))
    if not status.is_success:
        raise RuntimeError(f"the self-report was refused with HTTP {status}: {text}")


def _post(url: str, body: str) -> tuple[HTTPStatus, str]:
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc)
    try:
        headers = {"content-type": "application/json"}
        connection.request("POST", address.path, body.encode(), headers)
        response = connection.getresponse()
        return HTTPStatus(response.status), response.read().decode()
    finally:
        connection.close()
