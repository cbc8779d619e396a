"""The notes below a fit's summary."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from savvyshrink.data import Dataset
from savvyshrink.errors import listing
from savvyshrink.inference.risk import Risk
from savvyshrink.results.record import Fit
from savvyshrink.terms import Term

# SURE is noisy, so a smaller excess over the baseline is not called a loss.
CLEARLY_BEHIND = 1.5

LOSS_NAMES = {"coef": "Coefficient error", "prediction": "Prediction error"}
DROPPED = {
    "missing": "Rows dropped for missing values",
    "zero_weight": "Rows left out for having no weight",
    "singleton": "Rows dropped as singletons, alone in an absorbed level",
    "separated": "Rows dropped in absorbed levels with no events, or only events",
}
AVERAGES = (
    "An average is over a large term's levels, with equal weights, or over the rows of its "
    "spline. The coefficient itself is in params."
)
NO_CLUSTERED_RISK = (
    "The coefficients are as many as the clusters or periods, or more, so this covariance cannot "
    "estimate their risk. For that, fit again with cov_type='HC1'."
)


def in_words(baseline: str) -> str:
    """The unshrunk fit's name in a sentence."""
    return baseline if baseline.isupper() else f"the {baseline} fit"


def on_marks(baseline: str, by_posterior: bool, by_ratio: bool) -> Iterator[str]:
    """What sets the marked rows apart. The mark is this note's number, so it comes first."""
    interval = (
        f"The marked rows have no finite estimate in {baseline}, so their error and interval are "
        "the posterior's, which cover on average."
    )
    ratio = "Where a marked row is separated, its test is the likelihood ratio's."
    if by_posterior or by_ratio:
        yield " ".join([interval] * int(by_posterior) + [ratio] * int(by_ratio))


def on_intervals(
    is_posterior: bool, has_baseline: bool, baseline: str, folded: Sequence[Term]
) -> Iterator[str]:
    """How to read the tables."""
    if is_posterior:
        yield "Posterior intervals cover on average, not for each coefficient."
    elif has_baseline:
        yield "A shrunk estimate can lie outside the unshrunk interval beside it."
    if folded:
        test = f" Its test is {baseline}'s." if has_baseline and not is_posterior else ""
        yield f"A large term takes one line; list it with effects() or terms=.{test}"


def on_data(fit: Fit, dataset: Dataset, baseline: str) -> Iterator[str]:
    """What was modelled and left out, and what the data cannot tell."""
    if dataset.success is not None:
        yield f"The model is for the probability that {dataset.response} is {dataset.success}."
    if absorbed := [f"{t.name} ({t.n_cells} levels)" for t in dataset.terms if t.absorbed]:
        yield f"Absorbed, and not shrunk: {', '.join(absorbed)}."
    for reason, words in DROPPED.items():
        if count := dataset.dropped[reason]:
            yield f"{words}: {count}."
    undetermined = fit.undetermined[: len(dataset.names)]
    if not fit.covariance.exists:
        yield (
            "The columns are as many as the rows, or more. With no residual degrees of freedom, "
            f"{baseline}, its tests and coefficient risk do not exist."
        )
    elif undetermined.any():
        yield describe_collinearity(undetermined, dataset.names)


def describe_collinearity(unidentified: np.ndarray, names: Sequence[str]) -> str:
    """Name the collinear columns."""
    columns = listing(names[at] for at in np.flatnonzero(unidentified[: len(names)]).tolist())
    return (
        f"These columns are collinear, or zero: {columns}. Their coefficients are not identified "
        "and have no standard errors. Drop the redundant ones."
    )


def can_estimate_risk(fit: Fit, dataset: Dataset) -> bool:
    """Not from a clustered covariance that takes some combinations to have no error at all."""
    shown = min(fit.covariance.gram.rank, len(dataset.names))
    return min(fit.cov_type.n_groups, default=np.inf) > shown


def on_risk(fit: Fit, risks: Mapping[str, Risk], baseline: str) -> Iterator[str]:
    """What SURE says, in words, and how far to trust it."""
    plain = fit.unshrunk() if fit.unshrunk and fit.covariance.exists else fit
    if plain.iteration and plain.iteration.separating:
        yield f"The true risk of {baseline} is infinite; the risk block holds only near this fit."
    elif verdict := _verdict(fit, risks, baseline):
        yield verdict
    if any(risk.sure < 0 for risk in risks.values()):
        yield "SURE is noisy, and can be negative where the true risk is small."
    reasons = {
        "it uses a sandwich covariance": fit.cov_type.name != "nonrobust",
        "it comes from the GLM's last weighted step": fit.iteration is not None,
        "the tuned parameter can jump between minima": fit.recipe.method.jumps,
        "the noise is estimated from a shrunk fit": not fit.covariance.exists,
    }
    if any(reasons.values()):
        yield f"SURE is approximate here: {'; '.join(r for r, holds in reasons.items() if holds)}."


def _verdict(fit: Fit, risks: Mapping[str, Risk], baseline: str) -> str | None:
    aim = "prediction" if _aims_at_prediction(fit) else "coef"

    def behind(loss: str) -> str:
        times = f"{risks[loss].ratio:.3g} times its {LOSS_NAMES[loss].lower()}"
        return f"SURE puts this fit clearly worse than {baseline}, at {times}"

    if risks[aim].ratio > CLEARLY_BEHIND:
        return f"Warning: {behind(aim)}. {_remedy(fit, baseline)}"
    if risks["prediction"].ratio > CLEARLY_BEHIND:
        remedy = _remedy(fit, baseline)
        return f"{behind('prediction')}, which {fit.recipe.method.name} does not aim at. {remedy}"
    saving = 1 - risks["prediction"].ratio
    if 0 < saving <= 1:
        return f"By SURE, shrinkage saved {saving:.1%} of {baseline}'s prediction error."
    return None


def _aims_at_prediction(fit: Fit) -> bool:
    """These fits do not depend on the columns' units, so cannot aim at an error that does."""
    return fit.recipe.method.has_prior or fit.recipe.standardize


def _remedy(fit: Fit, baseline: str) -> str:
    if fit.recipe.method.name == "auto":
        return f"Name the terms that matter in keep=, or use {baseline}'s estimate."
    if _aims_at_prediction(fit):
        return "Try method='auto'."
    return "Try method='auto', or standardize=True."


def on_shrinkage(fit: Fit, dataset: Dataset, baseline: str) -> Iterator[str]:
    """What was shrunk, and toward what."""
    recipe, gram = fit.recipe, fit.covariance.gram
    if kept := [at for at in recipe.keep if gram.identified[at]]:
        yield f"Not shrunk: {_named(kept, dataset)} (equal to {baseline}'s)."
    if aliased := [at for at in recipe.keep if not gram.identified[at]]:
        is_wide = gram.size >= fit.nobs or not fit.covariance.exists
        fate = "adjusted for the other columns" if is_wide else "refitted as with free="
        yield (
            f"Not identified by {baseline}, so given no prior and {fate}: "
            f"{_named(aliased, dataset)}."
        )
    if recipe.free:
        yield f"Given no prior, and refitted given the shrunk rest: {_named(recipe.free, dataset)}."
    if recipe.restrictions is not None:
        count = len(recipe.restrictions[1])
        yield f"Shrunk toward the fit under {count} restriction{'s' * (count != 1)}."
    elif recipe.target is not None:
        yield "Shrunk toward the given target, not toward zero."


def _named(columns: Sequence[int], dataset: Dataset) -> str:
    """Whole terms by their own names, and other columns by theirs."""
    chosen, names = set(columns), []
    for term in dataset.terms:
        own = [at for at in term.columns if at in chosen]
        is_whole = len(own) == len(term.columns)
        names += [term.name] if is_whole else [dataset.names[at] for at in own]
    return listing(names)


def on_errors(fit: Fit, dataset: Dataset, by_posterior: np.ndarray) -> Iterator[str]:
    """The details of a robust covariance. The columns `by_posterior` have that error instead."""
    errors = fit.cov_type
    group = "period" if errors.name == "hac-groupsum" else "cluster"
    if errors.n_groups and group == "period":
        yield f"Standard errors are Driscoll and Kraay's, over {errors.n_groups[0]} periods."
    elif errors.n_groups:
        yield f"Standard errors are clustered, in {' by '.join(map(str, errors.n_groups))} groups."
    empty = np.flatnonzero(fit.covariance.uninformed[: len(dataset.names)])
    if len(empty := np.setdiff1d(empty, by_posterior)):
        unit = f"the mean of one {group}" if errors.n_groups else "one row"
        yield (
            f"No standard error for {_named(empty.tolist(), dataset)}: each rests on {unit}, which "
            "is fitted exactly, so the residuals say nothing of its noise. Joint tests leave these "
            "out. Merge or absorb such levels, or use another cov_type."
        )
    if not can_estimate_risk(fit, dataset):
        yield NO_CLUSTERED_RISK
    if errors.maxlags is not None:
        yield f"Standard errors allow for autocorrelation up to lag {errors.maxlags}."
