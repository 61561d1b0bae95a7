//! Figures rounded so that they still say what was decided from them.

pub use ceteris_base::terminal::counted;
use ceteris_stats::{ALPHA, Estimate, Interval, Paired};

const MAX_DECIMALS: usize = 9;

/// With `least` decimals, or as many more as keep `value` on its side of `threshold`.
fn decimals(value: f64, threshold: f64, least: usize) -> usize {
    let keeps_side = |decimals: &usize| {
        let shown: f64 = format!("{value:.decimals$}").parse().unwrap_or(value);
        shown.partial_cmp(&threshold) == value.partial_cmp(&threshold)
    };
    (least..MAX_DECIMALS).find(keeps_side).unwrap_or(MAX_DECIMALS)
}

pub fn points(difference: f64) -> String {
    format!("{:+.1}", difference * 100.0).replace("-0.0", "+0.0")
}

pub fn unsigned_points(difference: f64) -> String {
    format!("{:.1}", difference.abs() * 100.0)
}

/// An end of an interval, in points. It never rounds to 0.
pub fn limit(difference: f64) -> String {
    let points = difference * 100.0;
    // Resampled limits that are 0 on paper carry a trace of rounding.
    let points = if points.abs() < 1e-9 { 0.0 } else { points };
    format!("{points:+.*}", decimals(points, 0.0, 1))
}

pub fn range(Interval { low, high }: Interval) -> String {
    format!("[{}, {}]", limit(low), limit(high))
}

pub fn estimated_points(Estimate { value, low, high }: Estimate) -> String {
    format!("{} {}", points(value), range(Interval { low, high }))
}

pub fn paired_points(paired: &Paired) -> Option<String> {
    Some(estimated_points(Estimate {
        value: paired.difference?,
        low: paired.low?,
        high: paired.high?,
    }))
}

pub fn rate(Estimate { value, low, high }: Estimate) -> String {
    format!("{:.1}% [{:.1}, {:.1}]", value * 100.0, low * 100.0, high * 100.0)
}

/// It never rounds across the level of the tests.
pub fn probability(p: f64) -> String {
    if p < 0.001 { "< 0.001".into() } else { format!("{p:.*}", decimals(p, ALPHA, 3)) }
}

/// A ratio. One that is not 1 never rounds to it.
pub fn times(ratio: f64) -> String {
    let ratio = if (ratio - 1.0).abs() < 1e-6 { 1.0 } else { ratio };
    format!("{ratio:.*}", decimals(ratio, 1.0, if 0.0 < ratio && ratio < 0.1 { 4 } else { 2 }))
}

pub fn relation(probability: &str) -> String {
    if probability.starts_with('<') { probability.into() } else { format!("= {probability}") }
}

pub fn confidence(level: f64) -> String {
    let shown = format!("{:.*}", decimals(level * 100.0, 100.0, 1), level * 100.0);
    format!("{}%", shown.trim_end_matches(".0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_changes_a_conclusion() {
        assert_eq!(
            [0.0003, -0.00004, 0.1234, 1e-17].map(limit),
            ["+0.03", "-0.004", "+12.3", "+0.0"]
        );
        assert_eq!(
            [0.04996, 0.0502, 0.2, 1e-9].map(probability),
            ["0.04996", "0.0502", "0.200", "< 0.001"]
        );
        assert_eq!([0.95, 1.0 - 0.05 / 6.0, 0.99999].map(confidence), ["95%", "99.2%", "99.999%"]);
    }
}
