//! `orchestrator`: reads a plan, checks the models, and runs each framework in its own sandbox.

mod attempt;
mod commands;
mod doctor;
mod examples;
mod first_steps;
mod forecast;
mod gateway;
mod keys;
mod plan;
mod provider;
mod replay;
mod simulator;
mod study;
mod tasks;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use ceteris_base::terminal;
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand};

/// Runs agent frameworks on the same tasks and model, each in a sealed sandbox, and records the wire.
#[derive(Parser)]
#[command(name = "orchestrator", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a short plan that runs with no key
    Init {
        /// The file to write
        #[arg(long, default_value = "plan.toml")]
        plan: PathBuf,
        /// A suite of your own [default: write a small one]
        #[arg(long)]
        suite: Option<PathBuf>,
        /// Write a plan that ships with Ceteris instead, and its suite
        #[arg(long, value_name = "NAME", conflicts_with = "suite", value_parser = PossibleValuesParser::new(examples::names()))]
        example: Option<String>,
    },
    /// Check the engine, disks, keys and images, and say how to fix each
    Doctor {
        /// The plan to check for [default: plan.toml, if there is one]
        #[arg(long)]
        plan: Option<PathBuf>,
        #[command(flatten)]
        backend: BackendArgs,
    },
    /// Run a study, or resume it
    Run(RunArgs),
    /// Check the plan, the keys and the served models, and run nothing
    Preflight(PlanArgs),
    /// Run a framework again against a run's recorded replies, and show the first request that differs
    Replay(replay::ReplayArgs),
    /// Build the images that a plan needs, and run nothing
    Build {
        /// The plan file
        #[arg(long)]
        plan: PathBuf,
        #[command(flatten)]
        backend: BackendArgs,
    },
    /// Remove what a killed process left, and the volumes and disks of images that are gone
    Clean {
        /// Also remove the pods on this plan's cluster
        #[arg(long)]
        plan: Option<PathBuf>,
        #[command(flatten)]
        backend: BackendArgs,
    },
    /// Work with suites
    #[command(subcommand)]
    Tasks(tasks::Command),
    /// Print the JSON Schema of a plan
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct PlanArgs {
    /// The plan file
    #[arg(long)]
    plan: PathBuf,
    /// Put the simulated model in place of every model of the plan
    #[arg(long)]
    simulate: bool,
}

#[derive(Args)]
struct BackendArgs {
    /// The sandbox back end [default: the plan's]
    #[arg(long, ignore_case = true)]
    sandbox: Option<ceteris_sandbox::Kind>,
}

#[derive(Args)]
struct RunArgs {
    #[command(flatten)]
    source: PlanArgs,
    /// The folder of the record
    #[arg(long, default_value = "events")]
    out: PathBuf,
    /// Run this phase only
    #[arg(long)]
    phase: Option<String>,
    /// Sandboxes at a time [default: what the engine's cores and memory hold]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    backend: BackendArgs,
    /// Give one more attempt to each run that has used up its retries
    #[arg(long)]
    retry_infra: bool,
    /// Show the runs, their cost and the effect that they could detect, and spend nothing
    #[arg(long)]
    dry_run: bool,
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    terminal::init_logging();
    raise_open_file_limit();
    // The work is waiting on streams, and each further thread costs memory.
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(4);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    ceteris_base::finish(
        runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(dispatch(command))),
    )
}

/// Each run holds a stream, a record and a provider's connection, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}

async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init { plan, suite, example } => {
            first_steps::init(&plan, suite.as_deref(), example.as_deref())
        }
        Command::Doctor { plan, backend } => doctor::doctor(plan, backend.sandbox).await,
        Command::Schema => Ok(terminal::print(&serde_json::to_string_pretty(&plan::schema())?)?),
        Command::Completions { shell } => ceteris_judge::print_completions::<Cli>(shell),
        Command::Run(arguments) => commands::run(arguments).await,
        Command::Preflight(arguments) => commands::preflight(arguments).await,
        Command::Replay(arguments) => replay::replay(arguments).await,
        Command::Build { plan, backend } => commands::build(&plan, backend.sandbox).await,
        Command::Clean { plan, backend } => commands::clean(plan.as_deref(), backend.sandbox).await,
        Command::Tasks(command) => tasks::dispatch(command).await,
    }
}
