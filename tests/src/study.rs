use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::repository;

/// The dummy that stands for a user's real key.
pub const KEY: &str = "sk-test-0123456789abcdef";
pub const SIMULATED: &str = "provider = \"simulated\"\nid = \"claude-sonnet-4-6\"";
/// What the binaries need to find the engine and to build images. No provider's key is among them.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "SSL_CERT_FILE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// A cell whose agent is this Python, with the helpers of `agents/kit.py`.
pub fn agent(name: &str, code: &str) -> String {
    let files = repository().join("tests/agents");
    format!(
        "\n[cells.{name}]\nmodel = \"m\"\nfiles = {files:?}\ncommand = [\"python3\", \"/agent/kit.py\", '''{code}''']\n"
    )
}

pub fn framework(name: &str, framework: &str) -> String {
    format!("\n[cells.{name}]\nmodel = \"m\"\nframework = \"{framework}\"\n")
}

/// The containers, in any state, that a process made.
pub fn containers_of(pid: u32) -> Vec<String> {
    let format = r#"{{.Names}} {{.Label "ceteris.owner"}}"#;
    let listed = Command::new("docker")
        .args(["ps", "--all", "--filter=label=ceteris.owner", "--format", format])
        .output()
        .unwrap();
    assert!(listed.status.success());
    let lines = String::from_utf8(listed.stdout).unwrap();
    lines
        .lines()
        .filter(|line| line.contains(&format!(":{pid}:")))
        .map(|line| line.split(' ').next().unwrap().into())
        .collect()
}

pub struct Study {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Finished {
    /// Checks the exit code, and that stderr has each of `said`.
    #[track_caller]
    pub fn exits(self, code: i32, said: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        crate::assert_contains(&self.stderr, said);
        self
    }
}

impl Study {
    /// A plan on the first `tasks` reconciliation cases, with `model` as the model `m`.
    pub fn new(tasks: usize, model: &str, rest: &str) -> Self {
        let suite = repository().join("fixtures/reconciliation");
        Self::with_plan(&format!(
            "name = \"test\"\n[suite]\npath = {suite:?}\nlimit = {tasks}\n[models.m]\n{model}\n{rest}"
        ))
    }

    pub fn with_plan(plan: &str) -> Self {
        let study =
            Self { folder: tempfile::tempdir().unwrap(), env: vec![("TEST_KEY", KEY.into())] };
        study.write("plan.toml", plan);
        study
    }

    /// Runs a script in the study's folder, and gives what it prints.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(self.folder.path());
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        Finished::from(command.output().unwrap()).exits(0, &[]).stdout
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn write(&self, relative: &str, text: &str) {
        std::fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        std::fs::write(self.path(relative), text).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, relative: &str, old: &str, new: &str) {
        let text = self.read(relative);
        crate::assert_contains(&text, &[old]);
        self.write(relative, &text.replacen(old, new, 1));
    }

    /// Starts a command line such as `judge score events` in the study's folder. `~` is a space within a word.
    pub fn spawn(&self, line: &str) -> Child {
        let mut words = line.split(' ');
        let test = std::env::current_exe().unwrap();
        let binary = test
            .ancestors()
            .map(|folder| folder.join(words.clone().next().unwrap()))
            .find(|path| path.is_file());
        let inherited =
            INHERITED.iter().filter_map(|name| Some((*name, std::env::var(name).ok()?)));
        let mut command = Command::new(binary.expect("run `cargo build` first"));
        command
            .args(words.by_ref().skip(1).map(|word| word.replace('~', " ")))
            .current_dir(self.folder.path())
            .env_clear()
            .envs(inherited)
            // So that no test passes on a verdict that another has cached.
            .env("XDG_CACHE_HOME", self.path("cache"))
            .envs(self.env.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs a command line, and checks that it leaves no container.
    #[track_caller]
    pub fn execute(&self, line: &str) -> Finished {
        let child = self.spawn(line);
        let pid = child.id();
        let finished = Finished::from(child.wait_with_output().unwrap());
        assert!(!crate::has_engine() || containers_of(pid).is_empty(), "{line} left a container");
        finished
    }

    pub const RUN: &str = "orchestrator run --plan plan.toml --jobs 1";

    #[track_caller]
    pub fn run(&self) -> Finished {
        self.execute(Self::RUN)
    }

    #[track_caller]
    pub fn score(&self) -> Finished {
        self.execute("judge score events")
    }

    /// Runs and scores, both with success, and gives the scorecard.
    #[track_caller]
    pub fn complete(&self) -> String {
        self.run().exits(0, &[]);
        self.score().exits(0, &[]).stdout
    }

    fn lines(path: &Path) -> Vec<Value> {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn rows(&self) -> Vec<Value> {
        Self::lines(&self.path("results/runs.jsonl"))
    }

    /// The first row of a cell.
    #[track_caller]
    pub fn row(&self, cell: &str) -> Value {
        self.rows().into_iter().find(|row| row["cell"] == cell).unwrap()
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&self.read("results/report.json")).unwrap()
    }

    /// A cell's part of the report.
    #[track_caller]
    pub fn summary(&self, cell: &str) -> Value {
        self.report()["phases"][0]["cells"]
            .as_array()
            .unwrap()
            .iter()
            .find(|summary| summary["cell"] == cell)
            .unwrap()
            .clone()
    }

    /// The events of one type: of an attempt, or for 0 of the study log.
    pub fn events(&self, attempt: u64, kind: &str) -> Vec<Value> {
        let file = if attempt == 0 {
            "events/study.jsonl".into()
        } else {
            format!("events/runs/{attempt:06}.jsonl")
        };
        Self::lines(&self.path(&file))
            .into_iter()
            .map(|line| line["event"].clone())
            .filter(|event| event["type"] == kind)
            .collect()
    }

    /// The events of one type in a cell's first counted attempt.
    pub fn events_of(&self, cell: &str, kind: &str) -> Vec<Value> {
        self.events(self.row(cell)["attempt"].as_u64().unwrap(), kind)
    }

    /// What a cell's agent printed with `say`.
    pub fn said(&self, cell: &str) -> Value {
        let output = self.events_of(cell, "output");
        let text: String = output.iter().map(|event| event["text"].as_str().unwrap()).collect();
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap_or_else(|_| panic!("{text}")))
            .collect()
    }

    /// Checks what both pages of the study's public package say, and what they do not.
    #[track_caller]
    pub fn assert_public_notice(&self, said: &str, unsaid: &str) {
        self.execute("judge package events --public --out public.tar.gz").exits(0, &[]);
        for page in ["md", "html"] {
            let text = self
                .shell(&format!("tar xzOf public.tar.gz ceteris-package/results/report.{page}"));
            crate::assert_contains(&text, &[said]);
            assert!(!text.contains(unsaid), "{text}");
        }
    }

    /// Everything in the record and the results.
    pub fn stored_text(&self) -> String {
        let trees = ["events", "results"]
            .map(|folder| ceteris_base::Tree::read(&self.path(folder)).unwrap());
        trees
            .iter()
            .flat_map(|tree| tree.files())
            .map(|(_, bytes)| String::from_utf8_lossy(bytes))
            .collect()
    }
}
