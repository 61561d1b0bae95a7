//! Numbers as a reader sees them.

use ceteris_stats::{Bounds, Paired};

pub const ABSENT: &str = "n/a";

pub fn optional<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| ABSENT.into(), show)
}

pub fn percent(rate: Option<f64>) -> String {
    optional(rate, |rate| format!("{:.1}%", rate * 100.0))
}

pub fn fixed(value: Option<f64>, decimals: usize) -> String {
    optional(value, |value| format!("{value:.decimals$}"))
}

/// A figure that is exact, lies between two, or has only a floor.
pub fn bounded(bounds: Bounds, show: impl Fn(f64) -> String) -> String {
    match bounds.high {
        Some(high) if high == bounds.low => show(high),
        Some(high) => format!("{} to {}", show(bounds.low), show(high)),
        None if bounds.low == 0.0 => "unknown".into(),
        None => format!("at least {}", show(bounds.low)),
    }
}

pub fn usd(amount: f64) -> String {
    // What is not free never reads as free.
    let decimals = if 0.0 < amount.abs() && amount.abs() < 0.0001 { 8 } else { 4 };
    format!("{}${:.decimals$}", if amount < 0.0 { "-" } else { "" }, amount.abs())
}

pub fn money(bounds: Option<Bounds>) -> String {
    optional(bounds, |bounds| bounded(bounds, usd))
}

/// A difference with its interval, times `scale`.
pub fn interval(paired: &Paired, scale: f64, decimals: usize) -> String {
    let show = |value: f64| format!("{:+.decimals$}", value * scale + 0.0);
    let range =
        paired.interval().map(|found| format!(" [{}, {}]", show(found.low), show(found.high)));
    optional(paired.difference, show) + &range.unwrap_or_default()
}

pub fn points(paired: &Paired) -> String {
    interval(paired, 100.0, 1)
}
