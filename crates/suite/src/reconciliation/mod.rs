//! The reconciliation suite: a ledger, a statement, and planted breaks between them.

mod generate;
mod tools;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ceteris_scoring::{Break, Key};
use ceteris_wire::Tool;
use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

pub use self::generate::{Settings, generate};
pub use self::tools::{
    CLASSIFY, FETCH_LEDGER, FETCH_STATEMENT, FINAL_REPORT, MATCH, MAX_RESULT_BYTES,
};
use crate::{Contents, Source, Task, World};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transaction {
    pub id: String,
    #[serde(deserialize_with = "date")]
    pub date: Date,
    /// In minor units. Money going out is negative.
    pub amount: i64,
    pub counterparty: String,
    pub reference: String,
}

fn date<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = String::deserialize(deserializer)?;
    // Not 01/02/2026, which is two dates.
    let spellings = ["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
    let spelt = || {
        spellings
            .iter()
            .filter_map(|form| Date::strptime(form, text.trim()).ok())
            .find(|date| date.year() > 999)
    };
    let date = text.trim().parse().ok().or_else(spelt);
    date.ok_or_else(|| {
        serde::de::Error::custom(format!("{text:?} is not a date like \"2026-01-31\""))
    })
}

impl Transaction {
    /// The digits of the reference, which both sides keep however they spell the rest.
    pub fn reference_number(&self) -> String {
        self.reference.chars().filter(char::is_ascii_digit).collect()
    }
}

/// All that the tools can see of a case.
#[derive(Serialize)]
pub struct Books {
    pub period: String,
    pub currency: String,
    pub ledger: Vec<Transaction>,
    pub statement: Vec<Transaction>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    period: String,
    currency: String,
    ledger: Vec<Transaction>,
    statement: Vec<Transaction>,
    breaks: BTreeSet<Break>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    kind: String,
    /// How the cases were made, for the reader.
    generator: Option<Settings>,
}

pub(crate) fn read(source: &Source) -> Result<Contents> {
    let _: Manifest = source.toml("suite.toml")?;
    let tools: Vec<Tool> = source.json("tools.json")?;
    ensure!(
        tools.iter().map(|tool| tool.name.as_str()).eq(tools::NAMES),
        "{} must describe these tools, in this order: {}",
        source.name("tools.json"),
        tools::NAMES.join(", ")
    );
    Ok((tools, None, source.tasks("cases", task)?))
}

fn task(id: String, case: CaseFile) -> Result<Task> {
    let CaseFile { period, currency, ledger, statement, breaks } = case;
    let mut ids = BTreeSet::new();
    for transaction in ledger.iter().chain(&statement) {
        ensure!(
            ids.insert(&transaction.id),
            "two transactions have the id {}; rename one",
            transaction.id
        );
    }
    let prompt = format!("Reconcile the ledger with the bank statement for the period {period}.");
    let books = Books { period, currency, ledger, statement };
    for planted in &breaks {
        let mut ids = planted.transactions.iter();
        let classified =
            books.call(CLASSIFY, &json!({"txPair": {"first": ids.next(), "second": ids.next()}}));
        ensure!(
            classified == Ok(json!(planted)),
            "the break {} does not name transactions of this case that have that cause; correct it",
            json!(planted)
        );
    }
    ensure!(
        books.largest_result() < MAX_RESULT_BYTES,
        "a tool result would pass {MAX_RESULT_BYTES} bytes, which some frameworks cut; use fewer transactions"
    );
    Ok(Task { id, prompt, key: Some(Key::Breaks(breaks)), world: World::Books(books) })
}
