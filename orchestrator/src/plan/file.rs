//! The plan as it is written. The comments here are the descriptions in its JSON Schema.

use std::path::PathBuf;

use ceteris_base::input::DayOrMonth;
use ceteris_wire::{Price, Usage, Usd};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Spanned;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Ceteris plan")]
pub struct PlanFile {
    pub name: Spanned<String>,
    #[serde(default)]
    pub seed: u64,
    pub suite: SuiteTable,
    #[serde(default)]
    pub sandbox: SandboxTable,
    #[serde(default)]
    pub limits: LimitsTable,
    #[serde(default)]
    pub simulation: SimulationTable,
    #[serde(default)]
    pub models: IndexMap<String, Spanned<ModelTable>>,
    pub cells: IndexMap<String, Spanned<CellTable>>,
    #[serde(default)]
    pub phases: Vec<PhaseTable>,
    /// The default is every pair of cells that share a model.
    pub contrasts: Option<Vec<ContrastTable>>,
    #[serde(default)]
    pub registration: RegistrationTable,
    pub contamination: Option<ContaminationTable>,
    /// One for each change since the study was registered, oldest first.
    #[serde(default)]
    pub amendments: Vec<AmendmentTable>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistrationTable {
    /// In your own words.
    #[serde(default)]
    pub hypotheses: Vec<String>,
    /// The strata between which the effect is expected to differ. Any other such test is post hoc.
    #[serde(default)]
    pub strata: Vec<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContaminationTable {
    /// A file of training cutoffs and look-alike models.
    pub registry: Option<Spanned<PathBuf>>,
    /// Added to the latest cutoff. The default is 30.
    pub margin_days: Option<Spanned<u16>>,
    /// Ask each model to complete some canaries from their start.
    #[serde(default)]
    pub probe: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AmendmentTable {
    pub reason: Spanned<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SuiteTable {
    pub path: Spanned<PathBuf>,
    /// The first so many tasks.
    pub limit: Option<Spanned<usize>>,
    /// Variables of the host that tasks may read as `${NAME}`.
    #[serde(default)]
    pub env: Vec<String>,
    /// No task of it was ever public.
    #[serde(default)]
    pub private: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SandboxTable {
    pub backend: Option<Spanned<String>>,
    pub memory: Option<Spanned<String>>,
    /// What one sandbox may write, such as "20GiB".
    pub disk: Option<Spanned<String>>,
    pub cpus: Option<Spanned<f64>>,
    pub processes: Option<Spanned<u32>>,
    /// A microVM's kernel, in place of Debian's.
    pub kernel: Option<Spanned<PathBuf>>,
    /// A folder that holds that kernel's modules.
    pub kernel_modules: Option<Spanned<PathBuf>>,
    /// "kvm" or "emulation". By default a test boot decides.
    pub accelerator: Option<Spanned<String>>,
    /// How long a microVM may take to boot, such as "2m".
    pub boot_timeout: Option<Spanned<String>>,
    /// On Kubernetes, the repository that images go through, such as "registry.example.com/team/ceteris".
    pub registry: Option<Spanned<String>>,
    /// The Secret with which nodes pull from it.
    pub pull_secret: Option<Spanned<String>>,
    /// The pods' namespace, in place of the context's.
    pub namespace: Option<Spanned<String>>,
    /// The kubeconfig's context, in place of the current one.
    pub context: Option<Spanned<String>>,
    /// How long a pod waits for a failing pull, or for room that none of our own pods will free, such as "10m".
    pub wait: Option<Spanned<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LimitsTable {
    /// Such as "20m".
    pub wallclock: Option<Spanned<String>>,
    /// How long a reply in flight at a run's end is waited for.
    pub drain: Option<Spanned<String>>,
    /// Successful model calls, or "none".
    pub steps: Option<Spanned<Limit<u32>>>,
    /// The cap on one attempt. The default is 8 for a paid model.
    pub run_usd: Option<Spanned<Limit<Usd>>>,
    /// No new task starts once the study has spent this.
    pub stop_loss_usd: Option<Spanned<Limit<Usd>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a positive number, or \"none\"")]
#[schemars(inline)]
pub enum Limit<T> {
    At(T),
    Word(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SimulationTable {
    pub missed: Option<Spanned<f64>>,
    pub wrong_cause: Option<Spanned<f64>>,
    pub invented: Option<Spanned<f64>>,
    pub latency: Option<Spanned<String>>,
    pub error_rate: Option<Spanned<f64>>,
    pub error_status: Option<Spanned<u16>>,
    pub usage: Option<Usage>,
    pub solve: Option<Spanned<Chance>>,
    pub overrun: Option<Spanned<f64>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a chance from 0 to 1, or a table of them by stratum")]
pub enum Chance {
    Everywhere(f64),
    ByStratum(IndexMap<String, f64>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelTable {
    /// anthropic, openai, gemini, openrouter, deepseek or simulated.
    pub provider: Spanned<String>,
    pub id: Spanned<String>,
    pub protocol: Option<Spanned<String>>,
    pub base_url: Option<Spanned<String>>,
    pub api_key_env: Option<Spanned<String>>,
    pub route: Option<Spanned<String>>,
    #[serde(default)]
    pub aliases: Vec<String>,
    #[serde(default)]
    pub allow_models: Vec<String>,
    #[serde(default)]
    pub allow_tools: Vec<String>,
    pub price: Option<Spanned<Price>>,
    pub temperature: Option<Spanned<f64>>,
    pub top_p: Option<Spanned<f64>>,
    pub max_tokens: Option<Spanned<u64>>,
    pub effort: Option<String>,
    pub thinking_budget: Option<u64>,
    /// Its training cutoff, where the registry has none: a date, or a month such as "2026-01".
    #[schemars(with = "Option<String>")]
    pub cutoff: Option<Spanned<DayOrMonth>>,
    pub cutoff_source: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CellTable {
    /// claude-agent-sdk, deepagents, codex, vercel-ai-sdk, openai-agents, langgraph-temporal, oracle or nop.
    pub framework: Option<Spanned<String>>,
    /// Your own agent, in place of a framework.
    pub command: Option<Spanned<Vec<String>>>,
    pub files: Option<Spanned<PathBuf>>,
    pub image: Option<String>,
    pub lock: Option<Spanned<PathBuf>>,
    pub model: Option<Spanned<String>>,
    #[serde(default)]
    pub options: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    pub limits: LimitsTable,
    pub memory: Option<Spanned<String>>,
    pub cpus: Option<Spanned<f64>>,
    #[serde(default)]
    pub simulation: SimulationTable,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PhaseTable {
    pub name: Spanned<String>,
    /// rehearsal, screening or main. The default is the name if that is one of them, and else main.
    pub kind: Option<Spanned<String>>,
    /// The default is every cell.
    pub cells: Option<Vec<Spanned<String>>>,
    /// The default is the pool after a pool freeze, and else every task.
    pub tasks: Option<Spanned<Tasks>>,
    pub repeats: Option<Spanned<Repeats>>,
    /// Makes this phase a pool freeze, of this many tasks.
    pub pool: Option<Spanned<usize>>,
    /// No new task starts once this phase has spent this.
    pub stop_loss_usd: Option<Spanned<Limit<Usd>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number of tasks, or a list of their ids")]
pub enum Tasks {
    Count(usize),
    Listed(Vec<String>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, or a table of them by cell")]
pub enum Repeats {
    Alike(u32),
    /// A cell that is not named has one.
    ByCell(IndexMap<String, u32>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ContrastTable {
    pub a: Spanned<String>,
    pub b: Spanned<String>,
}
