"""Separation: a direction along which the likelihood rises for ever."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from savvyshrink.families.family import Family, linear_predictor
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.factorisation import Factorisation
from savvyshrink.linalg.matrices import Array, row_products, scale_rows, squared_norms
from savvyshrink.linalg.null_space import CLEAR, inverse_root
from savvyshrink.moments.problem import Problem
from savvyshrink.rows.table import Block, sum_blocks

# Once the deviance has settled, a step closes all of a separated row's working residual or more,
# and almost none of any other's.
LEAVING = 0.5
# A row is fitted perfectly once its mean is this near its response, as a share of the overall one.
PERFECT = 1e-7
# Where the coefficients are heading is judged this many steps ahead.
LOOK_AHEAD = 10
# A term with more separated columns than this is named in their place.
MAX_NAMED = 8


@dataclass(frozen=True)
class Separation:
    """What the likelihood puts no bound on.

    Attributes
    ----------
    columns : ndarray of int
        The coefficients of which only the rows on their way to a perfect fit say anything.
    blamed : ndarray of int
        Those among them that do the separating.
    directions : sparse array, (k, p)
        ML's standard-error vectors along the endless directions, at a dispersion of 1.
    """

    columns: Array
    blamed: Array
    directions: sparse.csr_array

    def names(self, column_names: Sequence[str], problem: Problem) -> tuple[str, ...]:
        """What to blame, by name. With the intercept, all of a factor means its reference level."""
        blamed = np.zeros(problem.gram.size, dtype=bool)
        blamed[self.blamed] = True
        intercept = problem.intercept
        has_intercept = intercept is not None and blamed[intercept] and len(self.blamed) > 1
        if has_intercept:
            blamed[intercept] = False
        names = {}
        for term in problem.terms:
            own = blamed[term.run]
            is_reference = has_intercept and term.levels is not None and own.all()
            if is_reference or own.sum() > (0 if term.absorbed else MAX_NAMED):
                names[term.columns.start], own[:] = term.name, False
        names |= {column: column_names[column] for column in np.flatnonzero(blamed).tolist()}
        return tuple(names[column] for column in sorted(names))


def find_separation(steps: Steps, point: Point) -> Separation | None:
    """The separation that ML's iteration is following, if it can be proved.

    Some rows have reached a perfect fit, or Newton's step shows them leaving for one. Take the way
    that the coefficients are heading, less whatever moves any other row. If that improves each of
    them, it is by definition a separating direction. Any that it does not improve join the others.
    """
    family, mean, step = steps.family, steps.response.mean, point.problem.b - point.params
    if not family.unreachable:
        return None
    heading = point.params + LOOK_AHEAD * step
    perfect = PERFECT * min(mean, family.support.high - mean)

    def leaving(block: Block, tried: list[Array]) -> Array:
        (by_step, *by_tried), mu = _gains(family, block, point.params, [step, *tried])
        is_fitted = family.is_extreme(block.y) & (np.abs(block.y - mu) < perfect)
        return np.all([is_fitted | by_step, *by_tried], axis=0)

    def count(tried: list[Array]) -> int:
        return sum_blocks(steps.rows, lambda block: leaving(block, tried).sum())

    def staying(block: Block, tried: list[Array]) -> tuple[Block, float]:
        return replace(block, y=block.x @ heading, weights=1.0 - leaving(block, tried)), 0.0

    tried: list[Array] = []
    before = count(tried)
    while before:
        rest = steps.plain.posed(partial(staying, tried=tried))
        assert rest
        tried = [*tried, heading - rest.params]
        if (left := count(tried)) == before:
            return _describe(steps, point, rest.problem.gram)
        before = left
    return None


def is_leaving(steps: Steps, point: Point, proposal: Array) -> bool:
    """Whether a step still drives some rows toward a perfect fit."""
    family, params, moves = steps.family, point.params, [proposal - point.params]
    return bool(sum_blocks(steps.rows, lambda b: _gains(family, b, params, moves)[0].sum()))


def _gains(family: Family, block: Block, params: Array, moves: list[Array]) -> tuple[Array, Array]:
    """For each move, the extreme rows of whose working residual it closes much; and the means."""
    eta = linear_predictor(block, params)
    with np.errstate(all="ignore"):
        mu = family.mean(eta)
        shares = (block.x @ np.column_stack(moves)).T / family.working_residuals(block.y, eta, mu)[
            0
        ]
    return family.is_extreme(block.y) & (shares > LEAVING), mu


def _describe(steps: Steps, point: Point, rest: Factorisation) -> Separation:
    """What is left undetermined by the rows that stay, whose cross-products are `rest`."""
    gram = point.problem.gram
    directions = _error_vectors(gram, rest)
    is_endless = row_products(directions, directions) > gram.inverse_diagonal / 2
    separated = np.where(gram.identified, ~rest.identified, is_endless)
    # Collinear columns share a variance, so those are blamed only if they have no other rows.
    blamed = separated & (gram.identified | (rest.diagonal == 0))
    if not rest.rank:
        # Everything diverges together, so blame the columns that move η the most.
        reach = np.abs(point.params) * _spreads(steps)
        blamed = reach >= reach.max() / 2
    blamed = blamed if blamed.any() else separated
    return Separation(np.flatnonzero(separated), np.flatnonzero(blamed), directions)


def _error_vectors(gram: Factorisation, rest: Factorisation) -> sparse.csr_array:
    """A basis of the null space of `rest` that is orthonormal under Σ."""
    # A large factor's emptied levels are orthogonal already, and there may be very many.
    alone, null = gram.inverse.diagonal * (rest.diagonal == 0), rest.null_space
    is_listed = (alone == 0) & (gram.diagonal > 0)
    others = null[:, np.flatnonzero(is_listed @ abs(null))].toarray()
    seen = gram.project(others)
    others = seen[:, squared_norms(seen.T) > CLEAR**2 * squared_norms(others.T)]
    others -= scale_rows(alone, gram.dot(others))
    effects = gram.whiten(others)
    levels = sparse.diags_array(np.sqrt(alone), format="csc")[:, np.flatnonzero(alone)]
    return sparse.hstack(
        [levels, sparse.csc_array(others @ inverse_root(effects.T @ effects))], format="csr"
    )


def _spreads(steps: Steps) -> Array:
    """The norm of each column, about its mean if there is a constant."""
    plain = steps.plain.posed(lambda block: (block, 0.0))
    assert plain
    problem, gram = plain.problem, plain.problem.gram
    totals = 0.0 if problem.constant is None else gram.column_sums(problem.constant)
    return np.sqrt(np.maximum(gram.diagonal - totals**2 / problem.weight, 0.0))
