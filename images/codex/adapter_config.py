"""Codex's configuration for each kind of task."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]
from openai_codex.client import CodexConfig

import ceteris

# There is no internet and no human.
UNATTENDED = {
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    "features.apps": False,
    "features.image_generation": False,
    "features.plugins": False,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
}
ASKS_THE_USER = {
    "send_user_message_async",
    "request_user_input_async",
    "send_message_to_user_async",
}
IMAGES_ENVIRONMENT = {
    # A login shell resets PATH.
    "allow_login_shell": False,
    "shell_environment_policy.exclude": ["CODEX_HOME"],
    "shell_environment_policy.ignore_default_excludes": True,
}
# Removes what Codex adds to prompts and tools, and its cut of long results.
PLAIN_WIRE = {
    "agents.enabled": False,
    "features.goals": False,
    "features.shell_tool": False,
    "features.view_image": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "tool_output_token_limit": 1_000_000,
}
# Left as they are, these hide a task's tools behind a search or inside JavaScript, and add others.
PLAIN_MODEL: dict[str, Any] = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
    "tool_mode": "direct",
}


def write_catalogue(task: ceteris.Task, home: Path) -> Path:
    """Some tools follow from Codex's entry for the model, and no setting turns them off."""
    command = [bundled_codex_path(), "debug", "models", "--bundled"]
    catalogue = json.loads(subprocess.check_output(command, env={"CODEX_HOME": str(home)}))
    for model in catalogue["models"]:
        extras = model["experimental_supported_tools"]
        model["experimental_supported_tools"] = [x for x in extras if x not in ASKS_THE_USER]
        # Listed models are offered for subagents, and the gateway would refuse them.
        if model["slug"] != task.model:
            model["visibility"] = "hide"
        if task.kind == "tools":
            model |= PLAIN_MODEL
    path = home / "catalogue.json"
    path.write_text(json.dumps(catalogue))
    return path


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def overrides(settings: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """One for each leaf, since a table would replace the whole of an earlier one."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from overrides(value, f"{prefix}{key}.")
        else:
            yield f"--config={prefix}{key}={toml(value)}"


def launch_config(task: ceteris.Task) -> CodexConfig:
    home = ceteris.state_folder("codex")
    # The built-in provider would first try a WebSocket, several times.
    gateway = {
        "name": "gateway",
        "base_url": os.environ["OPENAI_BASE_URL"],
        "env_key": "OPENAI_API_KEY",
    }
    ours = ceteris.pinned(
        model=task.model,
        model_catalog_json=str(write_catalogue(task, home)),
        model_provider="gateway",
        model_providers={"gateway": gateway},
        model_reasoning_effort=task.settings.effort,
        approval_policy="never",
        sandbox_mode="danger-full-access",
    )
    ours |= UNATTENDED | (IMAGES_ENVIRONMENT if task.kind == "coding" else PLAIN_WIRE)
    # The SDK's own command line would let an unknown option pass.
    server = [str(bundled_codex_path()), "app-server", "--strict-config"]
    command = (*server, *overrides(ours), *overrides(task.options))
    return CodexConfig(launch_args_override=command, env={"CODEX_HOME": str(home)})


def thread_parameters(task: ceteris.Task) -> dict[str, Any]:
    # Only the raw events tell where a reply ends.
    parameters: dict[str, Any] = {"experimentalRawEvents": True}
    if task.kind == "tools":
        parameters["baseInstructions"] = task.system
        parameters["dynamicTools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.input_schema,
            }
            for tool in task.tools
        ]
    return parameters
