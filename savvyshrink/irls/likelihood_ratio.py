"""Likelihood-ratio tests of separated coefficients, and of the terms that hold them."""

import math
from collections.abc import Sequence

import numpy as np

from savvyshrink.irls.constraints import Held
from savvyshrink.irls.convergence import converge
from savvyshrink.irls.iteration import LikelihoodRatios
from savvyshrink.irls.levels import count_cells, factor_terms
from savvyshrink.irls.loop import Control
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Term

# Each exact test is a fit. A small factor is always given this few, and any term up to this many,
# if the design's cells over all of them are within the budget, or if there is no other way.
FEW_FITS, MAX_FITS, CELL_BUDGET = 5, 50, 5e6
# Over many thin levels the likelihood ratio is far from χ², and the score statistic is not.
MAX_RATIO_DF = 30
MARGIN = 1e-12
SCORING_STEPS = 4


def likelihood_ratios(
    steps: Steps, ml: Point, separated: Array, terms: Sequence[Term], scale: float
) -> LikelihoodRatios:
    """Test that each `separated` coefficient is zero, and each of the `terms` that has one."""
    steps, problem = steps.plain, ml.problem
    is_separated = np.zeros(problem.gram.size, dtype=bool)
    is_separated[separated] = True
    terms = [t for t in terms if is_separated[t.run].any()]
    wanted = np.zeros(len(is_separated), dtype=bool)
    for term in terms:
        wanted[term.run] = not term.absorbed
    wanted &= is_separated & problem.gram.identified

    statistics = np.full(len(wanted), np.nan)
    affordable = min(CELL_BUDGET / (problem.nobs * len(wanted)), MAX_FITS)
    for term in terms:
        most = affordable if len(term.columns) > MAX_RATIO_DF else max(affordable, FEW_FITS)
        if wanted.sum() > most and not term.absorbed and _has_plain_dummies(term, steps):
            statistics[term.run] = _pairwise(steps, ml, term)
    statistics[~wanted] = np.nan
    if len(remaining := np.flatnonzero(wanted & np.isnan(statistics))) <= MAX_FITS:
        for column in remaining:
            statistics[column] = _test(steps, ml, Held(np.array([column])))[0]

    tests = {}
    for term in (term for term in terms if not term.absorbed):
        columns = np.arange(term.columns.start, term.columns.stop)
        single = statistics[columns[0]], int(wanted[columns[0]])
        statistic, df = single if len(columns) == 1 else _test(steps, ml, Held(columns))
        tests[term.name] = float(statistic / scale), df
    return LikelihoodRatios(statistics[separated] / scale, tests)


def no_tests(separated: Array, terms: Sequence[Term]) -> LikelihoodRatios:
    """NaN for each test, where the rows may not follow the likelihood."""
    tests = {term.name: (math.nan, len(term.columns)) for term in terms if not term.absorbed}
    return LikelihoodRatios(np.full(len(separated), np.nan), tests)


def _test(steps: Steps, ml: Point, held: Held) -> tuple[float, int]:
    """The unscaled χ² and its degrees of freedom, from the fit with these coefficients at zero."""
    if not held.is_tractable(ml.problem.gram):
        return math.nan, len(held.columns)
    path = converge(steps, lambda point: held.solve(point.problem), Control())
    df = held.lost_rank(path.start.problem.gram)
    if not df or path.stop_reason != "tolerance":
        return math.nan, df
    return path.end.decrement if df > MAX_RATIO_DF else max(path.end.deviance - ml.deviance, 0), df


def _has_plain_dummies(term: Term, steps: Steps) -> bool:
    """Whether each column is one level less the reference, in a factor that no other term uses."""
    if term.levels is None or term not in factor_terms(steps):
        return False
    uses = sum(term.variables[0] in other.variables for other in steps.terms)
    return uses == 1 and term.is_one_hot and len(term.columns) == term.n_cells - 1


def _pairwise(steps: Steps, ml: Point, term: Term) -> Array:
    """Each level's ratio against the reference, with the other terms' coefficients held.

    Each level is collapsed to one row, which loses nothing in a Poisson model, so that one pass
    serves however many levels there are.
    """
    family, coding = steps.family, term.coding
    effects = coding @ ml.params[term.run]
    (cells,) = count_cells(steps, ml.params, [term])
    ordinary = effects[cells.occupied & ~cells.separated]
    typical = np.median(ordinary if len(ordinary) else effects[cells.occupied])
    (cells,) = count_cells(steps, ml.params - term.indicators @ (effects - typical), [term])

    levels = coding.tocsc().indices
    pairs = np.array([levels, np.full(len(levels), np.argmin(coding.sum(axis=1)))])
    weight, y = cells.weight[pairs].clip(MARGIN), cells.means(cells.observed, MARGIN)[pairs]
    expected = cells.means(cells.expected, MARGIN)[pairs]
    pooled = (family.link(np.average(means, axis=0, weights=weight)) for means in (y, expected))
    eta = family.link(expected) + np.subtract(*pooled)
    with np.errstate(all="ignore"):
        for _ in range(SCORING_STEPS):
            mu = family.mean(eta)
            slope = family.slope(eta, mu)
            information = weight * slope**2 / family.variance(mu)
            eta = eta + np.average((y - mu) / slope, axis=0, weights=information).clip(-1, 1)
        ratios = (weight * family.source.resid_dev(y, family.mean(eta)) ** 2).sum(axis=0)
    return np.where(cells.occupied[pairs].all(axis=0), ratios, np.nan)
