"""The content of a fit's summary."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from savvyshrink.design import Dataset
from savvyshrink.errors import listing
from savvyshrink.inference.risk import Risk
from savvyshrink.results.record import Fit
from savvyshrink.results.report import Panel, number

# SURE is noisy, so a smaller excess over the baseline is not called a loss.
CLEARLY_BEHIND = 1.5

LOSS_NAMES = {"coef": "Coefficient error", "prediction": "Prediction error"}


def header(left: Mapping[str, str], right: Mapping[str, str]) -> Panel:
    """Two columns of labelled facts."""
    sides = [[(f"{label}:", value) for label, value in side.items()] for side in (left, right)]
    rows = [[*a, *b] for a, b in zip_longest(*sides, fillvalue=("", ""))]
    return Panel(rows, "lrlr", headed=False)


def describe_method(fit: Fit) -> str:
    """The method's name, with what changes its meaning."""
    choice = fit.choice
    details = [choice.variant, "standardized" if choice.standardized else None]
    return choice.method + (f" ({', '.join(filter(None, details))})" if any(details) else "")


def coefficients(
    frame: pd.DataFrame, baseline: str | None, use_t: bool, alpha: float, eform: bool
) -> Panel:
    """The coefficient table, with the unshrunk estimates under `baseline` if there is one."""
    frame = frame.copy()
    if eform:
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = ["coef", "unshrunk", "lower", "upper"]
            frame[ratios] = np.exp(frame[ratios])
            frame["std_err"] *= frame["coef"]
    letter = "t" if use_t else "z"
    titles = {
        "coef": "exp(coef)" if eform else "coef",
        "unshrunk": f"exp({baseline})" if eform else baseline,
        "std_err": "std err",
        "statistic": letter,
        "pvalue": f"P>|{letter}|",
        "lower": f"[{alpha / 2:g}",
        "upper": f"{1 - alpha / 2:g}]",
    }
    if baseline is None:
        del titles["unshrunk"]
    formats = {
        "statistic": lambda t: number(t, 3) if abs(t) > 1 else f"{t:.3f}",
        "pvalue": "{:.3f}".format,
    }
    columns = [
        [str(title), *map(formats.get(name, number), frame[name].tolist())]
        for name, title in titles.items()
    ]
    rows = list(zip(["", *map(str, frame.index)], *columns, strict=True))
    return Panel(rows, "l" + "r" * len(titles))


def risk_block(risks: Mapping[str, Risk], baseline: str) -> Panel:
    """Each loss's estimated risk beside the unshrunk fit's."""
    rows = [["Estimated risk", "SURE", "plug-in", baseline, f"SURE/{baseline}"]]
    for loss, risk in risks.items():
        figures = [f"{value:.4g}" for value in (risk.sure, risk.plugin, risk.baseline)]
        rows.append([LOSS_NAMES[loss], *figures, f"{risk.ratio:.3f}"])
    return Panel(rows, "lrrrr")


def risk_notes(fit: Fit, risks: Mapping[str, Risk], baseline: str) -> Iterator[str]:
    """What SURE says, in words, and how far to trust it."""
    if verdict := _no_verdict(fit, baseline) or _verdict(fit, risks, baseline):
        yield verdict
    if any(risk.sure < 0 for risk in risks.values()):
        yield "SURE is noisy, and can be negative where the true risk is small."
    reasons = {
        "it uses a sandwich covariance": fit.errors.cov_type != "nonrobust",
        "it comes from the GLM's last weighted step": fit.iteration is not None,
        "the tuned parameter can jump between minima": fit.choice.jumps,
        "the noise is estimated by ridge": not fit.covariance.exists,
    }
    if any(reasons.values()):
        yield f"SURE is approximate here: {'; '.join(r for r, holds in reasons.items() if holds)}."


def _no_verdict(fit: Fit, baseline: str) -> str | None:
    """Why the risk block cannot be taken as a comparison, if it cannot."""
    if fit.iteration and fit.iteration.separating:
        return f"{baseline}'s true risk is infinite; the risk block holds only near this fit."
    if _has_few_clusters(fit):
        return (
            "With so few clusters, the risk block is unreliable. To judge the shrinkage, fit "
            "again with cov_type='HC1'."
        )
    return None


def _verdict(fit: Fit, risks: Mapping[str, Risk], baseline: str) -> str | None:
    behind = " and ".join(
        f"{risk.ratio:.3g} times its {LOSS_NAMES[loss].lower()}"
        for loss, risk in risks.items()
        if risk.ratio > CLEARLY_BEHIND
    )
    if behind:
        remedy = _remedy(fit, baseline)
        return f"Warning: SURE puts this fit clearly worse than {baseline}, at {behind}. {remedy}"
    saving = 1 - risks["prediction"].ratio
    if 0 < saving <= 1:
        return f"By SURE, shrinkage saved {saving:.1%} of {baseline}'s prediction error."
    return None


def _has_few_clusters(fit: Fit) -> bool:
    return min(fit.errors.n_groups, default=np.inf) < fit.covariance.gram.rank


def _remedy(fit: Fit, baseline: str) -> str:
    if fit.choice.method == "auto":
        return f"Name the terms that matter in keep=, or use the {baseline} estimate."
    if fit.choice.standardized:
        return "Try method='auto'."
    return "Try method='auto', or standardize=True."


def data_notes(fit: Fit, dataset: Dataset, baseline: str) -> Iterator[str]:
    """What was modelled and left out, and what the data cannot tell."""
    if dataset.success is not None:
        yield f"The model is for the probability that {dataset.response} is {dataset.success}."
    if dataset.n_missing:
        yield f"Rows dropped for missing values: {dataset.n_missing}."
    if dataset.n_zero_weight:
        yield f"Rows left out for having no weight: {dataset.n_zero_weight}."
    gram = fit.covariance.gram
    if not fit.covariance.exists:
        yield (
            "The columns are as many as the rows, or more. With no residual degrees of freedom, "
            f"{baseline}, standard errors and coefficient risk do not exist."
        )
    elif not gram.full_rank:
        yield describe_collinearity(~gram.identified, dataset.names)


def describe_collinearity(unidentified: np.ndarray, names: Sequence[str]) -> str:
    """Name the collinear columns."""
    columns = listing(names[at] for at in np.flatnonzero(unidentified).tolist())
    return (
        f"These columns are collinear, or zero: {columns}. Their coefficients are not identified "
        "and have no standard errors. Drop the redundant ones."
    )


def shrinkage_notes(fit: Fit, names: Sequence[str], baseline: str) -> Iterator[str]:
    """What was shrunk, toward what, and what that does to the intervals."""
    if fit.covariance.exists and not fit.covariance.unbounded.size:
        yield (
            f"Intervals allow for the shift from {baseline}, "
            f"so are never shorter than {baseline}'s."
        )
    if fit.choice.kept:
        kept = listing(names[at] for at in fit.choice.kept)
        yield f"Not shrunk: {kept} (refitted given the rest)."
    if fit.choice.has_target:
        yield "Shrunk toward the given target, not toward zero."


def error_notes(fit: Fit) -> Iterator[str]:
    """The details of a robust covariance."""
    errors = fit.errors
    if errors.n_groups:
        yield f"Standard errors are clustered, in {' by '.join(map(str, errors.n_groups))} groups."
    if _has_few_clusters(fit):
        yield (
            "There are more coefficients than clusters, so there is no joint test of them all, and "
            "a dummy that is constant within clusters has no valid standard error."
        )
    if errors.maxlags is not None:
        yield f"Standard errors allow for autocorrelation up to lag {errors.maxlags}."
