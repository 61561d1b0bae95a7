//! The simulated model on a coding task: it types the reference, or a useless edit, into the harness's own shell.

use std::fmt::Write;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bstr::ByteSlice;
use ceteris_base::files::Kind;
use ceteris_coding::Stage;
use ceteris_record::Simulation;
use ceteris_suite::coding::Form;
use ceteris_wire::Request;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use similar::{Algorithm, DiffTag};

use super::play::Turn;
use super::shell::commands_run;

/// Well below the kernel's limit on one argument.
const MAX_COMMAND_BYTES: usize = 48_000;
const USELESS_EDIT: &str = "echo 'The simulated model did not solve this.' > SIMULATED.md\n";
const STAGING: &str = "/ceteris/state/simulated";

#[derive(Default)]
pub struct Script {
    commands: Vec<String>,
    /// It never says that it is done.
    overruns: bool,
}

impl Script {
    pub fn new(stage: &Stage, simulation: &Simulation, mut rng: ChaCha8Rng) -> Result<Self> {
        let solves = rng
            .random_bool(simulation.solve.get(&stage.task.about.stratum).copied().unwrap_or(1.0));
        let body = if solves { reference(stage)? } else { USELESS_EDIT.into() };
        let script = format!("(\ncd {}\n{body})", quoted(stage.agent.workdir.as_bytes()));
        let mut commands = vec!["ls".to_owned()];
        if script.len() <= MAX_COMMAND_BYTES {
            commands.push(script);
        } else {
            let pieces = script.as_bytes().chunks(MAX_COMMAND_BYTES / 4 * 3);
            commands.extend(pieces.map(|piece| format!("{} >> {STAGING}.sh", printed(piece))));
            commands.push(format!("sh {STAGING}.sh"));
        }
        Ok(Self { commands, overruns: rng.random_bool(simulation.overrun.unwrap_or(0.0)) })
    }

    /// `None` if the request offers no shell.
    pub fn turn(&self, request: &Request) -> Option<Turn> {
        match self.commands.get(commands_run(request)) {
            Some(command) => Turn::shell(request, command),
            None if self.overruns => Turn::shell(request, "sleep 1"),
            None => Some(Turn::Text("The simulated model has made its change.".into())),
        }
    }
}

/// Needs only a shell and the usual file tools, since an image may have neither git nor patch.
/// Codex refuses any script with a forced `rm`.
fn reference(stage: &Stage) -> Result<String> {
    let mut script = String::new();
    match &stage.task.form {
        Form::Repository(repository) => {
            let (listing, edits) =
                (repository.repo.list()?, || stage.reference().into_iter().flatten());
            for (path, _) in edits().filter(|(_, edit)| edit.is_none()) {
                writeln!(
                    script,
                    "file=./{}; rm \"$file\"; rmdir -p \"${{file%/*}}\" 2>/dev/null",
                    quoted(path)
                )?;
            }
            for (path, (kind, content)) in
                edits().filter_map(|(path, edit)| Some((path, edit.as_ref()?)))
            {
                let before = listing
                    .get(path)
                    .filter(|item| item.kind != Kind::Link)
                    .map(|item| repository.repo.read(path, item));
                write_file(
                    &mut script,
                    &[b"./", path.as_slice()].concat(),
                    *kind,
                    &before.transpose()?.unwrap_or_default(),
                    content,
                )?;
            }
        }
        Form::Harbor(harbor) => {
            for (path, item) in &harbor.solution.list()? {
                let content = harbor.solution.read(path, item)?;
                write_file(
                    &mut script,
                    &[b"/solution/", path.as_slice()].concat(),
                    item.kind,
                    &[],
                    &content,
                )?;
            }
            let env = harbor
                .solution_env
                .iter()
                .map(|(name, value)| quoted(format!("{name}={value}").as_bytes()));
            writeln!(
                script,
                "chmod +x /solution/solve.sh; env {} bash -c /solution/solve.sh",
                env.collect::<Vec<_>>().join(" ")
            )?;
        }
    }
    Ok(script)
}

/// Copies the lines that stay, so the script is as long as the change and not as the file.
fn write_file(
    script: &mut String,
    path: &[u8],
    kind: Kind,
    before: &[u8],
    after: &[u8],
) -> Result<()> {
    writeln!(
        script,
        "file={}; mkdir -p \"${{file%/*}}\"; [ -L \"$file\" ] && rm \"$file\"",
        quoted(path)
    )?;
    if kind == Kind::Link {
        return Ok(writeln!(script, "ln -sf -- {} \"$file\"", quoted(after))?);
    }
    let [old, new] =
        [before, after].map(|content| content.lines_with_terminator().collect::<Vec<_>>());
    writeln!(script, "{{ :")?;
    for (tag, from, to) in similar::capture_diff_slices(Algorithm::Myers, &old, &new)
        .iter()
        .map(|step| step.as_tag_tuple())
    {
        match tag {
            DiffTag::Equal => {
                writeln!(script, "head -n {} \"$file\" | tail -n {}", from.end, from.len())?
            }
            DiffTag::Delete => {}
            DiffTag::Insert | DiffTag::Replace => {
                writeln!(script, "{}", printed(&new[to].concat()))?
            }
        }
    }
    Ok(writeln!(
        script,
        "}} > {STAGING}; mv -f {STAGING} \"$file\"; chmod {:o} \"$file\"",
        kind.permissions()
    )?)
}

fn printed(bytes: &[u8]) -> String {
    format!("printf %s {} | base64 -d", BASE64_STANDARD.encode(bytes))
}

fn quoted(word: &[u8]) -> String {
    match word.to_str() {
        Ok(text) => ceteris_coding::quoted(text),
        Err(_) => format!("\"$({})\"", printed(word)),
    }
}
