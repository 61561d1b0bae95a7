//! `orchestrator tasks`: makes suites and checks them.

mod canary;
mod environment;
mod import;
mod mine;
mod validate;
mod writing;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ceteris_base::{Exit, OrExit, terminal};
use ceteris_coding::Grader;
use ceteris_sandbox::docker::Engine;
use ceteris_suite::reconciliation;
use clap::{Args, Subcommand};

pub use self::validate::require_valid;

#[derive(Subcommand)]
pub enum Command {
    /// Check that each coding task's reference passes, its base fails, and its image holds no answers
    Validate(ValidateArgs),
    /// Make coding tasks from the commits of a git repository
    Mine(MineArgs),
    /// Make coding tasks from SWE-bench instances
    Import(ImportArgs),
    /// Put a canary into the hidden tests and reference of each coding task that has none
    Canary {
        /// A folder of tasks, or one task
        suite: PathBuf,
        /// A variable of the host that tasks may read as ${NAME}
        #[arg(long, value_name = "NAME")]
        env: Vec<String>,
    },
    /// Write a new reconciliation suite
    Generate(GenerateArgs),
}

#[derive(Args)]
pub struct ValidateArgs {
    /// A folder of tasks, or one task
    suite: PathBuf,
    /// A variable of the host that tasks may read as ${NAME}
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Tasks at a time [default: what the engine's cores and memory hold]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Check again the tasks that have passed before
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct MineArgs {
    /// A local clone. Its checked-out branch is read, newest commit first
    repo: PathBuf,
    /// The folder of the suite. Run the command again to add to it
    #[arg(long)]
    out: PathBuf,
    /// Runs the tests and writes JUnit XML to $CETERIS_JUNIT; pytest needs no flag for that
    #[arg(long, value_name = "CMD")]
    test_command: String,
    /// Where the runner writes its JUnit XML, if it cannot be told to
    #[arg(long, value_name = "PATH")]
    report: Option<String>,
    #[command(flatten)]
    setup: SetupArgs,
    /// Stop at this many tasks
    #[arg(long, default_value = "50")]
    limit: NonZeroUsize,
    /// Leave out work from before this day, such as 2026-03-02
    #[arg(long, value_name = "DATE")]
    since: Option<jiff::civil::Date>,
    /// Commits at a time [default: what the engine's cores and memory hold]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// The instances, as JSON or JSON Lines
    file: PathBuf,
    /// A folder that is empty or does not exist
    #[arg(long)]
    out: PathBuf,
    /// A local clone, or a folder of clones, to take the trees from [default: each instance's image]
    #[arg(long)]
    repo: Option<PathBuf>,
    /// Runs the tests and writes JUnit XML to $CETERIS_JUNIT [default: pytest on the listed tests' files]
    #[arg(long, value_name = "CMD")]
    test_command: Option<String>,
    #[command(flatten)]
    setup: SetupArgs,
    /// Import the first instances only
    #[arg(long)]
    limit: Option<NonZeroUsize>,
}

#[derive(Args)]
struct SetupArgs {
    /// Installs the dependencies, with the network, while the image is built
    #[arg(long, value_name = "CMD")]
    setup_command: Option<String>,
    /// The image to start from [default: Debian with Python, pip, pytest and git]
    #[arg(long)]
    image: Option<String>,
}

#[derive(Args)]
pub struct GenerateArgs {
    /// A folder that is empty or does not exist
    #[arg(long)]
    out: PathBuf,
    /// The same seed and settings give the same cases
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many cases to make
    #[arg(long, default_value_t = 20)]
    cases: u32,
    /// Ordinary payments per case, from 1 to 50
    #[arg(long, default_value_t = 16)]
    size: u32,
    /// From 1 to 5: more breaks, more decoys and less regular references
    #[arg(long, default_value_t = 3)]
    difficulty: u32,
}

pub async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Validate(arguments) => validate::validate(arguments).await,
        Command::Mine(arguments) => mine::mine(&arguments).await,
        Command::Import(arguments) => import::import(&arguments).await,
        Command::Canary { suite, env } => canary::add(&suite, &env),
        Command::Generate(GenerateArgs { out, seed, cases, size, difficulty }) => {
            write_reconciliation(&out, reconciliation::Settings { seed, cases, size, difficulty })
        }
    }
}

async fn connect() -> Result<(Engine, Grader)> {
    let engine = Engine::connect().await?;
    let grader = Grader::connect(&Default::default(), &engine).await?;
    Ok((engine, grader))
}

fn require_empty(out: &Path) -> Result<()> {
    match std::fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) || out.is_file()
    {
        true => {
            Err(Exit::BadInput
                .because(format!("{} is not empty; pass another --out", out.display())))
        }
        false => Ok(()),
    }
}

pub fn write_reconciliation(out: &Path, settings: reconciliation::Settings) -> Result<()> {
    require_empty(out)?;
    let files = reconciliation::generate(settings).or_exit(Exit::BadInput)?;
    fs_err::create_dir_all(out.join("cases"))?;
    for (path, bytes) in files.files() {
        fs_err::write(out.join(path), bytes)?;
    }
    terminal::note(&format!("wrote {} cases to {}", settings.cases, out.display()));
    Ok(())
}
