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
# All the way that a separated row has gone counts for this share of a usual row's evidence.
FAINT = 1e-6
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
    end : Point
        Where ML's iteration ends.
    """

    columns: Array
    blamed: Array
    directions: sparse.csr_array
    end: Point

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
    if not steps.family.unreachable:
        return None
    steps, step = steps.plain, point.problem.b - point.params
    heading = point.params + LOOK_AHEAD * step
    leaving = _Leaving(steps.family, point.params, [step], PERFECT * steps.response.rarity)
    before = leaving.count(steps)
    while before:
        rest = steps.posed(partial(_staying, leaving, heading))
        assert rest
        leaving = replace(leaving, moves=[*leaving.moves, heading - rest.params])
        if (left := leaving.count(steps)) == before:
            return _describe(steps, _faded(steps, point, leaving), rest.problem.gram)
        before = left
    return None


def is_leaving(steps: Steps, point: Point, proposal: Array) -> bool:
    """Whether a step still drives some rows toward a perfect fit."""
    return _Leaving(steps.family, point.params, [proposal - point.params]).count(steps) > 0


@dataclass(frozen=True)
class _Leaving:
    """Marks the rows at an extreme that every move takes well on toward it.

    The first move need not, if the mean is already within `perfect` of the response.
    """

    family: Family
    params: Array
    moves: list[Array]
    perfect: float = 0.0

    def __call__(self, block: Block) -> Array:
        family, eta = self.family, linear_predictor(block, self.params)
        with np.errstate(all="ignore"):
            mu = family.mean(eta)
            residuals = family.working_residuals(block.y, eta, mu)[0]
            gains = np.array([block.x @ move / residuals > LEAVING for move in self.moves])
        gains[0] |= np.abs(block.y - mu) < self.perfect
        return family.is_extreme(block.y) & gains.all(axis=0)

    def count(self, steps: Steps) -> int:
        return sum_blocks(steps.rows, lambda block: int(self(block).sum()))


def _staying(leaving: _Leaving, heading: Array, block: Block) -> tuple[Block, float]:
    return replace(block, y=block.x @ heading, weights=1.0 - leaving(block)), 0.0


def _faded(steps: Steps, point: Point, leaving: _Leaving) -> Point:
    """The point, with a faint weight on each separated row.

    Weights that have all but vanished would cost the other coefficients' errors their digits.
    """
    params, working = point.params, steps.working(point.params)
    faint = FAINT * steps.response.rarity ** (2 - steps.family.variance_power)

    def reweigh(block: Block) -> tuple[Block, Array]:
        (rows, deviance), is_gone = working(block), leaving(block)
        eta = block.x @ params
        weights = np.where(is_gone, faint * block.own_weights / (1 + eta**2), rows.own_weights)
        return replace(rows, y=np.where(is_gone, eta, rows.y), weights=weights), deviance

    return steps.posed(reweigh, params) or point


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
    return Separation(np.flatnonzero(separated), np.flatnonzero(blamed), directions, point)


def _error_vectors(gram: Factorisation, rest: Factorisation) -> sparse.csr_array:
    """A basis of the null space of `rest` that is orthonormal under Σ."""
    # A large factor's emptied levels are orthogonal already, and there may be very many.
    alone, null = gram.inverse.diagonal * (rest.diagonal == 0), rest.null_space
    is_listed = (alone == 0) & (gram.diagonal > 0)
    others = null[:, np.flatnonzero(is_listed @ abs(null))].toarray()
    seen = gram.project(others - scale_rows(alone, gram.dot(others)))
    others = seen[:, squared_norms(seen.T) > CLEAR**2 * squared_norms(others.T)]
    effects = gram.whiten(others)
    levels = sparse.diags_array(np.sqrt(alone), format="csc")[:, np.flatnonzero(alone)]
    return sparse.hstack(
        [levels, sparse.csc_array(others @ inverse_root(effects.T @ effects))], format="csr"
    )


def _spreads(steps: Steps) -> Array:
    """The norm of each column, about its mean if there is a constant."""
    plain = steps.posed(lambda block: (block, 0.0))
    assert plain
    problem, gram = plain.problem, plain.problem.gram
    totals = 0.0 if problem.constant is None else gram.column_sums(problem.constant)
    return np.sqrt(np.maximum(gram.diagonal - totals**2 / problem.weight, 0.0))
