use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{
    SIMULATED, Study, agent, assert_contains, assert_fields, framework, repository, require_engine,
};
use serde_json::{Value, json};

/// Exports every run, and has Harbor's own models read each file.
fn export(study: &Study) {
    study.execute("judge export events --out atif").exits(0, &["trajectories written"]);
    let python = repository().join("target/tools/lint/harbor/bin/python");
    if !python.exists() && std::env::var("CI").as_deref() != Ok("true") {
        return eprintln!("not checked with Harbor's models, which scripts/lint installs");
    }
    let check = "import sys, pathlib; from harbor.models.trajectories import Trajectory; \
                 [Trajectory.model_validate_json(pathlib.Path(name).read_text()) for name in sys.argv[1:]]";
    study.shell(&format!("{python:?} -c '{check}' atif/*/*/*/*.json"));
}

fn trajectory(study: &Study, run: &str) -> Value {
    serde_json::from_str(&study.read(&format!("atif/main/{run}/1.json"))).unwrap()
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn assert_every_call_is_answered(steps: &Value) {
    for step in steps.as_array().unwrap().iter().filter(|step| step["tool_calls"].is_array()) {
        let sorted = |ids: Value| {
            let mut ids: Vec<_> = ids.as_array().unwrap().iter().map(Value::to_string).collect();
            ids.sort();
            ids
        };
        let answered = column(&step["observation"]["results"], "source_call_id");
        assert_eq!(sorted(column(&step["tool_calls"], "tool_call_id")), sorted(answered));
    }
}

#[test]
fn a_tool_task_has_the_same_steps_on_every_protocol_and_a_control_has_its_prompt() {
    require_engine!();
    let protocols = ["anthropic-messages", "openai-chat", "openai-responses", "gemini"];
    let cells = protocols.map(|name| {
        // On Gemini, deepagents sends results back without their ids.
        let used = if name == "gemini" { "deepagents" } else { "vercel-ai-sdk" };
        format!(
            "[models.{name}]\nprovider = \"simulated\"\nid = \"lab/model-1\"\nprotocol = \"{name}\"\n\
             price = {{ input = 3, output = 15, cache_read = 0.3 }}\n\
             [cells.{name}]\nmodel = \"{name}\"\nframework = \"{used}\"\n"
        )
    });
    let rest = "[cells.nop]\nframework = \"nop\"\n[simulation]\nusage = { input = 100, cache_read = 1000, output = 50 }";
    let study = Study::new(1, SIMULATED, &(cells.concat() + rest));
    study.run().exits(0, &[]);
    export(&study);
    for name in protocols {
        let exported = trajectory(&study, &format!("{name}/case-01"));
        let totals = json!({"total_prompt_tokens": 4400, "total_cached_tokens": 4000, "total_completion_tokens": 200, "total_cost_usd": 0.0054, "total_steps": 6});
        assert_fields(
            &exported,
            json!({"schema_version": "ATIF-v1.8", "final_metrics": totals, "extra": {"simulated": true, "outcome": "completed"}}),
        );
        assert_contains(exported["notes"].as_str().unwrap(), &["SIMULATED"]);
        assert_ne!(exported["agent"]["version"], "unknown");
        let steps = &exported["steps"];
        assert_eq!(
            column(steps, "source"),
            json!(["system", "user", "agent", "agent", "agent", "agent"])
        );
        assert_eq!(column(steps, "step_id"), json!([1, 2, 3, 4, 5, 6]));
        assert_fields(
            &steps[2]["tool_calls"][0],
            json!({"function_name": "fetchLedger", "arguments": {"period": "2026-01"}}),
        );
        assert_every_call_is_answered(steps);
        assert_eq!(steps[5]["observation"]["results"][0]["extra"]["sent_to_model"], false);
    }
    let control = trajectory(&study, "nop/case-01");
    assert_eq!(column(&control["steps"], "source"), json!(["user"]));
    assert_contains(control["steps"][0]["message"].as_str().unwrap(), &["2026-01"]);

    study.execute("judge export events nop/case-01/1 --out one").exits(0, &[]);
    assert_eq!(study.shell("find one -type f"), "one/main/nop/case-01/1.json\n");
    study.execute("judge export events nop/case-02/1").exits(2, &["nop/case-02/1"]);
    study.execute("judge export events --out events/atif").exits(2, &["inside the record"]);
}

#[test]
fn a_coding_run_has_its_shell_commands_and_their_output() {
    require_engine!();
    let study = crate::coding::study(&framework("a", "claude-agent-sdk"));
    study.run().exits(0, &[]);
    export(&study);
    let steps = &trajectory(&study, "a/add")["steps"];
    assert_every_call_is_answered(steps);
    let listing = steps.as_array().unwrap().iter().find(|step| step["source"] == "agent").unwrap();
    assert_fields(
        &listing["tool_calls"][0],
        json!({"function_name": "Bash", "arguments": {"command": "ls"}}),
    );
    assert_contains(
        listing["observation"]["results"][0]["content"].as_str().unwrap(),
        &["calc.py"],
    );
}

#[test]
fn failed_calls_subagents_and_side_calls_each_have_their_place() {
    require_engine!();
    let provider = Provider::after_probe(|seen| match seen.number {
        2 => Answer::error(529, "overloaded_error", "Overloaded"),
        3 => {
            let delegation = json!({"type": "tool_use", "id": "toolu_1", "name": "delegate", "input": {"job": "Count the entries."}});
            let usage = json!({"input_tokens": 1000, "output_tokens": 100});
            Answer::json(
                200,
                &json!({"type": "message", "model": MODEL, "content": [delegation], "usage": usage}),
            )
        }
        5 => Answer::json(
            200,
            &json!({"type": "message", "model": MODEL, "content": [{"type": "text", "text": "No usage."}]}),
        ),
        _ => Answer::message(MODEL),
    });
    let code = "ask(system='Write a title.')\n\
        body = request(tools=task['tools'])\n\
        ask(**body)\n\
        body['messages'].append({'role': 'assistant', 'content': json.load(post('/v1/messages', body))['content']})\n\
        ask(tools=task['tools'], messages=[{'role': 'user', 'content': 'Count the entries.'}])\n\
        body['messages'].append({'role': 'user', 'content': [{'type': 'tool_result', 'tool_use_id': 'toolu_1', 'content': 'Nine.'}]})\n\
        ask(**body)";
    let study = Study::new(1, &provider.sonnet(), &agent("a", code));
    study.run().exits(0, &[]);
    export(&study);
    let exported = trajectory(&study, "a/case-01");
    let (steps, others) = (&exported["steps"], &exported["subagent_trajectories"]);
    assert_eq!(column(steps, "source"), json!(["user", "agent", "agent", "agent"]));
    assert_contains(steps[1]["extra"]["error"].as_str().unwrap(), &["529"]);
    assert_eq!(column(&column(steps, "metrics"), "cost_usd"), json!([null, null, 0.0045, null]));
    assert_eq!([&steps[3]["metrics"], &exported["notes"]], [&Value::Null; 2]);
    assert_eq!(exported["final_metrics"], json!({"total_steps": 4}));
    assert_eq!(column(&column(others, "extra"), "kind"), json!(["side_call", "subagent"]));
    assert_eq!(others[1]["final_metrics"]["total_prompt_tokens"], 1000);
    assert_eq!(
        steps[2]["observation"]["results"],
        json!([{"source_call_id": "toolu_1", "content": "Nine.", "subagent_trajectory_ref": [{"trajectory_id": others[1]["trajectory_id"]}]}])
    );
}
