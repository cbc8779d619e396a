"""Likelihood and deviance of a fitted GLM, and of the model with only an intercept."""

import math
from functools import partial

import numpy as np

from savvyshrink.irls.alpha import with_best_alpha
from savvyshrink.irls.convergence import maximise
from savvyshrink.irls.loop import Control, Path
from savvyshrink.irls.redesign import redesigned
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.rows.table import Block


def measure(steps: Steps, params: Array, deviance: float, scale: float) -> dict[str, float]:
    """The measures of fit, by name, in one pass unless the constant fit has to be iterated."""
    family, level = steps.family, _null_intercept(steps)
    # As in a linear model, a Gaussian likelihood is taken at the variance that maximises it.
    own_scale = deviance / steps.response.nobs if family.is_linear else scale

    def totals(block: Block, eta: Array, mu: Array) -> Array:
        null_eta = level + (np.zeros(len(eta)) if block.offset is None else block.offset)
        null_mu = family.mean(null_eta)
        return np.array(
            [
                block.total((block.y - mu) ** 2 / family.variance(mu)),
                family.deviance(block, null_eta, null_mu),
                family.loglike(block, eta, mu, own_scale or 1.0),
                family.loglike(block, null_eta, null_mu, scale or 1.0),
            ]
        )

    pearson_chi2, null_deviance, llf, llnull = steps.total(params, totals).tolist()
    return {
        "deviance": deviance,
        "null_deviance": null_deviance,
        "llf": _likelihood(llf, own_scale),
        "llnull": _likelihood(_own_null(steps, scale) if family.estimates_alpha else llnull, scale),
        "pearson_chi2": pearson_chi2,
    }


def _likelihood(total: float, scale: float) -> float:
    """Infinite for an exact fit. Any other infinity means that the family's formula has failed."""
    return math.inf if scale == 0 else total if math.isfinite(total) else math.nan


def _intercept_only(steps: Steps) -> Steps:
    rows = redesigned(steps.rows, 1, lambda table, at: np.ones((len(table.y[at]), 1)))
    return Steps(rows, steps.family, steps.response)


def _maximise(steps: Steps, start: Point | None = None) -> Path:
    return maximise(steps, Control(), start)[0]


def _null_intercept(steps: Steps) -> float:
    """ML's intercept with no other column, and the same offset and weights."""
    family, response = steps.family, steps.response
    is_exact = not response.has_offset or (family.is_canonical and family.has_log_link)
    if is_exact and response.mean > 0:
        return response.level
    return float(_maximise(_intercept_only(steps)).end.params[0])


def _own_null(steps: Steps, scale: float) -> float:
    """The log-likelihood of a constant fit that estimates an alpha of its own."""
    null, path = with_best_alpha(_intercept_only(steps), _maximise)
    family = null.family
    return null.total(path.end.params, partial(family.loglike, scale=scale))
