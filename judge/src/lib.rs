//! `judge`: verifies a record, scores it offline, and says what the data supports.

mod artifacts;
mod billed;
mod compare;
mod evidence;
mod export;
mod findings;
mod grading;
mod judging_place;
mod outline;
mod package;
mod regression;
mod report;
mod results;
mod runs;
mod score;
mod scorer;
mod sheet;
mod show;
pub mod transcript;
mod verdicts;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

pub use self::show::find_attempt;
pub use self::verdicts::{passes, read_suite};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Recomputes every number of a study from its record.
#[derive(Parser)]
#[command(name = "judge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Verify a record, score it in an offline container, and write the results
    Score(ScoreArgs),
    /// Print one run as a transcript
    Show(ShowArgs),
    /// Analyse a table of results from any tool
    Compare(compare::CompareArgs),
    /// Write one archive from which a reviewer can recompute every number
    Package(package::PackageArgs),
    /// Check a package or a record, with no network, Docker or key
    Verify(package::verify::VerifyArgs),
    /// Write transcripts as ATIF, the trajectory format of Harbor
    Export(export::ExportArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct ScoreArgs {
    /// The folder of the record
    events: PathBuf,
    /// The folder for the results
    #[arg(long, default_value = "results")]
    out: PathBuf,
    /// Threads that read the record, and patches judged at a time [default: what the cores and memory hold]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Judge every patch again, instead of using verdicts that are cached
    #[arg(long)]
    force: bool,
    /// An account's bill to compare with, with a column for the model and one for dollars
    #[arg(long, value_name = "FILE.csv")]
    billed: Option<PathBuf>,
    /// Exit with 1 if a cell is worse than this one by more than the margin, and with 6 if that cannot be told
    #[arg(long, value_name = "BASELINE_CELL")]
    fail_on_regression: Option<String>,
    /// The loss in pass rate that does not count as a regression, in points
    #[arg(long, default_value_t = 5.0, requires = "fail_on_regression", value_parser = points)]
    margin: f64,
    #[command(flatten)]
    place: judging_place::JudgingPlace,
}

#[derive(Args)]
struct ShowArgs {
    /// The folder of the record
    events: PathBuf,
    /// PHASE/CELL/TASK/REPEAT, CELL/TASK/REPEAT, or the number of an attempt
    run: String,
    /// Print the exact bytes of this model call's request instead
    #[arg(long, value_name = "CALL", conflicts_with = "response")]
    request: Option<u32>,
    /// Print the exact bytes of this model call's reply instead
    #[arg(long, value_name = "CALL")]
    response: Option<u32>,
    /// Print the run's patch instead, or for a Harbor task its tar archive
    #[arg(long, conflicts_with_all = ["request", "response"])]
    patch: bool,
}

fn points(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|points| (0.0..100.0).contains(points))
        .ok_or("give a number of points from 0 to below 100, such as 5")
}

pub fn print_completions<Cli: CommandFactory>(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let (mut command, mut script) = (Cli::command(), Vec::new());
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(ceteris_base::terminal::print(std::str::from_utf8(&script)?)?)
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    ceteris_base::terminal::init_logging();
    ceteris_base::finish(match command {
        Command::Score(arguments) => score::score(&arguments),
        Command::Show(arguments) => show::show(&arguments),
        Command::Compare(arguments) => compare::compare(&arguments),
        Command::Package(arguments) => package::package(&arguments),
        Command::Verify(arguments) => package::verify::verify(&arguments),
        Command::Export(arguments) => export::export(&arguments),
        Command::Completions { shell } => print_completions::<Cli>(shell),
    })
}
