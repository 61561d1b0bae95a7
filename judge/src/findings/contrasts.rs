//! Tables of the analyses behind and beside each headline.

use ceteris_stats::{Analysis, Contrast, MixedFit, MixedModel, VendorEffect};

use super::numbers::{
    counted, estimated_points, paired_points, points, probability, range, relation,
};
use super::{Section, label};

pub fn checks(analysis: &Analysis) -> Option<Section> {
    let row = |contrast: &Contrast| {
        [
            Some(label(contrast)),
            contrast.solve_rate.difference.map(points),
            contrast.uncorrected.map(range),
            contrast.bootstrap.map(range),
            contrast.solve_rate.p.map(probability),
            contrast.permutation_p.map(probability),
            contrast.mcnemar_p.map(probability),
            contrast.tasks_for_5_points.map(|tasks| tasks.to_string()),
        ]
    };
    let mut note = String::from(
        "Points are the first cell minus the second. Only q, above, decides a finding.",
    );
    if analysis.contrasts.len() > 1 {
        note += &format!(
            "\nIt and the interval beside it allow for {} contrasts; the figures here do not.",
            analysis.contrasts.len()
        );
    }
    if analysis.resamples == 0 {
        note += "\nWith this many contrasts, the bootstrap and the permutation tests are left out.";
    }
    Section::new(
        "Checks",
        [
            "contrast",
            "points",
            "95% score",
            "95% bootstrap",
            "p",
            "permutation p",
            "McNemar p",
            "tasks for 5 points",
        ],
        analysis.contrasts.iter().map(row),
        &note,
    )
}

pub fn reweighted(analysis: &Analysis) -> Option<Section> {
    let row =
        |contrast: &Contrast| [Some(label(contrast)), contrast.reweighted.map(estimated_points)];
    Section::new(
        "Reweighted to the screening mix",
        ["contrast", "points, 95% interval"],
        analysis.contrasts.iter().map(row),
        "Each screening group counts by its share of the screened suite, instead of its share of the pool.",
    )
}

pub fn strata(analysis: &Analysis) -> Option<Section> {
    let divided = analysis.contrasts.iter().filter(|contrast| contrast.strata.len() > 1);
    let rows = divided.flat_map(|contrast| {
        contrast.strata.iter().map(|each| {
            [
                Some(label(contrast)),
                Some(each.stratum.clone()),
                Some(each.solve_rate.tasks.to_string()),
                paired_points(&each.solve_rate),
                each.bootstrap.map(range),
            ]
        })
    });
    let header = ["contrast", "stratum", "tasks", "points, 95% interval", "95% bootstrap"];
    Section::new("Strata", header, rows, "These are not corrected, and name no better cell.")
}

pub fn interactions(analysis: &Analysis) -> Option<Section> {
    let row = |contrast: &Contrast| {
        let test = contrast.interaction?;
        let status = if test.post_hoc { "post hoc" } else { "registered" };
        Some([label(contrast), probability(test.p), probability(test.q), status.into()].map(Some))
    };
    let rows = analysis.contrasts.iter().filter_map(row);
    Section::new(
        "Whether the difference depends on the stratum",
        ["contrast", "p", "q", "test"],
        rows,
        "",
    )
}

pub fn mixed_model(analysis: &Analysis) -> Option<Section> {
    const TITLE: &str = "Nativeness and vendor";
    let reason = match analysis.mixed_model.as_ref()? {
        MixedModel::Fitted(fit) => {
            let row = |VendorEffect { vendor, native, p, .. }: &VendorEffect| {
                let [odds, low, high] = [native.value, native.low, native.high].map(f64::exp);
                [vendor.clone(), format!("{odds:.2} [{low:.2}, {high:.2}]"), probability(*p)]
                    .map(Some)
            };
            let header = ["vendor", "odds ratio, native to neutral", "p"];
            return Section::new(TITLE, header, fit.vendors.iter().map(row), &model_note(fit));
        }
        MixedModel::TooFewTasks => "there are too few tasks",
        MixedModel::TooManyVendors => "there are too many vendors",
        MixedModel::Separated => {
            "one vendor's native or neutral cells solved everything or nothing"
        }
        MixedModel::NotConverged => "its likelihood shows no clear peak",
    };
    Some(Section {
        title: TITLE,
        table: None,
        note: format!("The mixed model was not fitted: {reason}."),
    })
}

fn model_note(fit: &MixedFit) -> String {
    let by_cell = fit.task_by_cell_sd.map(|sd| format!(" and {sd:.2} for task × cell"));
    let interaction = fit.interaction_p.map(|p| {
        format!(
            "\nWhether being native matters more for one vendor: p {}.",
            relation(&probability(p))
        )
    });
    format!(
        "A logistic model of {}, with a standard deviation in log-odds of {:.2} for tasks{}.{}",
        counted(fit.tasks, "task"),
        fit.task_sd,
        by_cell.unwrap_or_default(),
        interaction.unwrap_or_default()
    )
}

pub fn variation(analysis: &Analysis) -> Option<Section> {
    let row = |contrast: &Contrast| {
        let found = contrast.variation?;
        let [frameworks, repeats, tasks, both] =
            [found.frameworks, found.repeats, found.tasks, found.task_by_framework]
                .map(|part| format!("{part:.4}"));
        Some([label(contrast), frameworks, repeats, tasks, both].map(Some))
    };
    let header = ["contrast", "frameworks", "repeats", "tasks", "task × framework"];
    Section::new(
        "Variance of a run's result",
        header,
        analysis.contrasts.iter().filter_map(row),
        "",
    )
}

pub fn secondary_endpoints(analysis: &Analysis) -> Option<Section> {
    let row = |contrast: &Contrast| {
        let interval = contrast.seconds.interval();
        let interval = interval.map(|found| format!(" [{:+.2}, {:+.2}]", found.low, found.high));
        let seconds = contrast
            .seconds
            .difference
            .map(|mean| format!("{mean:+.2}{}", interval.unwrap_or_default()));
        [Some(label(contrast)), paired_points(&contrast.completion_rate), seconds]
    };
    Section::new(
        "Secondary endpoints",
        ["contrast", "finished by itself, points", "seconds per run"],
        analysis.contrasts.iter().map(row),
        "These 95% intervals are not corrected, and name no better cell.",
    )
}
