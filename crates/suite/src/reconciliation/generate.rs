//! Makes cases from a seed.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ceteris_base::{Digest, Tree};
use ceteris_scoring::{Break, Cause};
use jiff::ToSpan;
use jiff::civil::{Date, date};
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::{CaseFile, Manifest, Transaction};

const COUNTERPARTIES: [&str; 10] = [
    "Alder Freight",
    "Birch Paper",
    "Cedar Energy",
    "Elm Catering",
    "Hazel Print",
    "Larch Tools",
    "Maple Telecom",
    "Rowan Rentals",
    "Spruce Travel",
    "Willow Labs",
];
/// Every fifth case has no break.
const CLEAN_EVERY: u32 = 5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub seed: u64,
    pub cases: u32,
    /// Ordinary payments per case, besides breaks and decoys.
    pub size: u32,
    /// From 1 to 5: more breaks, more decoys, and references that are harder to line up.
    pub difficulty: u32,
}

/// The files of a whole suite.
pub fn generate(settings: Settings) -> Result<Tree> {
    ensure!((1..=10_000).contains(&settings.cases), "--cases must be from 1 to 10000");
    ensure!(
        (1..=50).contains(&settings.size),
        "--size must be from 1 to 50, to keep tool results under 10 KB"
    );
    ensure!((1..=5).contains(&settings.difficulty), "--difficulty must be from 1 to 5");
    let mut files = Tree::default();
    let manifest = Manifest { kind: "reconciliation".into(), generator: Some(settings) };
    files.add("suite.toml", toml::to_string(&manifest)?);
    files.add("system.md", include_str!("../../../../fixtures/reconciliation/system.md"));
    files.add("tools.json", include_str!("../../../../fixtures/reconciliation/tools.json"));
    let digits = settings.cases.to_string().len().max(2);
    for number in 1..=settings.cases {
        files.add(
            format!("cases/case-{number:0digits$}.json"),
            one_row_a_line(&case(settings, number))?,
        );
    }
    Ok(files)
}

fn one_row_a_line(case: &CaseFile) -> Result<String> {
    let compact = serde_json::to_string(case)?;
    Ok(compact.replace("[{", "[\n  {").replace("},{", "},\n  {").replace("}]", "}\n]") + "\n")
}

fn case(settings: Settings, number: u32) -> CaseFile {
    let mut draft = Draft {
        rng: ChaCha8Rng::from_seed(Digest::of_json(&(settings.seed, number)).bytes()),
        month: date(2026, 1, 1) + i64::from((number - 1) % 12).months(),
        difficulty: settings.difficulty,
        rows: Vec::new(),
        causes: Vec::new(),
        taken: BTreeSet::new(),
    };
    for _ in 0..settings.size {
        let payment = draft.payment();
        draft.book_on_both_sides(payment);
    }
    let is_clean = number.is_multiple_of(CLEAN_EVERY);
    if !is_clean {
        for index in 0..draft.rng.random_range(settings.difficulty..=settings.difficulty + 2) {
            draft.plant(Cause::ALL[(number + index) as usize % Cause::ALL.len()]);
        }
        if settings.difficulty >= 3 && number.is_multiple_of(2) {
            draft.plant_false_pair();
        }
    }
    (0..settings.difficulty).for_each(|index| draft.add_decoy(number + index));
    draft.finish()
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Ledger,
    Statement,
}

#[derive(Clone, Copy)]
struct Payment {
    day: i8,
    amount: i64,
    counterparty: &'static str,
    reference: i64,
}

struct Draft {
    rng: ChaCha8Rng,
    month: Date,
    difficulty: u32,
    /// With the index in `causes` of the break that the row belongs to.
    rows: Vec<(Side, Payment, Option<usize>)>,
    causes: Vec<Cause>,
    /// Amounts and references in use, so that nothing coincides by chance.
    taken: BTreeSet<i64>,
}

impl Draft {
    fn fresh(&mut self, range: std::ops::Range<i64>) -> i64 {
        loop {
            let drawn = self.rng.random_range(range.clone());
            if self.taken.insert(drawn) {
                return drawn;
            }
        }
    }

    fn reference(&mut self) -> i64 {
        self.fresh(10_000..100_000)
    }

    /// Early enough in the month to leave room for a later partner.
    fn payment(&mut self) -> Payment {
        let sign = if self.rng.random_bool(0.3) { 1 } else { -1 };
        Payment {
            day: self.rng.random_range(1..=24),
            amount: sign * self.fresh(1_500..900_000),
            counterparty: COUNTERPARTIES[self.rng.random_range(0..COUNTERPARTIES.len())],
            reference: self.reference(),
        }
    }

    fn later(&mut self, payment: Payment) -> Payment {
        Payment { day: payment.day + self.rng.random_range(1..=4), ..payment }
    }

    fn book_on_both_sides(&mut self, payment: Payment) {
        self.rows.extend([(Side::Ledger, payment, None), (Side::Statement, payment, None)]);
    }

    fn book_break(&mut self, cause: Cause, rows: &[(Side, Payment)]) {
        self.rows
            .extend(rows.iter().map(|&(side, payment)| (side, payment, Some(self.causes.len()))));
        self.causes.push(cause);
    }

    fn plant(&mut self, cause: Cause) {
        let payment = self.payment();
        let mut sides = [Side::Ledger, Side::Statement];
        sides.shuffle(&mut self.rng);
        let rows = match cause {
            Cause::TimingDifference => {
                vec![(Side::Ledger, payment), (Side::Statement, self.later(payment))]
            }
            Cause::AmountDifference => {
                let size = payment.amount.abs();
                let amount = payment.amount.signum() * self.fresh(size - 900..size + 900);
                vec![(Side::Ledger, payment), (Side::Statement, Payment { amount, ..payment })]
            }
            Cause::Missing => vec![(sides[0], payment)],
            Cause::Duplicate => {
                self.rows.push((sides[1], payment, None));
                vec![(sides[0], payment); 2]
            }
        };
        self.book_break(cause, &rows);
    }

    /// Two missing payments that look like one timing difference, but for their references.
    fn plant_false_pair(&mut self) {
        let payment = self.payment();
        let other = Payment { reference: self.reference(), ..self.later(payment) };
        self.book_break(Cause::Missing, &[(Side::Ledger, payment)]);
        self.book_break(Cause::Missing, &[(Side::Statement, other)]);
    }

    /// Two sound payments that look like a break: twins, a recurring charge, or a refund.
    fn add_decoy(&mut self, kind: u32) {
        let payment = self.payment();
        let other = match kind % 3 {
            0 => payment,
            1 => self.later(payment),
            _ => Payment { amount: -payment.amount, ..self.later(payment) },
        };
        let other = Payment { reference: self.reference(), ..other };
        self.book_on_both_sides(payment);
        self.book_on_both_sides(other);
    }

    fn finish(mut self) -> CaseFile {
        // Ids are given after shuffling, so that they say nothing about a row's role.
        self.rows.shuffle(&mut self.rng);
        self.rows.sort_by_key(|(_, payment, _)| payment.day);
        let unfilled = |&cause| Break { cause, transactions: BTreeSet::new() };
        let mut breaks: Vec<_> = self.causes.iter().map(unfilled).collect();
        let (mut ledger, mut statement) = (Vec::new(), Vec::new());
        for (side, payment, planted) in self.rows {
            let (rows, letter) =
                if side == Side::Ledger { (&mut ledger, 'L') } else { (&mut statement, 'S') };
            let id = format!("{letter}{:03}", rows.len() + 1);
            let (name, number) = (payment.counterparty, payment.reference);
            let spelling =
                if side == Side::Ledger { 0 } else { self.rng.random_range(0..self.difficulty) };
            let (counterparty, reference) = match spelling {
                0 => (name.into(), format!("INV-{number}")),
                1 => (name.to_uppercase(), format!("INV{number}")),
                2 => (name.to_uppercase(), format!("PMT/{number}")),
                _ => (name[..7].to_uppercase(), format!("{} {:03}", number / 1000, number % 1000)),
            };
            if let Some(index) = planted {
                breaks[index].transactions.insert(id.clone());
            }
            let date = self.month + (payment.day - 1).days();
            rows.push(Transaction { id, date, amount: payment.amount, counterparty, reference });
        }
        let period = self.month.strftime("%Y-%m").to_string();
        CaseFile {
            period,
            currency: "EUR".into(),
            ledger,
            statement,
            breaks: breaks.into_iter().collect(),
        }
    }
}
