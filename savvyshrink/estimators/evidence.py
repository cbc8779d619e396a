"""Weighing the default estimator's priors by how well each explains the data."""

import math
from dataclasses import dataclass

import numpy as np

from savvyshrink.moments.matrices import Array
from savvyshrink.moments.problem import Problem

# The share of the signal that lies evenly along every direction of the design, whatever the
# features suggest, and the log of the odds given to each choice.
EVEN_SHARES = np.array([0.0, 0.05, 0.95])
LOG_ODDS = np.log([1.0, 8.0, 1.0])
# The even part alone never keeps more than 9/10 of a component. So a direction that the data
# say nothing about, as under separation, stays shrunk however strong the others are.
EVEN_LIMIT = 9.0
# The log of the signal-to-noise ratio is first tried at these values, then near the best of them.
COARSE_STEP = 2.0
COARSE_GRID = np.arange(-6.0, 61.0, COARSE_STEP)
# A prior whose log evidence is this far below the best has no weight.
NEGLIGIBLE = 30.0
# What stands in for n/m where an estimate comes without a number of rows.
NOMINAL_ROWS_PER_COLUMN = 100.0


@dataclass(frozen=True)
class Priors:
    """G priors for independent components z, each ``N(0, σ²(1 + slope · λ + even))``.

    Attributes
    ----------
    slope, even : ndarray, (G,)
    removed : ndarray, (G, m)
        ``B = 1/(1 + slope · λ + even)``, the share that the posterior mean takes from z.
    precision : ndarray, (G,)
        ``1/σ²``, or its posterior mean where the scale is not known.
    log_weights : ndarray, (G,)
        Their posterior probabilities, up to a constant.
    """

    slope: Array
    even: Array
    removed: Array
    precision: Array
    log_weights: Array

    @property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()


def rows_per_column(problem: Problem) -> float:
    """n/m, which turns the signal-to-noise ratio of one component into the odds of R²."""
    if math.isinf(problem.nobs):
        return NOMINAL_ROWS_PER_COLUMN
    return problem.nobs / problem.gram.rank


def weigh_priors(problem: Problem, values: Array, z: Array) -> Priors:
    """The priors worth averaging over, for components z with eigenvalues `values` of mean 1.

    They lie on a lattice that does not move with the data, which keeps the average smooth.
    """
    kinds = np.arange(len(EVEN_SHARES))
    coarse = _evaluate(
        problem, values, z, kinds.repeat(len(COARSE_GRID)), np.tile(COARSE_GRID, len(kinds))
    )
    # The posterior of the log ratio has a standard deviation of at least about √(2/m).
    step = min(0.5, math.sqrt(2 / len(z)))
    grids = [_refine(row, step) for row in coarse.log_weights.reshape(len(kinds), -1)]
    return _evaluate(problem, values, z, kinds.repeat([len(g) for g in grids]), np.hstack(grids))


def _refine(log_weights: Array, step: float) -> Array:
    """The multiples of `step` that cover the part of the coarse grid that has weight."""
    near = COARSE_GRID[log_weights > log_weights.max() - NEGLIGIBLE]
    low, high = max(near[0] - COARSE_STEP, COARSE_GRID[0]), near[-1] + COARSE_STEP
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def _evaluate(problem: Problem, values: Array, z: Array, kind: Array, log_ratio: Array) -> Priors:
    """The priors with these choices of even share and these log signal-to-noise ratios."""
    ratio, share = np.exp(log_ratio), EVEN_SHARES[kind]
    slope, even = (1 - share) * ratio, np.minimum(share * ratio, EVEN_LIMIT)
    removed = 1 / (slope[:, None] * values + (1 + even)[:, None])
    unexplained = removed @ z**2
    if problem.scale_is_known:
        precision = np.full(len(ratio), 1 / problem.scale)
        misfit = unexplained * precision
    else:
        # σ² is integrated out under the prior 1/σ².
        df = problem.df_resid + len(z)
        precision = df / (problem.rss + unexplained)
        misfit = -df * np.log(precision)
    log_evidence = (np.log(removed).sum(axis=1) - misfit) / 2
    log_prior = LOG_ODDS[kind] + _log_density(problem, ratio)
    return Priors(slope, even, removed, precision, log_prior + log_evidence)


def _log_density(problem: Problem, ratio: Array) -> Array:
    """The prior density of the log ratio, when R² is Beta(½, c).

    A larger c doubts a high R², which offsets having chosen the features' sizes by looking at
    the response. It is held below ν/2, so that small residuals always overrule it.
    """
    doubt = max(0.5, min(problem.gram.rank, problem.df_resid, 12) / 3)
    odds = ratio / rows_per_column(problem)
    return 0.5 * np.log(odds) - (0.5 + doubt) * np.log1p(odds)
