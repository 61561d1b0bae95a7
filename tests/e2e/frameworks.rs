use ceteris_tests::provider::{Answer, MODEL, Provider, halves};
use ceteris_tests::{SIMULATED, Study, assert_contains, assert_fields, framework, require_engine};
use serde_json::{Value, json};

const EXACT: [&str; 4] = ["vercel-ai-sdk", "openai-agents", "langgraph-temporal", "deepagents"];
const CLAUDE: &str = "claude-agent-sdk";
const CODEX: &str = "codex";

fn cells(frameworks: &[&str]) -> String {
    frameworks.iter().map(|name| framework(name, name)).collect()
}

fn on_anthropic() -> Vec<&'static str> {
    [&EXACT[..], &[CLAUDE]].concat()
}

/// Each framework solves a case with the pinned settings, and one scripted usage gives one cost.
fn solves_on(protocol: &str, frameworks: &[&str], settings: &str, cache_write: u64) -> Study {
    let model = format!(
        "provider = \"simulated\"\nid = \"lab/model-1\"\nprotocol = \"{protocol}\"\n{settings}\n\
         price = {{ input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }}"
    );
    let usage = format!(
        "[simulation]\nusage = {{ input = 100, cache_read = 1000, cache_write = {cache_write}, output = 50 }}"
    );
    let study = Study::new(1, &model, &(cells(frameworks) + &usage));
    study.complete();
    let usage =
        json!({"input": 400, "cache_read": 4000, "cache_write": cache_write * 4, "output": 200});
    let cost = if cache_write == 0 { 0.0054 } else { 0.0084 };
    for name in frameworks {
        let row = study.row(name);
        assert_fields(
            &row,
            json!({"outcome": "completed", "verdict": "pass", "steps": 4, "refusals": 0, "usage": usage, "cost_usd": cost}),
        );
        assert_eq!(
            row["sdk_gap"],
            if *name == CLAUDE { "none" } else { "cache_convention" },
            "{row}"
        );
        let audit = &study.summary(name)["audit"];
        assert_fields(
            audit,
            json!({"side_calls": 0, "added_tools": [], "broken_pins": [], "parameters": {"protocol": protocol}}),
        );
        let changed: Vec<_> = audit["changed"].as_object().unwrap().keys().collect();
        let expected: &[&str] = match *name {
            CLAUDE => &["system_prompt"],
            CODEX => &["tool_schemas"],
            _ => &[],
        };
        assert_eq!(changed, expected, "{name}: {audit}");
    }
    study
}

#[test]
fn five_run_on_anthropic_messages_and_the_audit_finds_claudes_identity_sentence() {
    require_engine!();
    let study = solves_on(
        "anthropic-messages",
        &on_anthropic(),
        "max_tokens = 2000\ntemperature = 0.5\nthinking_budget = 0\neffort = \"low\"",
        200,
    );
    let changed = study.summary(CLAUDE)["audit"]["changed"].clone();
    assert_contains(
        changed["system_prompt"]["diff"].as_str().unwrap(),
        &["+ You are a Claude agent"],
    );
    let libraries = &study.report()["environments"][0]["libraries"];
    assert!(libraries["vercel-ai-sdk"]["ai"].as_str().unwrap().starts_with("6."));
    assert!(libraries["langgraph-temporal"]["temporalio-cli"].is_string());
}

#[test]
fn four_run_on_chat_completions() {
    require_engine!();
    solves_on("openai-chat", &EXACT, "max_tokens = 2000\ntemperature = 0.5\ntop_p = 0.9", 200);
}

#[test]
fn five_run_on_responses() {
    require_engine!();
    solves_on("openai-responses", &EXACT, "max_tokens = 2000\neffort = \"low\"", 200);
    solves_on("openai-responses", &[CODEX], "effort = \"low\"", 200);
}

fn on_responses(id: &str) -> String {
    format!("provider = \"simulated\"\nid = \"{id}\"\nprotocol = \"openai-responses\"\n")
}

#[test]
fn codex_offers_the_tasks_tools_even_to_models_that_would_search_or_script_them() {
    require_engine!();
    for id in ["gpt-5.5", "gpt-6.2-sol"] {
        let study = Study::new(1, &(on_responses(id) + "effort = \"high\""), &cells(&[CODEX]));
        study.complete();
        assert_fields(
            &study.row(CODEX),
            json!({"outcome": "completed", "verdict": "pass", "steps": 4, "refusals": 0, "sdk_gap": "none"}),
        );
        assert_fields(
            &study.summary(CODEX)["audit"],
            json!({"side_calls": 0, "added_tools": [], "broken_pins": []}),
        );
    }
}

#[test]
fn codex_is_refused_a_setting_that_it_cannot_send() {
    let study = Study::new(1, &(on_responses("gpt-5.5") + "max_tokens = 2000"), &cells(&[CODEX]));
    study.run().exits(2, &["codex does not send", "`max_tokens`"]);
}

#[test]
fn four_run_on_gemini() {
    require_engine!();
    solves_on("gemini", &EXACT, "max_tokens = 2000\ntemperature = 0.5\nthinking_budget = 512", 0);
}

#[test]
fn every_framework_meets_the_step_limit_with_its_last_tools_run() {
    require_engine!();
    for (model, names) in [(SIMULATED, on_anthropic()), (&on_responses("gpt-5.5"), vec![CODEX])] {
        let study = Study::new(1, model, &(cells(&names) + "[limits]\nsteps = 2"));
        study.complete();
        for name in names {
            let row = study.row(name);
            assert_fields(
                &row,
                json!({"outcome": "ceiling_steps", "verdict": "fail", "model_calls": 2, "tool_calls": 3}),
            );
            assert!(row["sdk_gap"].is_string(), "{name} posted no self-report");
        }
    }
}

pub fn older_claude_lock() -> String {
    let folder = ceteris_tests::repository().join("images/claude-agent-sdk");
    let locked = std::fs::read_to_string(folder.join("requirements.txt")).unwrap();
    let older = |line: &str| {
        if line.starts_with("claude-agent-sdk==") {
            "claude-agent-sdk==0.2.204".into()
        } else {
            line.replace('\\', "")
        }
    };
    let unhashed: Vec<String> =
        locked.lines().filter(|line| !line.starts_with(' ')).map(older).collect();
    unhashed.join("\r\n")
}

#[test]
fn options_and_a_lock_make_two_cells_of_one_framework_differ() {
    require_engine!();
    let other = framework("other", CLAUDE)
        + "lock = \"older.txt\"\noptions.env.DISABLE_PROMPT_CACHING = \"1\"";
    let study = Study::new(1, SIMULATED, &(framework("locked", CLAUDE) + &other));
    study.write("older.txt", &older_claude_lock());
    study.complete();
    assert_eq!(study.row("other")["verdict"], "pass");
    let differed = study.report()["phases"][0]["contrasts"][0]["also_differed"].clone();
    let of = |what: &str| {
        differed.as_array().unwrap().iter().find(|difference| difference["what"] == what).unwrap()["b"].clone()
    };
    assert_eq!([of("package claude-agent-sdk"), of("cache markers")], ["0.2.204", "0"]);
    // The release that ran says so itself.
    assert_contains(
        &study.events_of("other", "request")[0]["request"]["headers"].to_string(),
        &["0.2.204"],
    );
}

fn tool_use(id: usize, name: &str, input: Value) -> Value {
    json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": input})
}

#[test]
fn the_guards_let_a_subagent_through_even_if_it_asks_for_a_smaller_model() {
    require_engine!();
    let provider = Provider::after_probe(|seen| {
        let delegation = json!({"description": "look", "prompt": "Say hello.", "subagent_type": "helper", "model": "haiku", "run_in_background": false});
        let block = match seen.number {
            1 => tool_use(1, "Agent", delegation),
            _ if seen.json()["system"].to_string().contains("You help.") => {
                json!({"type": "text", "text": "Hello."})
            }
            _ => tool_use(seen.number, "finalReport", json!({"breaks": []})),
        };
        Answer::stream(halves(MODEL, &block).into())
    });
    let options = "[cells.a.options]\ntools = [\"Agent\"]\nallowed_tools = [\"mcp__task\", \"Agent\"]\n\
                   extra_args.agents = '{\"helper\": {\"description\": \"Helps.\", \"prompt\": \"You help.\", \"tools\": [\"Agent\"]}}'";
    let study = Study::new(1, &provider.sonnet(), &(framework("a", CLAUDE) + options));
    study.complete();
    assert_fields(
        &study.row("a"),
        json!({"outcome": "completed", "detail": null, "refusals": 0, "steps": 3, "cost_usd": 0.0135, "sdk_gap": "side_calls"}),
    );
    assert_fields(&study.summary("a")["audit"], json!({"side_calls": 1, "added_tools": ["Agent"]}));
}

#[test]
fn the_guards_let_compaction_through_and_it_is_counted() {
    require_engine!();
    let provider = Provider::after_probe(|seen| {
        let last = seen.json()["messages"].as_array().unwrap().last().unwrap().to_string();
        let block = match seen.number {
            _ if last.contains("summary of the conversation") => {
                json!({"type": "text", "text": "<summary>Nothing is amiss.</summary>"})
            }
            _ if seen.body.contains("Nothing is amiss.") => {
                tool_use(seen.number, "finalReport", json!({"breaks": []}))
            }
            number => tool_use(number, "fetchLedger", json!({"period": "2026-01"})),
        };
        Answer::stream(halves(MODEL, &block).into())
    });
    let options = "options.env = { CLAUDE_AUTOCOMPACT_PCT_OVERRIDE = \"1\", CLAUDE_CODE_AUTO_COMPACT_WINDOW = \"100000\" }";
    let study = Study::new(1, &provider.sonnet(), &(framework("a", CLAUDE) + options));
    study.complete();
    let calls = provider.seen().len() - 1;
    assert_fields(
        &study.row("a"),
        json!({"outcome": "completed", "detail": null, "refusals": 0, "usage": {"input": calls * 1000}, "sdk_gap": "side_calls"}),
    );
}
