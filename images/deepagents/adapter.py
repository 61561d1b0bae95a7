"""Runs a task with Deep Agents."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from deepagents import FilesystemMiddleware, create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables import RunnableBinding
from langgraph.runtime import Runtime

import ceteris
from adapter_models import call_tool, chat_model, report, with_tools


class Meter(AsyncCallbackHandler):
    """Hears every model call, also those of subagents and summaries."""

    def __init__(self) -> None:
        self.steps = 0
        self.usages: list[UsageMetadata] = []

    async def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        self.steps += 1
        match response.generations:
            case [[ChatGeneration(message=AIMessage(usage_metadata=usage))]] if usage:
                self.usages.append(usage)


class Stop(AgentMiddleware):
    """`return_direct` would also stop on a final tool that was rejected."""

    def __init__(self, task: ceteris.Task, meter: Meter) -> None:
        self.task = task
        self.meter = meter

    @hook_config(can_jump_to=["end"])
    def before_model(self, state: AgentState[Any], runtime: Runtime) -> dict[str, Any] | None:
        results = [message for message in state["messages"] if isinstance(message, ToolMessage)]
        accepted = {result.name for result in results if result.name and result.status == "success"}
        is_spent = self.task.steps is not None and self.meter.steps >= self.task.steps
        return {"jump_to": "end"} if is_spent or self.task.final_tool in accepted else None


class TaskTools(AgentMiddleware):
    """Swaps the built-in tools and prompt, which cannot be left out, for the task's."""

    def __init__(self, task: ceteris.Task, chat: BaseChatModel) -> None:
        self.task = task
        bound = with_tools(chat, task)
        assert isinstance(bound, RunnableBinding)
        self.declarations = dict(bound.kwargs)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        system = SystemMessage(self.task.system) if self.task.system else None
        settings = request.model_settings | self.declarations
        return await handler(
            request.override(system_message=system, tools=[], model_settings=settings)
        )

    async def awrap_tool_call(self, request: ToolCallRequest, handler: object) -> ToolMessage:
        return await call_tool(request.tool_call, self.task)


def for_tools(task: ceteris.Task, chat: BaseChatModel, stop: Stop) -> dict[str, Any]:
    # Long texts would be swapped for the path of a file, which no tool here could read.
    files = FilesystemMiddleware(
        tool_token_limit_before_evict=None, human_message_token_limit_before_evict=None
    )
    return {"middleware": [files, TaskTools(task, chat), stop]}


def for_coding(stop: Stop) -> dict[str, Any]:
    # Virtual paths would give the file tools another root than the shell.
    shell = LocalShellBackend(virtual_mode=False, inherit_env=True)
    state = str(ceteris.state_folder("deepagents"))
    return {
        "backend": CompositeBackend(shell, routes={}, artifacts_root=state),
        # The file tools take only absolute paths, and nothing else tells the model where it is.
        "system_prompt": f"The working directory is {Path.cwd()}.",
        "middleware": [stop],
    }


async def run(task: ceteris.Task) -> None:
    chat, meter = chat_model(task), Meter()
    stop = Stop(task, meter)
    arguments = for_coding(stop) if task.kind == "coding" else for_tools(task, chat, stop)
    # Only now, since the shell has taken its copy of the environment.
    os.environ["LANGSMITH_TRACING"] = "false"
    agent = create_deep_agent(chat, **arguments)
    try:
        await agent.ainvoke(
            {"messages": [{"role": "user", "content": task.prompt}]},
            {"callbacks": [meter], "recursion_limit": sys.maxsize},
        )
    finally:
        report(meter.usages)


def main() -> None:
    ceteris.restore_locale()
    asyncio.run(run(ceteris.read_task()))
