use ceteris_tests::{KEY, SIMULATED, Study, agent, assert_contains, framework, repository};

const PREFLIGHT: &str = "orchestrator preflight --plan plan.toml";

#[test]
fn the_full_study_without_a_key_names_the_variable_and_simulate() {
    let (study, plan) =
        (Study::new(1, SIMULATED, ""), repository().join("plans/reconciliation.toml"));
    let line = format!("orchestrator run --plan {}", plan.display());
    study.execute(&line).exits(2, &["ANTHROPIC_API_KEY", "--simulate"]);
    assert_contains(
        &study.execute(&format!("{line} --dry-run")).exits(0, &[]).stdout,
        &["5 repeats, 400 runs"],
    );
    assert!(!study.path("events").exists());
}

#[test]
fn a_bad_plan_is_refused_with_its_line_its_cause_and_the_next_step() {
    let cell = framework("a", "vercel-ai-sdk");
    let (openai, unpriced) =
        ("provider = \"openai\"\nid = \"gpt-5.5\"\n", "provider = \"anthropic\"\nid = \"new\"");
    for (model, rest, said) in [
        (
            SIMULATED.into(),
            format!("{cell}[limits]\nstep = 3"),
            "plan.toml:13: unknown key `step`; did you mean `steps`?",
        ),
        (
            SIMULATED.into(),
            framework("a", "vercel-ai"),
            "plan.toml:11: unknown framework `vercel-ai`; did you mean `vercel-ai-sdk`?",
        ),
        (SIMULATED.into(), cell.replace("\"m\"", "\"gpt\""), "unknown model `gpt`; use one of: m"),
        (
            SIMULATED.into(),
            format!("{cell}command = [\"true\"]"),
            "either `framework` or `command`",
        ),
        (SIMULATED.into(), format!("{cell}[limits]\nwallclock = \"5\""), "write it like \"90s\""),
        (SIMULATED.into(), format!("{cell}[limits]\nsteps = 0"), "a positive number, or \"none\""),
        (SIMULATED.into(), format!("{cell}memory = \"2\""), "write it like \"2GiB\""),
        (
            SIMULATED.into(),
            format!("{cell}[[phases]]\nname = \"p\"\nrepeats = 0"),
            "0 is out of range",
        ),
        (
            SIMULATED.into(),
            format!("{cell}[[contrasts]]\na = \"a\"\nb = \"a\""),
            "two different cells",
        ),
        (SIMULATED.into(), format!("{cell}[sandbox]\nbackend = \"vm\""), "use one of: docker"),
        (SIMULATED.into(), cell.replace("cells.a", "cells.\"../a\""), "is not usable"),
        (
            SIMULATED.into(),
            format!(
                "[cells.a]\nmodel = \"m\"\ncommand = [\"x\"]\nfiles = {:?}",
                repository().join("fixtures")
            ),
            "answer keys would enter",
        ),
        (
            openai.into(),
            framework("a", "claude-agent-sdk"),
            "claude-agent-sdk does not speak openai-responses",
        ),
        (format!("{openai}temperature = 0.2"), cell.clone(), "does not send `temperature`"),
        (
            format!("{openai}base_url = \"https://models.example\""),
            cell.clone(),
            "OPENAI_API_KEY is not sent to another host",
        ),
        (
            format!("{openai}base_url = \"https://me:{KEY}@models.example\""),
            cell.clone(),
            "cannot hold credentials",
        ),
        (format!("{openai}api_key_env = \"{KEY}\""), cell.clone(), "not the key"),
        (
            format!("{unpriced}\nprice = {{ input = 3e-6, output = 1, date = 2027-01-01 }}"),
            cell.clone(),
            "not per token",
        ),
        (unpriced.into(), cell.clone(), "no price is known for `new`"),
    ] {
        let finished = Study::new(1, &model, &rest)
            .execute("orchestrator run --plan plan.toml --dry-run")
            .exits(2, &["plan.toml:", said]);
        assert!(!finished.stderr.contains(KEY) && finished.stdout.is_empty());
    }
}

#[test]
fn a_plan_saved_on_windows_or_in_other_letter_case_reads_alike() {
    let study = Study::new(1, SIMULATED, &framework("a", "vercel-ai-sdk"));
    let clean = study.execute(PREFLIGHT).exits(0, &[]).stdout;
    let saved = study
        .read("plan.toml")
        .replace('\n', "\r\n")
        .replace("simulated", "Simulated")
        .replace("vercel-ai-sdk", "Vercel-AI-SDK");
    study.write("plan.toml", &format!("\u{feff}{saved}"));
    assert_eq!(study.execute(PREFLIGHT).exits(0, &[]).stdout, clean);
}

#[test]
fn a_key_among_an_agents_files_is_refused_before_it_reaches_a_sandbox() {
    let provider = ceteris_tests::provider::Provider::after_probe(|_| unreachable!());
    let study = Study::new(
        1,
        &provider.sonnet(),
        "[cells.a]\nmodel = \"m\"\ncommand = [\"true\"]\nfiles = \"mine\"",
    );
    study.write("mine/.env", &format!("API_KEY={KEY}"));
    for flag in ["", " --simulate"] {
        study.execute(&format!("{PREFLIGHT}{flag}")).exits(2, &[".env", "TEST_KEY"]);
    }
    study.write("mine/.env", "");
    study
        .execute("orchestrator run --plan plan.toml --out mine/events")
        .exits(2, &["answer keys would enter"]);
    assert!(provider.seen().is_empty());
}

#[test]
fn a_generated_suite_is_usable_and_overwrites_nothing() {
    let study = Study::new(9, SIMULATED, &agent("a", ""));
    let generate = "orchestrator tasks generate --out made --cases 3 --seed 5";
    study.execute(generate).exits(0, &[]);
    study.execute(generate).exits(2, &["made is not empty"]);
    study.edit("plan.toml", repository().join("fixtures/reconciliation").to_str().unwrap(), "made");
    assert_contains(&study.execute(PREFLIGHT).exits(0, &[]).stdout, &["3 tasks"]);
}

#[test]
fn a_missing_engine_is_named_and_leaves_no_folder() {
    let mut study = Study::new(1, SIMULATED, &agent("a", ""));
    study.env.push(("DOCKER_HOST", format!("unix://{}", study.path("none.sock").display())));
    study.run().exits(1, &["cannot reach a Docker engine"]);
    assert!(!study.path("events").exists());
}
