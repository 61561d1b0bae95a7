"""Runs a task with the Claude Agent SDK, which drives its bundled Claude Code."""

import asyncio
import json
import os
import shlex
import sys
from typing import Any

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookContext,
    HookInput,
    HookJSONOutput,
    HookMatcher,
    ResultMessage,
    SdkMcpTool,
    ToolAnnotations,
    create_sdk_mcp_server,
)

import ceteris

ONLY_THE_TASKS_CALLS = {
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
# Removes what Claude Code adds to prompts and tool names, but for its identity sentence.
PLAIN_WIRE = {
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    "CLAUDE_CODE_DISABLE_CURRENT_DATE": "1",
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    "ENABLE_TOOL_SEARCH": "false",
}
NEED_THE_INTERNET_OR_A_HUMAN = ["AskUserQuestion", "WebFetch", "WebSearch"]
AUXILIARY_MODELS = [
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
]


def sdk_tool(tool: ceteris.Tool) -> SdkMcpTool[Any]:
    async def run(arguments: dict[str, Any]) -> dict[str, Any]:
        result = await ceteris.call_tool(tool.name, json.dumps(arguments))
        return {"content": [{"type": "text", "text": result.text}], "is_error": not result.accepted}

    # Without `properties`, the SDK reads a schema as a map from argument names to Python types.
    schema = tool.input_schema | {"properties": tool.input_schema.get("properties", {})}
    # Claude Code swaps a longer result for the path of a file, which no tool here could read.
    annotations = ToolAnnotations(maxResultSizeChars=500_000)
    return SdkMcpTool(tool.name, tool.description, schema, run, annotations)


def environment(task: ceteris.Task) -> dict[str, str]:
    settings = task.settings
    variables = ONLY_THE_TASKS_CALLS | dict.fromkeys(AUXILIARY_MODELS, task.model)
    # The SDK has no options for sampling, and adjusts the others to what it knows of the model.
    body = ceteris.pinned(
        temperature=settings.temperature,
        top_p=settings.top_p,
        max_tokens=settings.max_tokens,
        thinking=settings.anthropic_thinking(),
        output_config=ceteris.pinned(effort=settings.effort) or None,
    )
    # The extra body has the last word, which belongs to the cell's options.
    for option, field in [("thinking", "thinking"), ("effort", "output_config")]:
        if option in task.options:
            body.pop(field, None)
    if body:
        variables["CLAUDE_CODE_EXTRA_BODY"] = json.dumps(body)
    return variables


def for_tools(task: ceteris.Task) -> dict[str, Any]:
    # This hook runs only after a tool succeeds, so a rejected final tool leaves the loop going.
    async def stop_on_final_tool(
        event: HookInput, _: str | None, __: HookContext
    ) -> HookJSONOutput:
        is_final = (
            event["hook_event_name"] == "PostToolUse" and event["tool_name"] == task.final_tool
        )
        return {"continue_": not is_final}

    return {
        "system_prompt": task.system,
        "verbatim_prompts": True,
        "tools": [],
        "mcp_servers": {"task": create_sdk_mcp_server("task", tools=[*map(sdk_tool, task.tools)])},
        "allowed_tools": ["mcp__task"],
        "permission_mode": "dontAsk",
        "setting_sources": [],
        "hooks": {"PostToolUse": [HookMatcher(hooks=[stop_on_final_tool])]},
        "env": PLAIN_WIRE,
    }


def for_coding(task: ceteris.Task) -> dict[str, Any]:
    state = ceteris.state_folder("claude")
    # Runs before each command, after the login shell that may have reset PATH.
    before_commands = state / "environment.sh"
    env = {
        "CLAUDE_CODE_TMPDIR": str(ceteris.state_folder("claude-tmp")),
        "CLAUDE_CONFIG_DIR": str(state),
        "CLAUDE_ENV_FILE": str(before_commands),
        # Without it, root may not skip permissions.
        "IS_SANDBOX": "1",
    }
    path = shlex.quote(os.environ.get("PATH", os.defpath))
    before_commands.write_text(f"export PATH={path}\n")
    return {
        "system_prompt": {"type": "preset", "preset": "claude_code"},
        # Verbatim prompts lose the first turn's context, so they are only for would-be commands.
        "verbatim_prompts": task.prompt.lstrip().startswith("/"),
        "tools": {"type": "preset", "preset": "claude_code"},
        "disallowed_tools": NEED_THE_INTERNET_OR_A_HUMAN,
        "permission_mode": "bypassPermissions",
        "setting_sources": ["project"],
        "wait_for_background_agents": True,
        "env": env,
    }


def agent_options(task: ceteris.Task) -> ClaudeAgentOptions:
    ours = for_coding(task) if task.kind == "coding" else for_tools(task)
    ours |= ceteris.pinned(
        model=task.model,
        strict_mcp_config=True,
        max_turns=task.steps,
        thinking=task.settings.anthropic_thinking(),
    )
    env = environment(task) | ours["env"] | task.options.get("env", {})
    return ClaudeAgentOptions(**ours | task.options | {"env": env})


def report(results: list[ResultMessage]) -> None:
    usages = [result.usage or {} for result in results]
    totals = ceteris.Totals(
        input=sum(usage["input_tokens"] for usage in usages),
        cache_read=sum(usage["cache_read_input_tokens"] for usage in usages),
        cache_write=sum(usage["cache_creation_input_tokens"] for usage in usages),
        output=sum(usage["output_tokens"] for usage in usages),
    )
    raw = {"usage": usages, "model_usage": results[-1].model_usage}
    ceteris.report(raw, "input_excludes_cache", totals)


async def run(task: ceteris.Task) -> ResultMessage:
    async with ClaudeSDKClient(agent_options(task)) as client:
        await client.query(task.prompt)
        # A subagent that ends in the background starts another turn, with a result of its own.
        results = [m async for m in client.receive_response() if isinstance(m, ResultMessage)]
        if results:
            report(results)
            return results[-1]
    raise RuntimeError("Claude Code ended without a result")


def main() -> None:
    ceteris.restore_locale()
    result = asyncio.run(run(ceteris.read_task()))
    if result.is_error and result.subtype != "error_max_turns":
        sys.exit(f"{result.terminal_reason}: {result.result or result.errors}")
