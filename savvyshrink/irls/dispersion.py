"""The one dispersion φ that a fit, its errors and its risk all use."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from savvyshrink.errors import unknown
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.moments.problem import Problem
from savvyshrink.rows.table import Block

# With fewer degrees of freedom a table can fit exactly by accident, so the family makes them up.
FEW_DF = 10
# A row counts in proportion to the events that it expects, up to about this many.
ENOUGH_EVENTS = 50


@dataclass(frozen=True)
class Dispersion:
    """φ, its degrees of freedom, which are infinite if it is known, and its source.

    The sources are "given" by the user; the 1 of a 0/1 "family"; the 1 assumed of "grouped"
    events; sampling "weights" on trials; "pearson" and "deviance"; and our own, "estimated".
    """

    source: str
    value: float = 1.0
    df: float = math.inf

    @property
    def is_known(self) -> bool:
        return math.isinf(self.df)

    def impose(self, problem: Problem, steps: Steps) -> Problem:
        """The problem as an estimator should see it, whether or not trials are grouped in rows."""
        has_trials = steps.family.support.is_binomial and self.value
        nobs = max(steps.response.weight / self.value if has_trials else 0.0, problem.nobs)
        return replace(problem, scale=self.value, df_resid=self.df, nobs=nobs)


def check_scale(scale: Any) -> None:
    """Raise unless this is a value that ``scale=`` takes."""
    if isinstance(scale, str):
        if scale.lower() not in ("x2", "dev"):
            raise ValueError(unknown("scale", scale, ("X2", "dev")))
    elif not (scale is None or (isinstance(scale, Real) and 0 < float(scale) < math.inf)):
        raise ValueError(f"scale must be 'X2', 'dev' or a positive number, not {scale!r}.")


def conventional(steps: Steps, point: Point, scale: float | str | None) -> Dispersion:
    """What ``scale=`` asks for, or else statsmodels' choice. Estimates use unshrunk residuals."""
    df = point.problem.df_resid
    if scale is None and steps.family.has_unit_dispersion:
        return Dispersion("family" if steps.response.is_binary else "grouped")
    if not isinstance(scale, str | None):
        return Dispersion("given", float(scale))
    if scale and scale.lower() == "dev" and df > 0:
        return Dispersion("deviance", point.deviance_near(point.problem.b) / df, df)
    return Dispersion("pearson", point.problem.scale, df)


def from_data(steps: Steps, point: Point, by_prior: Callable[[], float]) -> Dispersion:
    """The dispersion of the methods that learn a prior, one of which can judge it `by_prior`."""
    family, response, problem = steps.family, steps.response, point.problem
    if not math.isnan(response.sampling_weight):
        # A 0/1 trial has no variance but μ(1 − μ), so only its weight can scale that.
        if math.isclose(response.sampling_weight, 1):
            return conventional(steps, point, None)
        return Dispersion("weights", response.sampling_weight)
    if not (df := problem.df_resid):
        if not family.has_unit_dispersion:
            return Dispersion("pearson", 0.0, 0.0)
        is_saturated = problem.gram.identified.any()
        return Dispersion("grouped", max(0.0 if is_saturated else by_prior(), response.one_event))
    if family.variance_power == 0:
        return Dispersion("estimated", problem.scale, df)
    estimate, informative_df = _fletcher(steps, point)
    value = max(estimate, response.one_event * (1 - informative_df / FEW_DF))
    return Dispersion("estimated", value, max(df, FEW_DF) if family.has_unit_dispersion else df)


def _fletcher(steps: Steps, point: Point) -> tuple[float, float]:
    """The squared residuals, over what each row's own response says that their variance is.

    Pearson's estimate divides by ``V(μ)`` at fitted means that a rare event or a thin level has
    made noisy. Expanding V about them gives a divisor that is unbiased: to first order it is
    Fletcher's (2012), and the second makes it exact for any quadratic variance function.
    Also gives the degrees of freedom of the rows whose responses are not at an extreme.
    """
    family, problem = steps.family, point.problem
    variances, step = problem.gram.inverse.quadratic_forms, problem.b - point.params

    def totals(block: Block, eta: Array, mu: Array) -> Array:
        slope, variance, own = family.slope(eta, mu), family.variance(mu), block.own_weights
        first, second = family.variance_slopes(mu)
        gaps = block.y - mu
        squares = (gaps - slope * (block.x @ step)) ** 2 / variance
        room = 1 - own * slope**2 / variance * variances(block.x)
        expected = room * (1 + (first + second * gaps / 2) * gaps / variance) - second * squares / 2
        # For counts and claims this is one over the expected number of events.
        rarity = problem.scale * np.maximum(first**2 / variance - 2 * second, 0) / own
        trust = 1 / (1 + ENOUGH_EVENTS * rarity)
        is_inside = (block.y > 0) & (block.y < family.support.high)
        each = np.array([trust * own * squares, trust * expected, room * is_inside])
        return each.sum(axis=1) if block.counts is None else each @ block.counts

    squares, expected, df = steps.total(point.params, totals).tolist()
    return squares / expected if expected > 0 else problem.scale, df
