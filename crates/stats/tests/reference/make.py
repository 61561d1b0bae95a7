# mypy: disable-error-code="import-not-found, import-untyped"
"""Writes study.csv, a synthetic study, and expected.json: what other software finds in it.

Needs SciPy, statsmodels and R's lme4; on Debian, python3-statsmodels and r-cran-lme4.
"""

import itertools
import json
import math
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
import statsmodels
from scipy import optimize, special, stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.oneway import anova_oneway
from statsmodels.stats.power import TTestPower
from statsmodels.stats.proportion import proportion_confint
from statsmodels.tools.numdiff import approx_fprime

HERE = Path(__file__).parent
LOG_ODDS = {"x-native": 0.9, "x-neutral": -0.4, "y-native": 0.1, "y-neutral": 0.3}
STRATA = {"contest": 12, "library": 18, "service": 30}
TASKS = sum(STRATA.values())
REPEATS = 3
DRAWS = 100_000
CRITICAL = float(stats.t.ppf(0.975, TASKS))

Json = dict[str, Any]


def write_study(path: Path) -> None:
    rng = random.Random(1)
    lines = ["task,cell,repeat,solved,stratum,seconds,cost_usd"]
    strata = [name for name, size in STRATA.items() for _ in range(size)]
    for task, stratum in enumerate(strata):
        ease = rng.gauss(0, 1.5)
        for dearness, (cell, log_odds) in enumerate(LOG_ODDS.items(), start=2):
            knack = 1.5 if (cell, stratum) == ("x-native", "contest") else 0
            chance = special.expit(log_odds + ease + knack + rng.gauss(0, 1))
            for repeat in range(1, REPEATS + 1):
                solved, effort = int(rng.random() < chance), rng.lognormvariate(-ease / 4, 0.4)
                seconds, cost = 100 * effort, dearness * effort / 4
                lines.append(
                    f"t{task:02},{cell},{repeat},{solved},{stratum},{seconds:.0f},{cost:.2f}"
                )
    path.write_text("\n".join(lines) + "\n")


def by_task(runs: Any, column: str) -> Any:
    return runs.pivot_table(index="task", columns="cell", values=column)


def score_test(differences: Any) -> Json:
    """Inverts the test by searching, where the crate has a closed form."""
    seen = float(differences.mean())

    def statistic(mean: float) -> float:
        variance = max(((differences - mean) ** 2).mean(), abs(mean) * (1 - abs(mean)))
        return abs(seen - mean) * math.sqrt(TASKS / variance)

    low, high = (
        optimize.brentq(lambda mean: statistic(mean) - CRITICAL, seen, end) for end in (-1, 1)
    )
    p = 2 * stats.t.sf(statistic(0), TASKS)
    return {"difference": seen, "p": p, "uncorrected": {"low": low, "high": high}}


def sign_flip_p(differences: Any) -> float:
    test = stats.permutation_test(
        (differences,), np.mean, permutation_type="samples", n_resamples=DRAWS, random_state=1
    )
    return float(test.pvalue)


def welch_p(groups: list[Any]) -> float:
    smaller = sorted(map(len, groups))[:-1]
    freedom = (len(groups) ** 2 - 1) / (3 * sum(1 / (size - 1) for size in smaller))
    statistic = anova_oneway(groups, use_var="unequal").statistic
    return float(stats.f.sf(statistic, len(groups) - 1, freedom))


def welch_permutation_p(groups: list[Any]) -> float:
    test = stats.permutation_test(
        groups,
        lambda *drawn: anova_oneway(drawn, use_var="unequal").statistic,
        vectorized=False,
        alternative="greater",
        n_resamples=DRAWS // 5,
        random_state=1,
    )
    return float(test.pvalue)


def variation(runs: Any) -> Json:
    table = anova_lm(ols("solved ~ cell * task", runs).fit())
    cell, task, both, error = table["mean_sq"][["cell", "task", "cell:task", "Residual"]]
    return {
        "frameworks": max(0, (cell - both) / (TASKS * REPEATS)),
        "tasks": max(0, (task - both) / (2 * REPEATS)),
        "task_by_framework": max(0, (both - error) / REPEATS),
        "repeats": error,
    }


def cost(columns: list[Any], powers: list[int], unseen: float) -> list[Json]:
    """The delta method for a product of powers of means, with a numerical gradient."""
    means = np.mean(columns, axis=1)
    gradient = approx_fprime(means, lambda at: np.log(at) @ powers, centered=True).ravel()
    error = math.sqrt(gradient @ np.cov(columns) @ gradient / TASKS + unseen)
    value, reach = np.prod(means**powers), math.exp(stats.t.ppf(0.975, TASKS - 1) * error)
    interval = {"low": value / reach, "high": value * reach}
    return [{"estimate": {"low": value, "high": value}, "interval": interval}]


def contrast(runs: Any, a: str, b: str) -> Json:
    rates, seconds, costs = (by_task(runs, name) for name in ("solved", "seconds", "cost_usd"))
    first = by_task(runs[runs.repeat == 1], "solved")
    differences, table = rates[a] - rates[b], pd.crosstab(first[a], first[b])
    groups = [
        group.to_numpy() for _, group in differences.groupby(runs.groupby("task").stratum.min())
    ]
    timing = stats.ttest_rel(seconds[a], seconds[b])
    resampled = stats.bootstrap(
        (differences,), np.mean, n_resamples=DRAWS, method="percentile", random_state=1
    )
    chi_square = mcnemar(table, exact=False, correction=False).statistic
    unseen = rates[a].sum() ** -2.0 + rates[b].sum() ** -2.0
    return {
        "computed": {
            **score_test(differences),
            "mcnemar_p": mcnemar(table).pvalue,
            "interaction": {"welch_p": welch_p(groups)},
            "strata": [{"difference": group.mean()} for group in groups],
            "variation": variation(runs[runs.cell.isin([a, b])]),
            "seconds": {"p": timing.pvalue, **timing.confidence_interval()._asdict()},
            "cost_ratio": cost([costs[a], rates[a], costs[b], rates[b]], [1, -1, -1, 1], unseen),
        },
        "resampled": {
            "bootstrap": resampled.confidence_interval._asdict(),
            "permutation_p": sign_flip_p(differences.to_numpy()),
            "interaction": {"permutation_p": welch_permutation_p(groups)},
        },
        "first_repeat": {"p": 2 * stats.t.sf(math.sqrt(chi_square), TASKS)},
        "first_14_tasks": {"permutation_p": sign_flip_p(differences.to_numpy()[:14])},
    }


def cell(runs: Any) -> Json:
    by = runs.groupby("task")
    solved, rates = by.solved.sum(), by.solved.mean()
    draws = {k: stats.hypergeom(REPEATS, solved, k) for k in range(1, REPEATS + 1)}
    first = runs[runs.repeat == 1].solved
    low, high = proportion_confint(first.sum(), TASKS, 2 * stats.norm.sf(CRITICAL), "wilson")
    median, p90 = np.quantile(runs.seconds, [0.5, 0.9], method="median_unbiased")
    return {
        "computed": {
            "repeat_variance": by.solved.var().mean(),
            "pass_at_k": [
                {"any": 1 - drawn.pmf(0).mean(), "all": drawn.pmf(k).mean()}
                for k, drawn in draws.items()
            ],
            "seconds": {"mean": runs.seconds.mean(), "median": median, "p90": p90},
            "cost_per_solved": cost([by.cost_usd.mean(), rates], [1, -1], 2 / rates.sum() ** 2),
        },
        "first_repeat": {"solve_rate": {"value": first.mean(), "low": low, "high": high}},
    }


def lme4(study: Path, repeats: int) -> Json:
    command = ["Rscript", str(HERE / "mixed.R"), str(study), str(repeats)]
    fitted: Json = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return fitted


def main() -> None:
    study = HERE / "study.csv"
    write_study(study)
    runs = pd.read_csv(study)
    contrasts = [contrast(runs, a, b) for a, b in itertools.combinations(LOG_ODDS, 2)]
    corrected = multipletests([each["computed"]["p"] for each in contrasts], method="fdr_bh")[1]
    for each, q in zip(contrasts, corrected, strict=True):
        each["computed"]["q"] = q
    expected = {
        "versions": {"scipy": scipy.__version__, "statsmodels": statsmodels.__version__},
        "contrasts": contrasts,
        "cells": [cell(own) for _, own in runs.groupby("cell")],
        "lme4": {"computed": lme4(study, REPEATS), "first_repeat": lme4(study, 1)},
        "t_test_tasks_for_10_points": [
            TTestPower().solve_power(0.1 / math.sqrt(0.29), alpha=0.05 / contrasts, power=0.8)
            for contrasts in (1, 6)
        ],
    }
    rounded = json.loads(json.dumps(expected), parse_float=lambda text: float(f"{float(text):.9g}"))
    (HERE / "expected.json").write_text(json.dumps(rounded, indent=1) + "\n")


if __name__ == "__main__":
    main()
