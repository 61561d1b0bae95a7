"""Runs a task with the OpenAI Agents SDK, through LiteLLM on protocols other than OpenAI's."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    MaxTurnsExceeded,
    Model,
    ModelSettings,
    OpenAIProvider,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolsToFinalOutputResult,
    Usage,
    set_tracing_disabled,
)
from pydantic import TypeAdapter

import ceteris


def litellm_model(task: ceteris.Task) -> Model:
    # LiteLLM downloads these tables on import unless told otherwise, and takes seconds to import.
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    from agents.extensions.models.litellm_model import LitellmModel
    from litellm.utils import register_model

    gateway = os.environ["CETERIS_MODEL_URL"]
    if task.protocol == "gemini":
        # For a model that it does not know, LiteLLM moves the system prompt into the user's turn.
        name = f"gemini/{task.model}"
        register_model({name: {"litellm_provider": "gemini", "supports_system_messages": True}})
        return LitellmModel(name, base_url=f"{gateway}/v1beta")
    return LitellmModel(f"anthropic/{task.model}", base_url=gateway)


def protocol_settings(task: ceteris.Task) -> ModelSettings:
    effort, budget = task.settings.effort, task.settings.thinking_budget
    # LiteLLM turns a generic effort into a thinking budget, so it gets the provider's own fields.
    if task.protocol == "anthropic-messages":
        fields = ceteris.pinned(
            thinking=task.settings.anthropic_thinking(),
            output_config=ceteris.pinned(effort=effort) or None,
            allowed_openai_params=["thinking"],
            additional_drop_params=["reasoning_effort"],
        )
        # The SDK sends thinking blocks back only if it has an effort. LiteLLM drops this one.
        placeholder = {"effort": "medium"} if effort or budget else None
        return ModelSettings(extra_args=fields, reasoning=placeholder)
    if task.protocol == "gemini":
        thinking = ceteris.pinned(thinkingLevel=effort, thinkingBudget=budget)
        tools = [{"functionDeclarations": [tool.gemini_declaration() for tool in task.tools]}]
        return ModelSettings(
            extra_args=ceteris.pinned(thinkingConfig=thinking or None),
            extra_body={"tools": tools} if task.tools else None,
        )
    return ModelSettings(reasoning=ceteris.pinned(effort=effort) or None)


def build_agent(task: ceteris.Task) -> Agent[Any]:
    accepted: set[str] = set()

    def function_tool(tool: ceteris.Tool) -> FunctionTool:
        async def run(_context: object, arguments: str) -> str:
            result = await ceteris.call_tool(tool.name, arguments or "{}")
            if result.accepted:
                accepted.add(tool.name)
            return result.text_for(task.protocol)

        return FunctionTool(
            tool.name, tool.description, tool.input_schema, run, strict_json_schema=False
        )

    # StopAtTools would also stop on a rejected call.
    def stop_once_accepted(_context: object, _results: object) -> ToolsToFinalOutputResult:
        return ToolsToFinalOutputResult(task.final_tool in accepted, final_output="")

    agent = Agent[Any](
        name="agent",
        instructions=task.system,
        model=task.model if task.protocol.startswith("openai-") else litellm_model(task),
        tools=[function_tool(tool) for tool in task.tools],
        tool_use_behavior=stop_once_accepted,
    )
    sampling = ModelSettings(
        temperature=task.settings.temperature,
        top_p=task.settings.top_p,
        max_tokens=task.settings.max_tokens,
    )
    # Passing settings to the constructor would discard the SDK's defaults for this model.
    agent.model_settings = agent.model_settings.resolve(sampling).resolve(protocol_settings(task))
    return agent


def report(usage: Usage) -> None:
    totals = ceteris.Totals(
        input=usage.input_tokens,
        cache_read=usage.input_tokens_details.cached_tokens,
        cache_write=usage.input_tokens_details.cache_write_tokens,
        output=usage.output_tokens,
    )
    ceteris.report(
        TypeAdapter(Usage).dump_python(usage, mode="json"), "input_includes_cache", totals
    )


async def run(task: ceteris.Task) -> None:
    set_tracing_disabled(True)
    # The default provider reads the part of a model id before a slash as a provider's name.
    provider = OpenAIProvider(use_responses=task.protocol == "openai-responses")
    config = RunConfig(**ceteris.pinned(model_provider=provider) | task.options)
    agent = build_agent(task)
    # Our own context keeps the usage within reach when the run raises.
    context = RunContextWrapper(None)
    try:
        with suppress(MaxTurnsExceeded):
            await Runner.run(
                agent, task.prompt, context=context, max_turns=task.steps, run_config=config
            )
    finally:
        report(context.usage)


def main() -> None:
    asyncio.run(run(ceteris.read_task()))
