"""What a GLM's warnings and summary say of its iteration, dispersion and separation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from savvyshrink.errors import listing
from savvyshrink.families.family import Family
from savvyshrink.irls.alpha import MIN_ALPHA
from savvyshrink.irls.iteration import Iteration
from savvyshrink.results.record import Fit

# Why a fit that has not converged stopped.
FAILURES = {
    "maxiter": "The fit did not converge in {steps} steps. Raise maxiter.",
    "boundary": (
        "The fit stopped at the boundary of the valid means, where standard errors do not hold. "
        "Consider another link, such as log for a positive response or logit for a proportion."
    ),
    "stalled": "The fit did not converge: it is stuck far from a solution. Try other start_params.",
}
# How the header says that the dispersion was chosen, and for a choice made by the data, why.
SCALE_SOURCES = {
    **dict.fromkeys(("family", "grouped", "counts"), "fixed"),
    **{source: source for source in ("given", "weights", "deviance", "estimated")},
    **{source: source.title() for source in ("pearson", "fletcher")},
}
SCALE_NOTES = {
    "weights": (
        "The weights are taken as relative, which gives a dispersion (scale) of {scale:.4g}. If "
        "they count rows, pass them as freq_weights."
    ),
    "estimated": (
        "The fit, its errors and its risk use the response's own dispersion (scale), "
        "{scale:.4g}. For the family's, fit with scale=1."
    ),
}
# Counts and grouped trials lack fit if both the deviance and Pearson's χ² are this unlikely.
LACK_OF_FIT = 0.01


def describe_failure(iteration: Iteration) -> str:
    """Why the iteration failed, or nothing if it did not."""
    return FAILURES.get(iteration.stop_reason, "").format(steps=len(iteration.deviances))


def describe_separation(iteration: Iteration, method: str) -> str:
    """Name the terms that predict some responses perfectly, and say what follows for this fit."""
    if method != "auto":
        advice = "For finite estimates and intervals, use method='auto' or method='Firth'."
    elif iteration.stop_reason == "separation":
        advice = "So is this one, since those terms are not shrunk. Leave them to the prior."
    else:
        advice = "The shrunk estimates are finite."
    return (
        f"Separation: some responses are predicted perfectly by {listing(iteration.separating)}, "
        f"so the ML estimate is infinite. {advice}"
    )


def describe_scale(fit: Fit) -> str:
    """The dispersion, and in a word how it was chosen."""
    assert fit.iteration
    source = SCALE_SOURCES.get(fit.iteration.dispersion)
    return f"{fit.scale:.5g}" + (f" ({source})" if source else "")


def glm_notes(fit: Fit, family: Family) -> Iterator[str]:
    """The notes that only a GLM's summary has."""
    ml = fit.unshrunk() if fit.unshrunk and fit.covariance.exists else fit
    iteration, method = fit.iteration, fit.recipe.method
    assert iteration
    assert ml.iteration
    if failure := describe_failure(iteration):
        yield failure
    elif failure := describe_failure(ml.iteration):
        yield f"The tests and intervals come from ML, which failed. {failure}"
    if separating := iteration.separating or ml.iteration.separating:
        yield describe_separation(replace(iteration, separating=separating), method.name)
    ratios = ml.iteration.likelihood_ratios
    if ratios and fit.cov_type.is_robust and np.isnan(ratios().statistics).all():
        yield (
            f"Separated rows have no residuals from which to find {fit.cov_type.name} errors, and "
            "the likelihood ratio assumes independent rows with the model's variance. So their "
            "coefficients and terms have no test, and their intervals may be too short."
        )
    if method.name == "Firth":
        yield "Estimates, tests and intervals are those of Firth's bias-reduced fit."
    if iteration.dispersion in SCALE_NOTES and method.has_prior and family.has_unit_dispersion:
        yield SCALE_NOTES[iteration.dispersion].format(scale=fit.scale)
    if (alpha := iteration.alpha) is not None and alpha < 2 * MIN_ALPHA:
        yield "The estimate of alpha is at its lower limit: a Poisson model fits as well."
    elif alpha is not None:
        yield f"The variance goes as mean + alpha * mean**2, with alpha estimated as {alpha:.4g}."
    if iteration.dispersion == "grouped" and fit.df_resid > 0:
        yield from _lack_of_fit(ml)


def _lack_of_fit(ml: Fit) -> Iterator[str]:
    assert ml.goodness
    goodness = ml.goodness()
    if special.chdtrc(ml.df_resid, min(goodness.deviance, goodness.pearson_chi2)) < LACK_OF_FIT:
        yield (
            f"Lack of fit: the unshrunk deviance is {goodness.deviance:.4g} on {ml.df_resid:g} "
            "degrees of freedom. Add the terms that are missing, or if the response is not a count "
            "of independent events, fit with scale='X2'."
        )
