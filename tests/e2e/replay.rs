use ceteris_base::Tree;
use ceteris_tests::provider::{Answer, MODEL, Provider};
use ceteris_tests::{
    SIMULATED, Study, agent, assert_contains, framework, repository, require_engine,
};

fn recorded(study: Study) -> Study {
    study.run().exits(0, &[]);
    study
}

/// Replays the first attempt with the plan's cell, after one edit to the plan.
#[track_caller]
fn replay_edited(study: &Study, (old, new): (&str, &str), code: i32, said: &[&str]) -> String {
    study.write("edited.toml", &study.read("plan.toml"));
    study.edit("edited.toml", old, new);
    let printed =
        study.execute("orchestrator replay events 1 --plan edited.toml").exits(code, &[]).stdout;
    assert_contains(&printed, said);
    printed
}

const UNEDITED: (&str, &str) = ("", "");

#[test]
fn six_unchanged_frameworks_show_no_difference_and_leave_the_record_alone() {
    require_engine!();
    let cells = [
        ("vercel-ai-sdk", "gemini"),
        ("claude-agent-sdk", "anthropic-messages"),
        ("openai-agents", "openai-responses"),
        ("langgraph-temporal", "openai-chat"),
        ("deepagents", "anthropic-messages"),
        ("codex", "openai-responses"),
    ];
    let tables = cells.map(|(name, protocol)| {
        format!(
            "[models.{name}]\nprovider = \"simulated\"\nid = \"lab/model-1\"\nprotocol = \"{protocol}\"\n\
             [cells.{name}]\nmodel = \"{name}\"\nframework = \"{name}\"\n"
        )
    });
    let study = recorded(Study::new(1, SIMULATED, &tables.concat()));
    let digest = || Tree::read(&study.path("events")).unwrap().digest();
    let before = digest();
    for (name, _) in cells {
        let replay = study.execute(&format!("orchestrator replay events {name}/case-01/1"));
        assert_contains(
            &replay.exits(0, &[]).stdout,
            &[
                "cell: as recorded",
                "SIMULATED",
                "since the record: nothing",
                "no difference in 4 requests",
            ],
        );
    }
    assert_eq!(digest(), before);
}

#[test]
fn another_lock_and_options_are_named_beside_what_they_changed() {
    require_engine!();
    let study = recorded(Study::new(1, SIMULATED, &framework("a", "claude-agent-sdk")));
    study.write("older.txt", &crate::frameworks::older_claude_lock());
    let cell = "[cells.a]\nlock = \"older.txt\"\noptions.env.DISABLE_PROMPT_CACHING = \"1\"";
    let said = [
        "cell: from edited.toml",
        "package claude-agent-sdk: 0.2.205 → 0.2.204\n  the options",
        "call 1 differs",
        "cache_control\n    - {\"type\":\"ephemeral\"}",
    ];
    replay_edited(&study, ("[cells.a]", cell), 1, &said);
}

#[test]
fn a_changed_prompt_schema_parameter_or_result_is_located() {
    require_engine!();
    let study = recorded(Study::new(1, SIMULATED, &agent("a", "solve(top_k=5)")));
    study
        .execute("orchestrator replay events 1")
        .exits(2, &["does not hold the `files`", "--plan"]);
    let rounded = "real = tool\ndef tool(name, **given):\n    status, text = real(name, **given)\n    return status, text.replace('599183', '599180')\nsolve(";
    let cases = [
        (
            "task['system'] += '\\nBe \\x1b[2Jbrief.'; solve(",
            "call 1 differs (- recorded, + replayed)\n  system\n    + Be \\u{1b}[2Jbrief.",
        ),
        (
            "task['tools'][0]['input_schema']['title'] = 'T'; solve(",
            "tools[fetchLedger].input_schema.title\n    + \"T\"",
        ),
        ("task['tools'].reverse(); solve(", "the order of tools"),
        ("solve(temperature=0, ", "temperature\n    + 0"),
        (
            rounded,
            "call 2 differs (- recorded, + replayed)\n  messages[2, user].content[0].content",
        ),
        (
            "ask(tools=[{'type': 'web_search_20250305', 'name': 'web_search'}]); solve(",
            "the gateway refused a request",
        ),
    ];
    for (code, said) in cases {
        replay_edited(&study, ("solve(", code), 1, &[said]);
    }
    study.edit("plan.toml", "cells.a", "cells.b");
    study.execute("orchestrator replay events 1 --plan plan.toml").exits(2, &["plan.toml", "cell"]);
}

#[test]
fn retries_labels_and_order_do_not_count_but_the_number_of_requests_does() {
    require_engine!();
    let provider = Provider::after_probe(|seen| match seen.number {
        1 | 2 => Answer::error(529, "overloaded_error", "Overloaded"),
        _ => Answer::message(MODEL),
    });
    let code = "import uuid\nsession = f'{uuid.uuid4()} {time.strftime(\"%Y-%m-%d %T\")}'\n\
                for word in ['one', 'two']:\n    while ask(system=word + session, metadata={'user_id': str(time.time())}) != 200: pass";
    let mut study = recorded(Study::new(1, &provider.sonnet(), &agent("a", code)));
    let requests = provider.seen().len();
    study.env.clear();
    let words = "['one', 'two']";
    let printed = replay_edited(
        &study,
        (words, "['two', 'one']"),
        0,
        &["no difference in 2 requests", "left out: 2"],
    );
    assert!(!printed.contains("SIMULATED"), "{printed}");
    replay_edited(
        &study,
        (words, "['one']"),
        1,
        &["fewer requests than recorded: call 4 of 4", "ended as completed"],
    );
    replay_edited(&study, (words, "['one', 'two', 'two']"), 1, &["more requests than recorded"]);
    replay_edited(&study, (words, "['one', 'two', 'one']"), 1, &["more requests than recorded"]);
    assert_eq!(provider.seen().len(), requests);
}

#[test]
fn a_run_that_met_its_ceiling_is_compared_as_far_as_it_went() {
    require_engine!();
    let cell = agent("a", "ask(); time.sleep(60); ask(top_k=1)") + "[limits]\nwallclock = \"3s\"";
    let study = recorded(Study::new(1, SIMULATED, &cell));
    replay_edited(
        &study,
        ("sleep(60)", "sleep(0)"),
        0,
        &["no difference in 1 request", "cut short"],
    );
}

#[test]
fn a_suites_own_server_is_heard_as_recorded() {
    require_engine!();
    let cells = framework("a", "vercel-ai-sdk") + "[cells.nop]\nframework = \"nop\"";
    let study = Study::new(1, SIMULATED, &cells);
    study.shell(&format!("cp -r {:?} suite", repository().join("fixtures/library")));
    study.edit(
        "plan.toml",
        repository().join("fixtures/reconciliation").to_str().unwrap(),
        "suite",
    );
    study.shell("sed -i 's/\"text\": text}/\"text\": text + os.urandom(8).hex()}/' suite/server/*.py; grep -q urandom suite/server/*.py");
    let study = recorded(study);
    study.shell("rm -r suite plan.toml");
    let task = study.events(0, "attempt_started")[0]["key"]["task"].clone();
    let replay = |cell| {
        study.execute(&format!("orchestrator replay events {cell}/{}/1", task.as_str().unwrap()))
    };
    assert_contains(&replay("a").exits(0, &[]).stdout, &["no difference"]);
    replay("nop").exits(2, &["calls no model"]);
}

#[test]
fn volatile_shell_output_is_told_from_a_change_to_its_wrapping() {
    require_engine!();
    let code = "import random, string\n\
        shell = {'name': 'Bash', 'description': '', 'input_schema': {'type': 'object', 'properties': {'command': {'type': 'string'}}}}\n\
        body = request(tools=[shell])\n\
        while (use := json.load(post('/v1/messages', body))['content'][0])['type'] == 'tool_use':\n    \
            printed = subprocess.getoutput(use['input']['command']) + f' {time.time()} /tmp/' + str().join(random.choices(string.ascii_letters, k=12))\n    \
            result = {'type': 'tool_result', 'tool_use_id': use['id'], 'content': 'Output: ' + printed}\n    \
            body['messages'] += [{'role': 'assistant', 'content': [use]}, {'role': 'user', 'content': [result]}]\n    \
            pass";
    let study = recorded(crate::coding::study(&agent("a", code)));
    let varied =
        ["no difference in 3 requests", "vary from run to run: 2, the first from Bash in call 2"];
    replay_edited(&study, UNEDITED, 0, &varied);
    replay_edited(&study, ("    pass", "    None"), 0, &varied);
    replay_edited(
        &study,
        ("Output: ", "Printed: "),
        1,
        &["call 2 differs", "the output of Bash", "- Output: calc.py", "+ Printed: calc.py"],
    );
    replay_edited(&study, ("    pass", "    body['top_k'] = 1"), 1, &["call 2 differs", "top_k"]);
}

#[test]
fn an_unchanged_harness_shows_no_difference_on_a_coding_task() {
    require_engine!();
    let codex = "[models.gpt]\nprovider = \"simulated\"\nid = \"gpt-5.5\"\nprotocol = \"openai-responses\"\n\
                 [cells.codex]\nmodel = \"gpt\"\nframework = \"codex\"";
    let study = recorded(crate::coding::study(&(framework("claude", "claude-agent-sdk") + codex)));
    study.shell("rm -r suite");
    for cell in ["claude", "codex"] {
        let replay = study.execute(&format!("orchestrator replay events {cell}/add/1"));
        assert_contains(&replay.exits(0, &[]).stdout, &["no difference in 3 requests"]);
    }
}
