//! Shell commands, through whichever tool a coding harness offers for them.

use ceteris_wire::{Request, Tool, answered_calls};
use serde_json::{Value, json};

use super::play::Turn;

/// The longest that Codex waits in one call, and in one poll after it.
const CODEX_YIELD_MS: u32 = 30_000;
const CODEX_POLL_MS: u32 = 300_000;
/// The most that Claude Code allows. Deep Agents allows more.
const TIMEOUT_S: u32 = 600;

impl Turn {
    /// One call that runs `command`, or `None` if the request offers no shell.
    /// While Codex is still running the command before, the call waits for that one instead.
    pub fn shell(request: &Request, command: &str) -> Option<Self> {
        let call = match answered_calls(&request.items).pop().and_then(|(_, text)| session(text)) {
            Some(id) => {
                ("write_stdin".into(), json!({"session_id": id, "yield_time_ms": CODEX_POLL_MS}))
            }
            None => request
                .tools
                .iter()
                .find_map(|tool| Some((tool.name.clone(), arguments(tool, command)?)))?,
        };
        Some(Self::Calls(vec![call]))
    }
}

/// The shell turns that have ended. One that makes Codex wait over 30 s takes several calls.
pub fn commands_run(request: &Request) -> usize {
    answered_calls(&request.items).iter().filter(|(_, text)| session(text).is_none()).count()
}

/// Where Codex keeps a command that has not ended, if a result's heading names such a place.
fn session(result: &str) -> Option<u64> {
    let mut heading = result.lines().take_while(|line| *line != "Output:");
    heading.find_map(|line| line.strip_prefix("Process running with session ID ")?.parse().ok())
}

fn arguments(tool: &Tool, command: &str) -> Option<Value> {
    let takes_text = |name: &str| {
        let kind = tool.input_schema["properties"][name]["type"].as_str();
        kind.is_some_and(|kind| kind.eq_ignore_ascii_case("string"))
    };
    let is_plain =
        || ["bash", "shell"].iter().any(|name| Tool::is_named(&tool.name.to_lowercase(), name));
    let has_timeout = tool.input_schema["properties"]["timeout"].is_object();
    Some(match tool.name.as_str() {
        "exec" if tool.description.contains("exec_command(") => script(command).into(),
        "exec_command" if takes_text("cmd") => codex_arguments(command),
        _ if !takes_text("command") => return None,
        "Bash" if has_timeout => json!({"command": command, "timeout": TIMEOUT_S * 1000}),
        "execute" if has_timeout => json!({"command": command, "timeout": TIMEOUT_S}),
        name if name == "execute" || is_plain() => json!({"command": command}),
        _ => return None,
    })
}

fn codex_arguments(command: &str) -> Value {
    json!({"cmd": command, "yield_time_ms": CODEX_YIELD_MS})
}

/// For Codex's code mode, where tools are called from JavaScript.
fn script(command: &str) -> String {
    let (pragma, arguments) =
        (json!({"yield_time_ms": TIMEOUT_S * 1000}), codex_arguments(command));
    format!(
        "// @exec: {pragma}\n\
         let result = await tools.exec_command({arguments});\n\
         text(result.output);\n\
         while (result.session_id != null) {{\n\
         result = await tools.write_stdin({{session_id: result.session_id, yield_time_ms: {CODEX_POLL_MS}}});\n\
         text(result.output);\n\
         }}\n\
         text(`Exit code: ${{result.exit_code}}`);"
    )
}

#[cfg(test)]
mod tests {
    use ceteris_wire::Protocol;

    use super::*;

    fn request(tool: Value, input: Value) -> Request {
        let body = json!({"tools": [tool], "input": input}).to_string();
        Request::read(Protocol::OpenaiResponses, body.as_bytes()).unwrap()
    }

    fn tool(name: &str, field: &str, kind: &str) -> Value {
        json!({"name": name, "parameters": {"properties": {field: {"type": kind}, "timeout": {}}}})
    }

    fn call(request: &Request) -> Option<(String, Value)> {
        match Turn::shell(request, "ls")? {
            Turn::Calls(mut calls) => calls.pop(),
            Turn::Text(_) => None,
        }
    }

    #[test]
    fn each_shell_gets_its_own_arguments() {
        let sent = |tool| Some(call(&request(tool, json!([])))?.1);
        for (name, field, kind, expected) in [
            ("Bash", "command", "string", json!({"command": "ls", "timeout": 600_000})),
            ("execute", "command", "STRING", json!({"command": "ls", "timeout": 600})),
            ("exec_command", "cmd", "string", json!({"cmd": "ls", "yield_time_ms": 30_000})),
            ("mcp__box__bash", "command", "string", json!({"command": "ls"})),
        ] {
            assert_eq!(sent(tool(name, field, kind)), Some(expected));
        }
        assert_eq!(sent(tool("shell", "command", "array")), None);
        assert_eq!(sent(tool("editor", "command", "string")), None);
        let exec = json!({"type": "custom", "name": "exec", "description": "exec_command(args)"});
        assert!(sent(exec).unwrap().as_str().unwrap().contains(r#""cmd":"ls""#));
    }

    #[test]
    fn a_command_that_outlasts_its_call_is_waited_for() {
        let after = |output: &str| {
            let input = json!([
                {"type": "function_call", "call_id": "1", "name": "exec_command"},
                {"type": "function_call_output", "call_id": "1", "output": output},
            ]);
            let request = request(tool("exec_command", "cmd", "string"), input);
            (commands_run(&request), call(&request).unwrap().0)
        };
        let running = "Process running with session ID 7\n";
        assert_eq!(after(&format!("{running}Output:\n")), (0, "write_stdin".into()));
        assert_eq!(after(&format!("Output:\n{running}")), (1, "exec_command".into()));
    }
}
