"""Σ = X'X where one factor has many levels, held without any square matrix over them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from savvyshrink.linalg.gram import Gram, gram_of
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import Array, Operand, compress, scale_rows
from savvyshrink.linalg.null_space import off_span, untouched

# Terms that add up to less than this share of their sizes have cancelled.
CANCELLED = 1e-10
# The inverse's low-rank part is written out if it has no more cells than this.
MAX_WRITTEN_CELLS = 2**23
# Pivots that keep less of their column than this would lose digits in an explicit inverse.
WEAK_PIVOT = 1e-3


@dataclass(frozen=True, eq=False)
class BlockedGram:
    """The `Factorisation` of ``Σ = [[D, B], [B', A]]``, where D is diagonal.

    Its root is ``[[√D, √D M], [0, R]]``, with ``M = D⁻¹B`` and ``R'R = A − B'D⁻¹B``.

    Attributes
    ----------
    levels, others : ndarray of int, (L,) and (p,)
        The factor's dummy columns, and the rest in their order.
    totals : ndarray, (L,)
        D, the weight of each level. It is zero for an empty level, which has no row in the root.
    means : ndarray or sparse array, (L, p)
        M, the mean of each other column in each level.
    schur : Gram
        The Schur complement ``R'R``.
    """

    levels: Array
    totals: Array
    others: Array
    means: Operand
    schur: Gram

    @property
    def size(self) -> int:
        return len(self.levels) + len(self.others)

    @cached_property
    def rank(self) -> int:
        return int(np.count_nonzero(self.totals)) + self.schur.rank

    @property
    def full_rank(self) -> bool:
        return self.rank == self.size

    @cached_property
    def null_space(self) -> sparse.csr_array:
        if self.full_rank:
            return sparse.csr_array((self.size, 0))
        aliases, empty = self.schur.null_space, np.flatnonzero(self.totals == 0)
        used = np.flatnonzero(np.diff(aliases.indptr))
        means = sparse.csr_array(self.means[:, used])
        offsets = means @ aliases[used]
        offsets = offsets * (abs(offsets) > CANCELLED * (abs(means) @ abs(aliases[used])))
        alone = sparse.eye_array(len(self.levels), format="csc")[:, empty]
        return self._stack([[-offsets, alone], [aliases, None]])

    @cached_property
    def identified(self) -> Array:
        return np.ones(self.size, dtype=bool) if self.full_rank else untouched(self.null_space)

    @cached_property
    def diagonal(self) -> Array:
        means = self.means
        if isinstance(means, np.ndarray):
            between = np.einsum("ij,ij,i->j", means, means, self.totals)
        else:
            between = (means * means).T @ self.totals
        return self._join(self.totals, self.schur.diagonal + between)

    @cached_property
    def root(self) -> sparse.csr_array:
        return blocked_root(self.levels, self.totals, self.others, self.means, self.schur.root)

    def level_root(self, chosen: Array) -> sparse.csr_array:
        """The root's rows for the levels in this mask."""
        totals, no_rows = self.totals * chosen, self.schur.root[:0]
        return blocked_root(self.levels, totals, self.others, self.means, no_rows)

    @cached_property
    def inverse(self) -> DiagonalPlusLowRank:
        """``D⁻¹ + T (R'R)⁻¹ T'``, where ``T = [−M; I]``."""
        schur, diagonal = self.schur, self._join(self._reciprocals, np.zeros(len(self.others)))
        root = schur.back_substitute(np.eye(schur.rank))
        if not sparse.issparse(self.means) or self.size * schur.rank <= MAX_WRITTEN_CELLS:
            return DiagonalPlusLowRank(diagonal, self._lift(root), 1.0)
        pivots = schur.order[: schur.rank]
        is_weak = schur.triangle.diagonal() ** 2 < WEAK_PIVOT**2 * schur.diagonal[pivots]
        lift = self._stack([[-self.means], [sparse.eye_array(schur.size)]])
        outer = sparse.hstack([lift, sparse.csr_array(self._lift(root[:, is_weak]))], format="csr")
        strong = root[:, ~is_weak]
        inner = linalg.block_diag(strong @ strong.T, np.eye(is_weak.sum()))
        return DiagonalPlusLowRank(diagonal, outer, inner)

    @cached_property
    def inverse_diagonal(self) -> Array:
        return self.inverse.main_diagonal()

    def dot(self, v: Array) -> Array:
        sums = self._weigh(self.level_fits(v))
        return self._join(sums, self.means.T @ sums + self.schur.dot(v[self.others]))

    def column_sums(self, constant: Array) -> Array:
        # Unlike `dot`, this needs no crossings, which a saved fit does not have.
        within = self.schur.dot(constant[self.others])
        return self._join(self.totals, self.means.T @ self.totals + within)

    def solve(self, v: Array) -> Array:
        v = self.project(v)
        within = self.schur.forward_substitute(v[self.others] - self.means.T @ v[self._run])
        between = scale_rows(np.sqrt(self._reciprocals), v[self._run])[self._filled]
        return self.least_squares(np.concatenate([between, within]))

    def whiten(self, v: Array) -> Array:
        between = scale_rows(np.sqrt(self.totals), self.level_fits(v))[self._filled]
        return np.concatenate([between, self.schur.whiten(v[self.others])])

    def squared_norm(self, v: Array) -> float:
        fits = self.level_fits(v)
        return abs(float(fits @ self._weigh(fits))) + self.schur.squared_norm(v[self.others])

    def least_squares(self, effects: Array) -> Array:
        between, within = np.split(effects, [self.rank - self.schur.rank])
        fits = np.zeros((len(self.levels), *effects.shape[1:]))
        fits[self._filled] = between
        fits = scale_rows(np.sqrt(self._reciprocals), fits)
        return self.project(self.with_level_fits(fits, self.schur.back_substitute(within)))

    def level_fits(self, v: Array) -> Array:
        """The mean of ``X v`` in each level."""
        return v[self._run] + self.means @ v[self.others]

    def with_level_fits(self, fits: Array | float, slopes: Array) -> Array:
        """The coefficients that are `slopes` in the other columns, and give these level means."""
        return self._join(fits - self.means @ slopes, slopes)

    def project(self, v: Array) -> Array:
        return v if self.full_rank else self._off_null_space(v)

    def select(self, columns: Array) -> "Gram | BlockedGram":
        is_in = np.isin(np.arange(self.size), columns)
        if not is_in[self.levels].all():
            picks = sparse.eye_array(self.size, format="csc")[:, columns].toarray()
            root = compress(self.whiten(picks))
            return gram_of(root, self._noise[columns])
        inside, places = np.flatnonzero(is_in[self.others]), np.cumsum(is_in) - 1
        levels, others = places[self.levels], places[self.others[inside]]
        means = self.means[:, inside]
        return BlockedGram(levels, self.totals, others, means, self.schur.select(inside))

    def partial_out(self, columns: Array) -> tuple[Gram, Callable[[Array], Array]]:
        """Only if `columns` hold all the levels is nothing square over them formed."""
        is_out = np.zeros(self.size, dtype=bool)
        is_out[columns] = True
        if not is_out[self.levels].all():
            return self._written_out().partial_out(columns)
        inside = is_out[self.others]
        reduced, refit_others = self.schur.partial_out(np.flatnonzero(inside))

        def refit(change: Array) -> Array:
            slopes = np.empty((len(inside), *change.shape[1:]))
            slopes[~inside], slopes[inside] = change, refit_others(change)
            return self._lift(slopes)[columns]

        return reduced, refit

    def _written_out(self) -> Gram:
        basic, aliased = np.split(self.others[self.schur.order], [self.schur.rank])
        filled, empty = self.levels[self._filled], self.levels[self.totals == 0]
        order = np.concatenate([filled, basic, aliased, empty])
        return Gram(self.root.toarray(), order, self._noise)

    @property
    def _noise(self) -> Array:
        return self._join(CANCELLED * np.sqrt(self.totals) + (self.totals == 0), self.schur.noise)

    @cached_property
    def _run(self) -> Array | slice:
        """`levels`, as a slice if they are one, which is much quicker to index by."""
        levels = self.levels
        return slice(levels[0], levels[-1] + 1) if (np.diff(levels) == 1).all() else levels

    @cached_property
    def _filled(self) -> Array | slice:
        return slice(None) if self.totals.all() else np.flatnonzero(self.totals)

    @cached_property
    def _reciprocals(self) -> Array:
        return np.divide(1.0, self.totals, out=np.zeros(len(self.totals)), where=self.totals > 0)

    @cached_property
    def _positions(self) -> Array:
        """Where each column stands when the levels come first."""
        return self._join(*np.split(np.arange(self.size), [len(self.levels)]))

    @cached_property
    def _off_null_space(self) -> Callable[[Array], Array]:
        return off_span(self.null_space)

    def _weigh(self, fits: Array) -> Array:
        return scale_rows(self.totals, fits)

    def _lift(self, slopes: Array) -> Array:
        return self.with_level_fits(0.0, slopes)

    def _join(self, of_levels: Array, of_others: Array) -> Array:
        whole = np.empty((self.size, *of_levels.shape[1:]), dtype=of_levels.dtype)
        whole[self._run], whole[self.others] = of_levels, of_others
        return whole

    def _stack(self, blocks: list[list[Operand | None]]) -> sparse.csr_array:
        return sparse.block_array(blocks, format="csr")[self._positions]


@dataclass(frozen=True, eq=False)
class CrossedGram(BlockedGram):
    """The same where the levels are those of several factors, and M is the regression on them all.

    `dot`, `squared_norm`, least squares and whatever concerns only the other columns are exact.
    The rest takes the levels' cross-products, `crossings`, to be diagonal.
    """

    crossings: sparse.csr_array

    def _weigh(self, fits: Array) -> Array:
        return self.crossings @ fits


def blocked_root(
    levels: Array, totals: Array, others: Array, means: Operand, below: Array
) -> sparse.csr_array:
    """``[[√D, √D M], [0, below]]``, without the empty levels, and with its columns in order."""
    roots = sparse.diags_array(np.sqrt(totals), format="csr")[np.flatnonzero(totals)]
    top = sparse.hstack([roots, roots @ sparse.csr_array(means)], format="csr")
    bottom = sparse.hstack([sparse.csr_array((len(below), len(levels))), sparse.csr_array(below)])
    root = sparse.vstack([top, bottom], format="csr")
    columns = np.concatenate([levels, others]).astype(root.indices.dtype)
    return sparse.csr_array((root.data, columns[root.indices], root.indptr), root.shape)
