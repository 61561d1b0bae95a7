//! A linear axis. Places are percentages, so a chart takes any width and its text keeps its size.

pub struct Axis {
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    /// Covers `low` to `high`, which must be the greater, in about five round steps.
    pub fn covering(low: f64, high: f64) -> Self {
        let rough = (high - low) / 5.0;
        let power = 10_f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| *step >= rough).unwrap_or(10.0 * power);
        Self { low: (low / step).floor() * step, high: (high / step).ceil() * step, step }
    }

    pub fn reaches(&self, value: f64) -> bool {
        value <= self.high
    }

    pub fn percent(&self, value: f64) -> f64 {
        ((value - self.low) / (self.high - self.low) * 100.0).clamp(0.0, 100.0)
    }

    /// As an SVG length.
    pub fn at(&self, value: f64) -> String {
        format!("{:.2}%", self.percent(value))
    }

    pub fn ticks(&self) -> impl Iterator<Item = f64> {
        let first = (self.low / self.step).round();
        (0..)
            .map(move |count| (first + f64::from(count)) * self.step)
            .take_while(|tick| *tick < self.high + self.step / 2.0)
    }

    /// Upright lines across a chart, the one at 0 stronger.
    pub fn rules(&self) -> String {
        let rule = |tick: f64| {
            let (class, x) = (if tick == 0.0 { "zero" } else { "rule" }, self.at(tick));
            format!(r#"<line class="{class}" x1="{x}" x2="{x}" y2="100%"/>"#)
        };
        self.ticks().map(rule).collect()
    }

    /// The ticks' labels, as a strip to go beneath a chart.
    pub fn labels(&self, show: impl Fn(f64, String) -> String) -> String {
        let decimals = (0..12_u8).find(|places| self.step * 10_f64.powi((*places).into()) > 0.99);
        let decimals = usize::from(decimals.unwrap_or(12));
        let label = |tick: f64| {
            let text = show(tick, format!("{tick:.decimals$}"));
            format!(r#"<text x="{}" y="15">{text}</text>"#, self.at(tick))
        };
        let labels: String = self.ticks().map(label).collect();
        format!(r#"<svg class="ticks" height="20" aria-hidden="true">{labels}</svg>"#)
    }
}
