"""Setting aside what an estimator is not to see: partialling out, scaling, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary, proxy

import numpy as np
from scipy import sparse

from savvyshrink.estimators.belief import Belief, low_rank, total, written_inner
from savvyshrink.estimators.shrinker import LinearMap, Shrinker, no_feedback
from savvyshrink.linalg.factorisation import Factorisation
from savvyshrink.linalg.gram import Gram, factorise, gram_of
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import Array
from savvyshrink.moments.problem import Problem, RowSum
from savvyshrink.terms import Term

# A direction that the free columns explain to within this share of its length is among them.
EXPLAINED = 1e-9
# Up to this many columns, a diagonal matrix may as well be written out.
MAX_WRITTEN = 1000


@dataclass(frozen=True)
class Reduction:
    """The coordinates in which an estimator works, and the nuisance that is fitted beside it.

    Attributes
    ----------
    gram : Gram
        Σ of `columns`, less what the nuisance explains, divided by `units`.
    columns : ndarray of int, (m,)
    units : ndarray, (m,)
    solve : LinearMap
        From coefficients v to the least-squares fit of ``Xv`` in these coordinates.
    refit : LinearMap
        From coefficients v to the nuisance's own fit of ``Xv``.
    inverse : callable
        Gives the nuisance's covariance over s², given the rest.
    """

    gram: Gram
    columns: Array
    units: Array
    solve: LinearMap
    refit: LinearMap
    inverse: Callable[[], DiagonalPlusLowRank]

    def in_units(self, units: Array) -> "Reduction":
        """The same, with the columns divided by these units."""
        ratios, solve = units / self.units, self.solve
        gram = self.gram.scaled(ratios)
        return replace(
            self, gram=gram, units=units, solve=lambda v: gram.project(solve(v) * ratios[:, None])
        )

    def pose(self, problem: Problem) -> Problem:
        """`problem` in these coordinates."""
        size = problem.gram.size
        return replace(
            problem,
            gram=self.gram,
            b=self.solve(problem.b[:, None])[:, 0],
            constant=None,
            terms=self._map_terms(problem.terms),
            sum_rows=problem.sum_rows and partial(self._sum_rows, problem.sum_rows, size),
            quartic=None,
        )

    def lift(self, inner: Shrinker, whole: Factorisation) -> Shrinker:
        """The shrinker of all the coefficients that applies `inner`, and refits the nuisance."""

        def smoother(v: Array) -> Array:
            shrunk = self._scatter(inner.smoother(self.solve(v)), len(v))
            return shrunk + self.refit(v - shrunk)

        def feedback(v: Array) -> Array:
            assert inner.feedback
            return self.expand(inner.feedback(self.solve(v)), len(v))

        def belief() -> Belief:
            assert inner.belief
            return self._lift_belief(inner.belief(), whole)

        is_constant = inner.feedback in (None, no_feedback)
        return replace(
            inner,
            smoother=smoother,
            feedback=inner.feedback if is_constant else feedback,
            belief=inner.belief and belief,
        )

    def expand(self, change: Array, size: int) -> Array:
        """The change in all the coefficients that follows from one in these coordinates."""
        scattered = self._scatter(change, size)
        return scattered - self.refit(scattered)

    def _scatter(self, reduced: Array, size: int, fill: float = 0.0) -> Array:
        full = np.full((size, reduced.shape[1]), fill)
        full[self.columns] = reduced / self.units[:, None]
        return full

    def _lift_belief(self, belief: Belief, whole: Factorisation) -> Belief:
        size, inverse, nuisance = whole.size, belief.inverse, self.inverse()
        outer = self.expand(np.asarray(inverse.outer), size)
        parts = [nuisance, DiagonalPlusLowRank(np.zeros(size), outer, inverse.inner)]
        if inverse.diagonal.any():
            parts.append(self._lift_diagonal(inverse.diagonal, nuisance, whole))
        shares = np.column_stack([belief.prior_variances / self.units, belief.edf * self.units])
        variances, edf = self._scatter(shares, size, np.nan).T
        # A column that the nuisance explains entirely has nothing for a prior to act on.
        variances[self.columns[(self.gram.diagonal == 0) & (whole.diagonal[self.columns] > 0)]] = (
            np.nan
        )
        return Belief(total(*parts), self.expand(belief.spread, size), variances, edf)

    def _lift_diagonal(
        self, diagonal: Array, nuisance: DiagonalPlusLowRank, whole: Factorisation
    ) -> DiagonalPlusLowRank:
        """``(I − NΣ) Δ (I − ΣN)``, where N is the nuisance's inverse."""
        if len(diagonal) <= MAX_WRITTEN or not isinstance(whole, Gram):
            return low_rank(self.expand(np.eye(len(diagonal)), whole.size), diagonal)
        delta = self._scatter((diagonal / self.units)[:, None], whole.size)
        pulled = whole.dot(nuisance.outer @ written_inner(nuisance))
        identity = np.eye(pulled.shape[1])
        inner = np.block([[0 * identity, -identity], [-identity, pulled.T @ (delta * pulled)]])
        outer = np.hstack([delta * pulled, nuisance.outer @ identity])
        return DiagonalPlusLowRank(delta[:, 0], outer, inner)

    def _sum_rows(self, sum_rows: RowSum, size: int, evaluate: Callable[..., object]) -> object:
        # Only this matrix travels to partitions, not the whole reduction.
        mapping = self.expand(np.eye(len(self.columns)), size)
        return sum_rows(lambda block: evaluate(replace(block, x=block.x @ mapping)))

    def _map_terms(self, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        edges = self.columns.searchsorted([(t.columns.start, t.columns.stop) for t in terms])
        spans = (range(*pair) for pair in edges.tolist())
        return tuple(replace(t, columns=span) for t, span in zip(terms, spans, strict=True) if span)


# Several methods standardize, and share that and its spectrum for as long as the problem lives.
_STANDARDIZED: WeakKeyDictionary[Factorisation, Reduction] = WeakKeyDictionary()


def partial_out(problem: Problem, is_free: Array, directions: Array, scale: bool) -> Reduction:
    """Set aside the free columns and directions, and if `scale`, give the rest unit variance."""
    if not scale or directions.size or is_free.nonzero()[0].tolist() != [problem.intercept]:
        return _partial_out(problem, is_free, directions, scale)
    if (shared := _STANDARDIZED.get(problem.gram)) is None:
        shared = _STANDARDIZED[problem.gram] = _partial_out(problem, is_free, directions, scale)
    return shared


def unit_scale(gram: Gram, weight: float) -> Array:
    """What to divide the columns by for a weighted mean square of 1."""
    return np.sqrt(np.where(gram.diagonal > 0, gram.diagonal / weight, 1.0))


def _partial_out(problem: Problem, is_free: Array, directions: Array, scale: bool) -> Reduction:
    free, columns, whole = is_free.nonzero()[0], (~is_free).nonzero()[0], problem.gram
    gram, follow = whole.partial_out(free)
    # The shared reduction must not keep its own key alive.
    held = proxy(whole)

    def refit_columns(v: Array) -> Array:
        fit = np.zeros(v.shape)
        fit[free] = v[free] - follow(v[columns])
        return fit

    def columns_inverse() -> DiagonalPlusLowRank:
        inverse = held.select(free).inverse
        placing = sparse.eye_array(len(is_free), format="csc")[:, free]
        return DiagonalPlusLowRank(
            placing @ inverse.diagonal, placing @ inverse.outer, inverse.inner
        )

    refit, inverse = refit_columns, columns_inverse
    if directions.size:
        lengths = np.linalg.norm(whole.whiten(directions), axis=0)
        noise = np.maximum(gram.noise @ np.abs(directions[columns]), EXPLAINED * lengths)
        fitted, explained, rest = factorise(
            gram.root @ directions[columns], noise + (noise == 0), gram.root
        )
        gram = gram_of(rest, gram.noise)
        basis = (directions - refit_columns(directions)) @ fitted.inverse_root

        def refit(v: Array) -> Array:
            return refit_columns(v) + basis @ (explained @ v[columns])

        def inverse() -> DiagonalPlusLowRank:
            return total(columns_inverse(), low_rank(basis))

    units = unit_scale(gram, problem.weight) if scale else np.ones(len(columns))
    gram = gram.scaled(units) if scale else gram

    def solve(v: Array) -> Array:
        return gram.project(v.take(columns, axis=0) * units[:, None])

    return Reduction(gram, columns, units, solve, refit, inverse)
