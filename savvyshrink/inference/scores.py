"""The passes that take a sandwich's meat from the rows' scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from savvyshrink.inference.meat import Meat
from savvyshrink.linalg.gram import Gram, gram_of
from savvyshrink.linalg.group_sums import SparseTally, members
from savvyshrink.linalg.low_rank import DiagonalPlusLowRank
from savvyshrink.linalg.matrices import (
    Array,
    Operand,
    Split,
    as_array,
    compress,
    premultiply,
    scale_rows,
    squared_norms,
    to_sparse,
)
from savvyshrink.moments.dense import rounding_noise
from savvyshrink.moments.problem import Problem
from savvyshrink.moments.summary import take_moments
from savvyshrink.rows.table import Block, Rows, Table, sum_blocks

# A row with leverage this close to 1 is fitted exactly, and its residual says nothing.
FULL_LEVERAGE = 1e-10
# Whitening the rows first is the more accurate, but it writes out every dummy.
MAX_DENSE_HAC = 150
SQUARED_ROWS = 2**12


@dataclass(frozen=True)
class GroupSums:
    """The distinct ids, (m, ways), and the sum of the scores of each, (m, k)."""

    ids: Array
    totals: Operand

    def merge(self, other: "GroupSums") -> "GroupSums":
        ids, codes = _distinct(np.vstack([self.ids, other.ids]))
        mine, theirs = (
            members(each, len(ids)).tocsr() for each in np.split(codes, [len(self.ids)])
        )
        return GroupSums(ids, mine @ self.totals + theirs @ other.totals)


@dataclass(frozen=True)
class Scores:
    """A problem and its rows. A row's score is ``w e x``, with e the unshrunk fit's residual.

    Attributes
    ----------
    working : callable
        Gives a block the response and weights of the problem.
    bread : DiagonalPlusLowRank, optional
        The sandwich's, if it is not Σ⁻¹.
    """

    problem: Problem
    rows: Rows
    working: Callable[[Block], Block] = lambda block: block
    bread: DiagonalPlusLowRank | None = None

    def heteroskedastic(self, leverage_power: int) -> Meat:
        """White's meat, with each squared residual over ``(1 − h)`` to this power."""
        score, working = self._score(), self.working
        if self.problem.is_iterated:
            return self._partialled(leverage_power)
        inverse = self.problem.gram.inverse if leverage_power else None

        def squared_score(block: Block) -> Array:
            block = working(block)
            if inverse is None:
                return score(block) ** 2
            room = 1 - inverse.quadratic_forms(block.x) * block.own_weights
            room = np.where(room > FULL_LEVERAGE, room, np.inf)
            return score(block) ** 2 / room**leverage_power

        return self._products(squared_score)

    def _partialled(self, leverage_power: int) -> Meat:
        """The same for the columns that are left once the iterated effects are partialled out."""
        if leverage_power:
            raise ValueError(
                "HC2 and HC3 need each row's leverage, which is not found with several very large "
                "absorbed factors. Use cov_type='HC1'."
            )
        gram, score, working = self.problem.gram, self._score(), self.working
        outer = (self.bread or gram.inverse).outer

        def multiply(block: Block) -> Array:
            block = working(block)
            repeats = 1.0 if block.counts is None else np.sqrt(block.counts)
            scores = scale_rows(score(block) * repeats, block.x @ outer)
            return scores.T @ scores

        # The scores are in the coordinates of `outer`, which this undoes.
        root = np.zeros(outer.T.shape)
        root[:, gram.others] = gram.schur.root
        return Meat(root, sum_blocks(self.rows, multiply, width=len(root)))

    def by_group(self) -> list[GroupSums]:
        """The sums for each way of grouping, and after two ways for their intersection."""
        score, working = self._score(), self.working
        is_dense = isinstance(self.problem.gram, Gram)

        def summarise(table: Table) -> list[GroupSums]:
            assert table.groups is not None
            ways = [table.groups[:, [way]] for way in range(table.groups.shape[1])]
            ways += [table.groups] if len(ways) == 2 else []
            return [_sum_by_group(table, ids, working, score, is_dense) for ids in ways]

        return self.rows.reduce(summarise, lambda a, b: list(map(GroupSums.merge, a, b)))

    def autocorrelated(self, weights: Array) -> Meat:
        """Newey and West's meat, with ``weights[l]`` on lag l."""
        # Imported here because nothing else needs it, and it is slow to load.
        from scipy import signal

        table, score, gram = self.rows, self._score(), self.problem.gram
        if not isinstance(table, Table) or table.counts is not None:
            raise ValueError(
                "cov_type='HAC' needs one row per period, in order and in memory, which "
                "partitions and freq_weights do not give. Use cov_type='hac-groupsum'."
            )
        is_large = gram.rank > MAX_DENSE_HAC or not isinstance(gram, Gram)
        if is_large and isinstance(table.x.block(slice(1)), Split):
            blocks = (self.working(table.block(rows)) for rows in table.slices())
            scores = [scale_rows(score(block), to_sparse(block.x)) for block in blocks]
            return _squared(
                sparse.vstack(scores, format="csr"), partial(lag_kernel, weights, len(table.y))
            )
        one_sided, root = np.append(weights[0] / 2, weights[1:]), gram.inverse_root

        def multiply(rows: slice) -> Array:
            lead = min(rows.start, len(weights) - 1)
            block = self.working(table.block(slice(rows.start - lead, rows.stop)))
            scores = block.x @ root * score(block)[:, None]
            lagged = signal.oaconvolve(scores, one_sided[:, None], axes=0)
            return scores[lead:].T @ lagged[lead : len(scores)]

        half = table.fold(multiply, width=len(root))
        return Meat(gram.root, half + half.T)

    def observed_information(self, curvature: Callable[[Block], Array]) -> tuple[Meat, Meat]:
        """Its positive and negative parts, given each row's observed over its expected."""
        working = self.working

        def part(sign: int) -> Meat:
            return self._products(
                lambda block: np.maximum(sign * curvature(block) * working(block).weights, 0)
            ).scaled(sign)

        return part(1), part(-1)

    def _score(self) -> Callable[[Block], Array]:
        """The function that gives each working row's weight times its residual."""
        b = self.problem.b
        return lambda block: (block.y - block.x @ b) * block.own_weights

    def _products(self, weigh: Callable[[Block], Array]) -> Meat:
        """``X' diag(weights) X``, by the same careful route as Σ itself."""

        def reweigh(block: Block) -> tuple[Block, float]:
            return replace(block, y=0 * block.y, weights=weigh(block)), 0.0

        return Meat(take_moments(self.rows, reweigh, factor=self.problem.factor).design_root)


def invert(parts: Sequence[Meat], like: DiagonalPlusLowRank) -> DiagonalPlusLowRank:
    """The inverse of ``X'WX`` for weights of either sign, given one for other weights."""
    outer, levels, diagonal = as_array(like.outer), like.diagonal > 0, np.zeros(len(like.diagonal))
    if levels.any():
        # As in Σ itself, the levels have a diagonal block, which is partialled out of the rest.
        diagonal[levels] = 1 / sum(each.forms()[levels] for each in parts)
        outer = outer - scale_rows(diagonal, sum(each @ outer for each in parts))
    inner = np.linalg.pinv(sum(each.between(outer) for each in parts), hermitian=True)
    return DiagonalPlusLowRank(diagonal, outer, inner)


def lag_kernel(weights: Array, periods: int, rows: range) -> sparse.csr_array:
    """Rows of the band matrix that has ``weights[l]`` at a distance l from its diagonal."""
    lags = np.arange(max(1 - len(weights), 1 - rows.stop), min(len(weights), periods - rows.start))
    bands, offsets = weights[np.abs(lags)].astype(float).tolist(), lags + rows.start
    return sparse.diags_array(bands, offsets=offsets, shape=(len(rows), periods), format="csr")


def condense(parts: list[Meat], problem: Problem) -> tuple[Meat, ...]:
    """The same sum, in a form whose size does not grow with the rows."""
    gram = problem.gram

    def shortened(part: Meat) -> Meat:
        count = part.scores.shape[0]
        if count <= 2 * gram.size or not sparse.issparse(part.scores):
            return part
        kernel: Any = part.kernel
        if np.ndim(kernel):
            return _squared(part.scores, lambda rows: kernel[rows.start : rows.stop])
        return _squared(part.scores, partial(lag_kernel, np.array([kernel]), count))

    def whitened(part: Meat) -> Any:
        return part.kernel if part.scores is gram.root else part.between(gram.inverse_root)

    if isinstance(gram, Gram):
        return (Meat(gram.root, sum(map(whitened, parts))),)
    return tuple(map(shortened, parts))


def _squared(scores: sparse.csr_array, kernel_rows: Callable[[range], Any]) -> Meat:
    """Multiply out sparse scores, whose full columns are first made orthogonal to keep digits."""
    (count, k), height = scores.shape, max(SQUARED_ROWS, scores.shape[1] // 2)
    runs = [range(start, min(start + height, count)) for start in range(0, count, height)]
    is_full = np.bincount(scores.indices, minlength=k) > count / 2
    thin, full = (sparse.eye_array(k, format="csr")[mask] for mask in (~is_full, is_full))
    roots = [compress((scores[at.start : at.stop] @ full.T).toarray()) for at in runs]
    stacked = np.vstack(roots)
    noise = rounding_noise(np.sqrt(squared_norms(stacked.T)), np.zeros(len(stacked.T)))
    gram = gram_of(stacked, noise)
    whitener = gram.back_substitute(np.eye(gram.rank))
    into = sparse.hstack([thin.T, full.T @ sparse.csr_array(whitener)], format="csr")
    kernel = sum(
        (scores[at.start : at.stop] @ into).T @ (kernel_rows(at) @ scores @ into) for at in runs
    )
    root = sparse.vstack([thin, sparse.csr_array(gram.root) @ full], format="csr")
    return Meat(root, sparse.csr_array(kernel))


def _distinct(ids: Array) -> tuple[Array, Array]:
    """The distinct rows of `ids`, and each row's place among them."""
    codes, values = pd.factorize(ids[:, 0])
    if ids.shape[1] == 1:
        return values[:, None], codes
    codes, values = pd.factorize(codes * len(ids) + pd.factorize(ids[:, 1])[0])
    distinct = np.empty((len(values), 2), dtype=ids.dtype)
    distinct[codes] = ids
    return distinct, codes


def _sum_by_group(
    table: Table,
    ids: Array,
    working: Callable[[Block], Block],
    score: Callable[[Block], Array],
    is_dense: bool,
) -> GroupSums:
    distinct, codes = _distinct(ids)
    count, k = len(distinct), table.x.shape[1]

    def read(rows: slice) -> tuple[Block, Array]:
        block = working(table.block(rows))
        return block, score(block) if block.counts is None else score(block) * block.counts

    def sparse_totals(rows: slice) -> SparseTally:
        block, scores = read(rows)
        assert isinstance(block.x, Split)
        return SparseTally.of(codes[rows], count, scores, block.x)

    if not is_dense:
        tally = table.fold(sparse_totals, summary=SparseTally.cells(max(count, k)))
        return GroupSums(distinct, tally.total)
    totals = np.zeros((count, k))
    for rows in table.slices():
        block, scores = read(rows)
        local, present = pd.factorize(codes[rows])
        totals[present] += premultiply(members(local, len(present), scores), block.x)
    return GroupSums(distinct, totals)
