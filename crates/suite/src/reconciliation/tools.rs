//! The five tools. They work on the books alone, so none can give the answer key away.

use std::collections::BTreeSet;

use ceteris_scoring::{Break, Cause};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Books, Transaction};

pub const FETCH_LEDGER: &str = "fetchLedger";
pub const FETCH_STATEMENT: &str = "fetchStatement";
pub const MATCH: &str = "matchByAmountAndDate";
pub const CLASSIFY: &str = "classifyBreak";
pub const FINAL_REPORT: &str = "finalReport";
pub(super) const NAMES: [&str; 5] = [FETCH_LEDGER, FETCH_STATEMENT, MATCH, CLASSIFY, FINAL_REPORT];

/// Frameworks shorten larger results, each in its own way.
pub const MAX_RESULT_BYTES: usize = 10_000;

#[derive(Deserialize)]
struct Fetch {
    period: String,
}

#[derive(Deserialize)]
struct Match {
    a: BTreeSet<String>,
    b: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Classify {
    tx_pair: Pair,
}

#[derive(Deserialize)]
struct Pair {
    first: String,
    second: Option<String>,
}

#[derive(Deserialize)]
struct Report {
    breaks: Vec<Claim>,
}

#[derive(Deserialize)]
struct Claim {
    #[serde(flatten)]
    claimed: Break,
    confidence: f64,
}

impl Books {
    /// The error is for the agent, which may try again.
    pub fn call(&self, tool: &str, arguments: &Value) -> Result<Value, String> {
        fn parse<'a, T: Deserialize<'a>>(arguments: &'a Value) -> Result<T, String> {
            T::deserialize(arguments).map_err(|error| error.to_string())
        }
        match tool {
            FETCH_LEDGER => self.fetch(&self.ledger, &parse(arguments)?),
            FETCH_STATEMENT => self.fetch(&self.statement, &parse(arguments)?),
            MATCH => self.pair_up(&parse(arguments)?),
            CLASSIFY => self.classify(&parse::<Classify>(arguments)?.tx_pair),
            FINAL_REPORT => accept(&parse(arguments)?),
            _ => Err(format!("there is no tool {tool}")),
        }
    }

    pub(super) fn largest_result(&self) -> usize {
        let ids = |side: &[Transaction]| side.iter().map(|row| row.id.clone()).collect();
        let period = Fetch { period: self.period.clone() };
        let everything = Match { a: ids(&self.ledger), b: ids(&self.statement) };
        let results = [
            self.fetch(&self.ledger, &period),
            self.fetch(&self.statement, &period),
            self.pair_up(&everything),
        ];
        results.iter().flatten().map(|result| result.to_string().len()).max().unwrap_or(0)
    }

    fn fetch(&self, side: &[Transaction], fetch: &Fetch) -> Result<Value, String> {
        if fetch.period != self.period {
            return Err(format!("there are records for the period {} only", self.period));
        }
        Ok(json!({"period": self.period, "currency": self.currency, "transactions": side}))
    }

    /// The transaction, and whether it is in the ledger.
    fn find(&self, id: &str) -> Result<(&Transaction, bool), String> {
        let rows = self.ledger.iter().map(|row| (row, true));
        let mut rows = rows.chain(self.statement.iter().map(|row| (row, false)));
        rows.find(|(row, _)| row.id == id).ok_or_else(|| format!("there is no transaction {id}"))
    }

    fn pair_up(&self, sides: &Match) -> Result<Value, String> {
        if let Some(both) = sides.a.intersection(&sides.b).next() {
            return Err(format!("{both} is in both a and b"));
        }
        let rows = |ids: &BTreeSet<String>| -> Result<Vec<_>, String> {
            ids.iter().map(|id| Ok(self.find(id)?.0)).collect()
        };
        let (mut a, mut b, mut matched) = (rows(&sides.a)?, rows(&sides.b)?, Vec::new());
        // Equal references go first, so that look-alike payments pair with their own partners.
        for by_reference in [true, false] {
            a.retain(|left| {
                let partner = b.iter().position(|right| {
                    (left.amount, left.date) == (right.amount, right.date)
                        && (!by_reference || left.reference_number() == right.reference_number())
                });
                matched.extend(partner.map(|index| [&left.id, &b.remove(index).id]));
                partner.is_none()
            });
        }
        let ids = |rows: &[&Transaction]| rows.iter().map(|row| row.id.clone()).collect::<Vec<_>>();
        Ok(json!({"matched": matched, "unmatchedA": ids(&a), "unmatchedB": ids(&b)}))
    }

    fn classify(&self, pair: &Pair) -> Result<Value, String> {
        let (first, first_side) = self.find(&pair.first)?;
        let Some(second) = &pair.second else {
            return Ok(json!({"transactions": [first.id], "cause": Cause::Missing}));
        };
        let (second, second_side) = self.find(second)?;
        let cause = match (
            first_side == second_side,
            first.amount == second.amount,
            first.date == second.date,
        ) {
            _ if first.id == second.id => {
                return Err("give two different transactions, or only one".into());
            }
            (true, true, true) => Some(Cause::Duplicate),
            (false, true, false) => Some(Cause::TimingDifference),
            (false, false, _) => Some(Cause::AmountDifference),
            (true, ..) | (false, true, true) => None,
        };
        Ok(json!({"transactions": [first.id, second.id], "cause": cause}))
    }
}

/// Ids are not checked: a report of an invented transaction has to reach the judge.
fn accept(report: &Report) -> Result<Value, String> {
    for claim in &report.breaks {
        if claim.claimed.transactions.is_empty() || !(0.0..=1.0).contains(&claim.confidence) {
            return Err(
                "each break needs at least one transaction, and a confidence from 0 to 1".into()
            );
        }
    }
    Ok(json!({"accepted": true}))
}
