"""Estimating the negative binomial's alpha, in the variance ``μ + alpha μ²``."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

import numpy as np
from scipy import optimize, special

from savvyshrink.families.family import linear_predictor
from savvyshrink.irls.loop import Path
from savvyshrink.irls.redesign import redesigned
from savvyshrink.irls.steps import Point, Steps, weighted_sums
from savvyshrink.linalg.matrices import Array, BlockMatrix, to_dense
from savvyshrink.rows.table import Block, Rows, Table

# Below the first the model is a Poisson one, and the likelihood runs out of digits.
MIN_ALPHA, MAX_ALPHA = 1e-6, 1e6
# In log(alpha): the first stride of the search for a bracket, and the root's precision.
FIRST_STRIDE, PRECISION = 0.25, 1e-7

# Gives ``x'Πx`` for each row of a block, where Π is the inverse of the penalised information.
RowVariances: TypeAlias = Callable[[BlockMatrix], Array]


def with_best_alpha(
    steps: Steps,
    fit: Callable[[Steps, Point | None], Path],
    variances: Callable[[], RowVariances | None] = lambda: None,
) -> tuple[Steps, Path]:
    """Refit, each time from the last fit's end, until the likelihood is flat in alpha.

    With the latest fit's `variances`, the coefficients are integrated out by Laplace's method, as
    in REML. That keeps alpha from falling as the means follow the noise.
    """
    path = fit(steps, None)

    def refit(log_alpha: float) -> None:
        nonlocal steps, path
        if (alpha := math.exp(log_alpha)) != steps.family.alpha:
            steps = replace(steps, family=steps.family.with_alpha(alpha))
            path = path.then(fit(steps, steps.at(path.end.params)))

    @cache
    def slope(log_alpha: float) -> float:
        refit(log_alpha)
        return _slope(steps, path.end.params, variances())

    guess = _by_moments(steps, path.end.params)
    refit(_find_root(slope, guess, math.log(MIN_ALPHA), math.log(MAX_ALPHA)))
    return steps, path


@dataclass(frozen=True)
class AlphaCoupling:
    """What not knowing alpha does to ML's errors.

    Attributes
    ----------
    shift : ndarray
        v, where ``vv'`` is what it adds to the inverse observed information.
    rows : Rows
        Their design holds each row's score, with the part that acts through alpha.
    """

    shift: Array
    rows: Rows

    @classmethod
    def at(cls, steps: Steps, point: Point) -> "AlphaCoupling":
        """At the maximum, under the log link. Derivatives are in ``size = 1/alpha``."""
        family, params, size = steps.family, point.params, 1 / steps.family.alpha

        def second_derivatives(block: Block, _: Array, mu: Array) -> Array:
            y = block.y
            trigammas = special.polygamma(1, size) - special.polygamma(1, y + size)
            own = trigammas - mu / (size * (size + mu)) + (mu - y) / (size + mu) ** 2
            mixed = weighted_sums(block, (y - mu) / (size + mu) ** 2 * mu)
            return np.append(mixed, block.total(own))

        totals = steps.total(params, second_derivatives)
        mixed, direction = totals[:-1], point.problem.gram.solve(totals[:-1])
        information = totals[-1] - mixed @ direction
        is_interior = family.alpha > 2 * MIN_ALPHA and information > 0
        variance = 1 / information if is_interior else 0.0

        def scores(table: Table, rows: slice) -> Array:
            block = table.block(rows)
            y, mu = block.y, family.mean(linear_predictor(block, params))
            own = to_dense(block.x) * (size * (y - mu) / (size + mu))[:, None]
            through_alpha = variance * (own @ direction + _size_scores(y, mu, size))
            return (own + np.outer(through_alpha, mixed)) * np.reshape(block.own_weights, (-1, 1))

        return cls(direction * math.sqrt(variance), redesigned(steps.rows, len(params), scores))


def _size_scores(y: Array, mu: Array, size: float) -> Array:
    digammas = special.digamma(y + size) - special.digamma(size)
    return digammas - np.log1p(mu / size) + (mu - y) / (size + mu)


def _slope(steps: Steps, params: Array, variances: RowVariances | None) -> float:
    """The derivative of the log-likelihood in log(alpha), with the means held."""
    family, size = steps.family, 1 / steps.family.alpha

    def evaluate(block: Block, eta: Array, mu: Array) -> float:
        weights = family.working_residuals(block.y, eta, mu)[1]
        leverage = variances(block.x) * weights if variances else 0 * mu
        return block.total(leverage * mu / (size + mu) / 2 - size * _size_scores(block.y, mu, size))

    return steps.total(params, evaluate)


def _by_moments(steps: Steps, params: Array) -> float:
    """A first guess at log(alpha)."""

    def totals(block: Block, _: Array, mu: Array) -> Array:
        weights = 1 / (1 + mu) ** 2
        excess = (block.y - mu) ** 2 - block.y
        return np.array([block.total(excess * weights), block.total(mu**2 * weights)])

    excess, squares = steps.total(params, totals).tolist()
    return math.log(min(max(excess / squares, 1e-3), 1e2))


def _find_root(slope: Callable[[float], float], guess: float, low: float, high: float) -> float:
    """Go uphill in ever longer strides until the slope turns, and close in on where it does."""
    stride = math.copysign(FIRST_STRIDE, slope(guess))
    while (further := min(max(guess + stride, low), high)) != guess:
        if slope(further) * stride <= 0:
            return optimize.brentq(slope, guess, further, xtol=PRECISION)
        guess, stride = further, 3 * stride
    return guess
