//! An SDK's own token count, set beside the wire's.

use ceteris_wire::Usage;
use serde::{Deserialize, Serialize};

/// Keeps sums over a study from overflowing, whatever an agent claims.
const MAX_TOKENS: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Convention {
    InputIncludesCache,
    InputExcludesCache,
}

/// The raw usage objects stay in the record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SelfReport {
    pub convention: Convention,
    /// In the SDK's own convention.
    pub totals: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    None,
    CacheConvention,
    SideCalls,
    CacheConventionAndSideCalls,
    CacheSplit,
    WireUnknown,
    Unexplained,
}

impl Gap {
    pub fn words(self) -> &'static str {
        match self {
            Self::None => "agrees with the wire",
            Self::CacheConvention => "counts cached tokens inside input",
            Self::SideCalls => "leaves out side calls",
            Self::CacheConventionAndSideCalls => {
                "counts cached tokens inside input, and leaves out side calls"
            }
            Self::CacheSplit => "has the same totals, but does not tell all cached tokens apart",
            Self::WireUnknown => "cannot be checked, since a call left no usage",
            Self::Unexplained => "differs, for no known reason",
        }
    }
}

/// The usage of calls that SDKs tend to leave out of their totals.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SideUsage {
    /// Calls without the task's tools, such as titles and subagents.
    apart: Usage,
    /// Turns that asked for no tool although the run went on, as compaction does.
    summaries: Usage,
    /// Such a turn, while no other has followed it.
    last: Usage,
}

impl SideUsage {
    pub fn note(&mut self, usage: Usage, is_turn: bool, asked_for_tools: bool) {
        if is_turn {
            self.summaries += std::mem::replace(
                &mut self.last,
                if asked_for_tools { Usage::default() } else { usage },
            );
        } else {
            self.apart += usage;
        }
    }
}

impl SelfReport {
    pub fn read(body: &[u8]) -> Option<Self> {
        let report: Self = serde_json::from_slice(body).ok()?;
        let Usage { input, cache_read, cache_write, output } = report.totals;
        [input, cache_read, cache_write, output]
            .iter()
            .all(|count| *count <= MAX_TOKENS)
            .then_some(report)
    }

    pub fn gap(&self, wire: Option<Usage>, side: SideUsage) -> Gap {
        let Some(wire) = wire else { return Gap::WireUnknown };
        let mut disjoint = self.totals;
        if self.convention == Convention::InputIncludesCache {
            disjoint.input =
                disjoint.input.saturating_sub(disjoint.cache_read + disjoint.cache_write);
        }
        let is_explained = [side.apart, side.summaries]
            .iter()
            .scan(disjoint, |sum, more| {
                *sum += *more;
                Some(*sum)
            })
            .any(|sum| sum == wire);
        match (disjoint == wire, is_explained, disjoint == self.totals) {
            (true, _, true) => Gap::None,
            (true, _, false) => Gap::CacheConvention,
            (_, true, true) => Gap::SideCalls,
            (_, true, false) => Gap::CacheConventionAndSideCalls,
            _ if (disjoint.prompt(), disjoint.output) == (wire.prompt(), wire.output) => {
                Gap::CacheSplit
            }
            _ => Gap::Unexplained,
        }
    }
}
