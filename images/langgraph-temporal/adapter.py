"""Runs a task as a LangGraph graph whose nodes are activities on a local Temporal server."""

import asyncio
import operator
import os
import subprocess
import sys
from datetime import timedelta
from typing import Annotated, Any, TypedDict

from langchain_core.messages import HumanMessage, SystemMessage, message_to_dict, messages_from_dict
from langchain_core.messages.ai import UsageMetadata
from langgraph.graph import END, START, StateGraph
from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.langgraph import LangGraphPlugin, graph
from temporalio.worker import Worker

import ceteris
from adapter_models import call_tool, chat_model, report, with_tools

TEMPORAL_HOST, TEMPORAL_PORT = "127.0.0.1", 7233


class State(TypedDict):
    # Dumped messages, since state crosses into activities as JSON.
    messages: Annotated[list[dict[str, Any]], operator.add]
    steps: Annotated[int, operator.add]


class Agent:
    """The graph's nodes are methods because Temporal's plugin refuses closures."""

    def __init__(self, task: ceteris.Task) -> None:
        self.model = with_tools(chat_model(task), task)
        self.task = task
        self.usages: list[UsageMetadata] = []

    async def call_model(self, state: State) -> State:
        system = [SystemMessage(self.task.system)] if self.task.system else []
        history = messages_from_dict(state["messages"])
        reply = await self.model.ainvoke([*system, HumanMessage(self.task.prompt), *history])
        if reply.usage_metadata:
            self.usages.append(reply.usage_metadata)
        return State(messages=[message_to_dict(reply)], steps=1)

    async def call_tools(self, state: State) -> State:
        calls = state["messages"][-1]["data"]["tool_calls"]
        replies = await asyncio.gather(*(call_tool(call, self.task) for call in calls))
        return State(messages=[message_to_dict(reply) for reply in replies], steps=0)

    # Routers run inside the workflow, where only async ones work.
    async def after_model(self, state: State) -> str:
        return "tools" if state["messages"][-1]["data"]["tool_calls"] else END

    async def after_tools(self, state: State) -> str:
        results = [message["data"] for message in state["messages"] if message["type"] == "tool"]
        accepted = {result["name"] for result in results if result["status"] == "success"}
        done = self.task.final_tool in accepted or state["steps"] == self.task.steps
        return END if done else "model"

    def graph(self) -> StateGraph[State]:
        def activity(attempts: int) -> dict[str, Any]:
            return {
                "execute_in": "activity",
                "start_to_close_timeout": timedelta(seconds=self.task.wallclock_s),
                "retry_policy": RetryPolicy(maximum_attempts=attempts),
            }

        builder = StateGraph(State)
        # Temporal's default is to retry for ever. A tool may have side effects, so it runs once.
        builder.add_node("model", self.call_model, metadata=activity(attempts=3))
        builder.add_node("tools", self.call_tools, metadata=activity(attempts=1))
        builder.add_edge(START, "model")
        builder.add_conditional_edges("model", self.after_model)
        builder.add_conditional_edges("tools", self.after_tools)
        return builder


# Temporal's own sandbox would import this file and its dependencies a second time.
@workflow.defn(sandboxed=False)
class AgentWorkflow:
    @workflow.run
    async def run(self) -> None:
        start = State(messages=[], steps=0)
        # LangGraph's limit counts nodes; the step limit is an edge of the graph.
        await graph("agent").compile().ainvoke(start, {"recursion_limit": sys.maxsize})


async def connect(server: subprocess.Popen[bytes]) -> Client:
    while server.poll() is None:
        try:
            return await Client.connect(f"{TEMPORAL_HOST}:{TEMPORAL_PORT}")
        except RuntimeError:
            await asyncio.sleep(0.05)
    raise RuntimeError(f"the Temporal server exited with status {server.returncode}")


async def run(task: ceteris.Task, server: subprocess.Popen[bytes]) -> None:
    agent = Agent(task)
    client = await connect(server)
    async with Worker(
        client,
        task_queue="agent",
        workflows=[AgentWorkflow],
        plugins=[LangGraphPlugin(graphs={"agent": agent.graph()})],
        workflow_failure_exception_types=[Exception],
        # On a busy host, the two-second deadlock detector would fail healthy workflow tasks.
        debug_mode=True,
    ):
        try:
            await client.execute_workflow(AgentWorkflow.run, id="agent", task_queue="agent")
        finally:
            report(agent.usages)


def main() -> None:
    os.environ["LANGSMITH_TRACING"] = "false"
    command = [f"{sys.prefix}/bin/temporal", "server", "start-dev", "--headless"]
    address = [f"--ip={TEMPORAL_HOST}", f"--port={TEMPORAL_PORT}"]
    with subprocess.Popen([*command, *address], stdout=subprocess.DEVNULL) as server:
        try:
            asyncio.run(run(ceteris.read_task(), server))
        finally:
            server.kill()
