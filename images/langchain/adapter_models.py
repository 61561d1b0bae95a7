"""LangChain's chat model for each protocol, a task's tools in its terms, and its token count."""

import json
import os
from collections.abc import Mapping
from functools import reduce
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.messages.ai import AIMessage, UsageMetadata, add_usage
from langchain_core.runnables import Runnable

import ceteris


def chat_model(task: ceteris.Task) -> BaseChatModel:
    chat = _client(task)
    # LangChain only warns of an unknown argument, and moves it into the request.
    if unknown := task.options.keys() & getattr(chat, "model_kwargs", {}):
        raise TypeError(f"{type(chat).__name__} has no option {', '.join(sorted(unknown))}")
    return chat


def _client(task: ceteris.Task) -> BaseChatModel:
    settings = task.settings
    common = ceteris.pinned(
        model=task.model,
        temperature=settings.temperature,
        top_p=settings.top_p,
        max_tokens=settings.max_tokens,
        reasoning_effort=settings.effort,
    )
    if task.protocol == "anthropic-messages":
        from langchain_anthropic import ChatAnthropic

        ours = ceteris.pinned(thinking=settings.anthropic_thinking())
        return ChatAnthropic(**common | ours | task.options)
    if task.protocol == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        gateway = os.environ["CETERIS_MODEL_URL"]
        ours = ceteris.pinned(base_url=gateway, thinking_budget=settings.thinking_budget)
        return ChatGoogleGenerativeAI(**common | ours | task.options)
    from langchain_openai import ChatOpenAI

    ours = {"use_responses_api": task.protocol == "openai-responses"}
    return ChatOpenAI(**common | ours | task.options)


def with_tools(chat: BaseChatModel, task: ceteris.Task) -> Runnable[LanguageModelInput, AIMessage]:
    if task.protocol == "gemini":
        from google.genai.types import Tool

        declarations = [tool.gemini_declaration() for tool in task.tools]
        return chat.bind(tools=[Tool.model_validate({"functionDeclarations": declarations})])
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        for tool in task.tools
    ]
    return chat.bind_tools([{"type": "function", "function": function} for function in functions])


async def call_tool(call: ToolCall, task: ceteris.Task) -> ToolMessage:
    result = await ceteris.call_tool(call["name"], json.dumps(call["args"]))
    text = result.text_for(task.protocol)
    status = "success" if result.accepted else "error"
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status=status)


def report(usages: list[UsageMetadata]) -> None:
    total = reduce(add_usage, usages, add_usage(None, None))
    details: Mapping[str, Any] = total.get("input_token_details", {})
    # LangChain zeroes cache_creation when the provider splits it by lifetime.
    writes = ["cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"]
    totals = ceteris.Totals(
        input=total["input_tokens"],
        cache_read=details.get("cache_read", 0),
        cache_write=sum(details.get(name, 0) for name in writes),
        output=total["output_tokens"],
    )
    ceteris.report(usages, "input_includes_cache", totals)
