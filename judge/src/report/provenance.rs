//! The part of the report that needs the record itself: what was spent, checked and frozen.

use std::collections::BTreeMap;

use ceteris_base::Digest;
use ceteris_record::chain::Head;
use ceteris_record::{Environment, History, Limits, MicroVm};
use ceteris_suite::Suite;
use ceteris_wire::Usd;
use serde::{Deserialize, Serialize};

use super::figures::{ABSENT, optional};
use super::protocol::Protocol;
use super::render::Block::{self, Heading, List, Text};
use super::spending::Spending;
use super::tables::{listed, table};
use crate::grading::Images;
use crate::runs::Run;

#[derive(Serialize)]
pub struct Provenance {
    pub record: Head,
    pub judge: Judge,
    pub suite: BTreeMap<String, Digest>,
    #[serde(flatten)]
    pub protocol: Protocol,
    pub spending: Spending,
    pub limits: Vec<CellLimits>,
    probes: Vec<ProbeSummary>,
    environments: Vec<Environment>,
}

#[derive(Serialize, Deserialize)]
pub struct Judge {
    version: String,
    /// The scorer's, for tool tasks.
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub task_images: Images,
    /// Where patches were judged, unless that was Docker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// Differs from the suite's `scoring` digest if the rules have been corrected since the study.
    pub scoring: Digest,
}

impl Judge {
    pub fn new(suite: &Suite) -> Self {
        Self {
            version: crate::VERSION.into(),
            image: None,
            task_images: Images::new(),
            sandbox: None,
            scoring: suite.rules(),
        }
    }
}

/// As the latest plan has them.
#[derive(Serialize)]
pub struct CellLimits {
    pub cell: String,
    #[serde(flatten)]
    pub limits: Limits,
    pub tasks_with_their_own: usize,
}

#[derive(Serialize)]
struct ProbeSummary {
    phase: String,
    model: String,
    pinned: String,
    served: Vec<String>,
    failure: Option<String>,
    /// Whose canary it asked for. `None` in the drift gate.
    canary_of: Option<String>,
    /// Advice only: models answer this differently from one call to the next.
    claimed_cutoff: String,
}

impl Provenance {
    pub fn new(
        history: &History,
        runs: &[Run],
        judge: Judge,
        bill: Option<&[(String, Usd)]>,
    ) -> Self {
        let (mut probes, mut bills) = (Vec::new(), Vec::new());
        for (probe, revision) in &history.probes {
            let call = probe.call();
            bills.push(call.bill(&history.revisions[*revision].study.models[&probe.model].prices));
            probes.push(ProbeSummary {
                phase: probe.phase.clone(),
                model: probe.model.clone(),
                failure: probe.failure.clone(),
                canary_of: probe.canary_of.clone(),
                // Its answer could be the canary.
                claimed_cutoff: if probe.canary_of.is_some() { String::new() } else { call.said() },
                pinned: call.request.model,
                served: call.reply.models,
            });
        }
        let limits = history.study.cells.iter().map(|(name, cell)| CellLimits {
            cell: name.clone(),
            limits: cell.limits,
            tasks_with_their_own: cell.task_limits.len(),
        });
        Self {
            record: history.head,
            judge,
            suite: history.study.suite.digests.clone(),
            protocol: Protocol::new(history, runs),
            spending: Spending::new(&history.study, runs, bills.into_iter(), bill),
            limits: limits.collect(),
            probes,
            environments: history.environments.clone(),
        }
    }

    fn microvm(&self) -> Option<&MicroVm> {
        self.environments.last()?.microvm.as_ref()
    }

    pub fn was_emulated(&self) -> bool {
        self.microvm().is_some_and(|used| used.accelerator != "kvm")
    }

    pub fn details(&self) -> Vec<Block> {
        let probes = self.probes.iter().map(|probe| {
            let result = probe.failure.clone().unwrap_or_else(|| "passed".into());
            [
                probe.canary_of.as_ref().map_or(probe.phase.clone(), |task| {
                    format!("{}, canary of {task}", probe.phase)
                }),
                probe.pinned.clone(),
                listed(probe.served.clone(), ABSENT),
                result,
                probe.claimed_cutoff.clone(),
            ]
        });
        let prices = self.spending.prices.values().flatten().map(|(id, price)| {
            let rates = [
                Some(price.input),
                price.cache_read,
                price.cache_write,
                price.cache_write_1h,
                Some(price.output),
            ];
            let rates = rates.map(|rate| optional(rate, |rate| rate.to_string())).join(" / ");
            [
                id.clone(),
                rates,
                optional(price.source.clone(), String::from),
                optional(price.date.clone(), String::from),
            ]
        });
        let record = [
            Some(("record".into(), self.record.hash.to_string())),
            self.judge.image.clone().map(|image| ("scorer image".into(), image)),
            self.microvm().map(|used| {
                (format!("microVM kernel ({})", used.accelerator), used.kernel.to_string())
            }),
        ];
        let suite =
            self.suite.iter().map(|(name, digest)| (format!("suite {name}"), digest.to_string()));
        vec![
            Heading(2, "Drift checks".into()),
            table(
                [
                    "phase",
                    "pinned",
                    "served",
                    "result",
                    "its cutoff, in its own words (advice only)",
                ],
                probes,
            ),
            Heading(2, "Prices, in dollars per million tokens".into()),
            table(
                ["model", "input / cache read / write / 1-hour write / output", "source", "date"],
                prices,
            ),
            Heading(2, "Digests".into()),
            List(
                record
                    .into_iter()
                    .flatten()
                    .chain(suite)
                    .map(|(name, digest)| format!("{name}: {digest}"))
                    .collect(),
            ),
            Text(format!(
                "Judge {}. Image ids and library versions are in report.json.",
                self.judge.version
            )),
        ]
    }
}
