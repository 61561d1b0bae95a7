"""Runs a task with the Codex SDK, which drives its bundled Codex."""

import asyncio
import json
import sys
from typing import Any

from openai_codex.client import CodexClient
from openai_codex.generated.v2_all import TurnCompletedNotification, TurnStatus
from openai_codex.models import JsonObject, UnknownNotification

import ceteris
from adapter_config import launch_config, thread_parameters

TOOL_CALL = "item/tool/call"


class Client(CodexClient):
    """Queues tool calls with the turn's events. The SDK's handler would have to answer each one."""

    def _read_message(self) -> JsonObject:
        message = super()._read_message()
        if message.get("method") == TOOL_CALL and isinstance(call := message["params"], dict):
            call["requestId"] = message.pop("id")
        return message

    def answer(self, call: dict[str, Any], result: ceteris.ToolResult) -> None:
        content: JsonObject = {"type": "inputText", "text": result.text}
        answer: JsonObject = {"success": result.accepted, "contentItems": [content]}
        self._write_message({"id": call["requestId"], "result": answer})


class Meter:
    """Sums each reply's usage, since Codex gives its own total only after the reply's tools."""

    def __init__(self) -> None:
        self.steps = 0
        self.usages: list[dict[str, int]] = []
        self.has_reported = False

    def count(self, usage: dict[str, int] | None) -> None:
        self.steps += 1
        if usage:
            self.usages.append(usage)

    def report(self) -> None:
        if self.has_reported:
            return
        self.has_reported = True
        fields = ["inputTokens", "cachedInputTokens", "cacheWriteInputTokens", "outputTokens"]
        totals = ceteris.Totals(*(sum(usage[field] for usage in self.usages) for field in fields))
        ceteris.report(self.usages, "input_includes_cache", totals)


def follow(client: Client, turn: str, task: ceteris.Task, meter: Meter) -> None:
    # Tools start while their reply is still arriving, and its usage comes last.
    is_replying = is_done = False
    while is_replying or not is_done:
        event = client.next_turn_notification(turn)
        if isinstance(event.payload, TurnCompletedNotification):
            ended = event.payload.turn
            if ended.status != TurnStatus.completed:
                sys.exit(ended.error.message if ended.error else f"turn {ended.status.value}")
            return
        if not isinstance(event.payload, UnknownNotification):
            continue
        fields: dict[str, Any] = event.payload.params
        if event.method == "rawResponseItem/completed":
            is_replying |= fields["item"]["type"] == "function_call"
        elif event.method == "rawResponse/completed":
            is_replying = False
            meter.count(fields.get("usage"))
            # Codex has no step limit, so the gateway ends the run at its next call.
            if meter.steps == task.steps:
                meter.report()
        elif event.method == TOOL_CALL:
            result = asyncio.run(ceteris.call_tool(fields["tool"], json.dumps(fields["arguments"])))
            # Left without an answer, Codex does not call the model again.
            is_done |= result.accepted and fields["tool"] == task.final_tool
            if not is_done:
                client.answer(fields, result)
        elif event.method == "turn/completed":
            raise RuntimeError(f"the SDK cannot read how the turn ended: {fields}")


def main() -> None:
    ceteris.restore_locale()
    task, meter = ceteris.read_task(), Meter()
    client = Client(launch_config(task))
    with client:
        client.initialize()
        thread = client.thread_start(thread_parameters(task)).thread
        turn = client.turn_start(thread.id, task.prompt).turn
        try:
            follow(client, turn.id, task, meter)
        finally:
            meter.report()
