"""Predicting rows with a level that has no column, from the average of those that have one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from savvyshrink.families.family import linear_predictor
from savvyshrink.inference.covariance import Covariance
from savvyshrink.linalg.matrices import Array, BlockMatrix, to_sparse
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.predictor import (
    Predictor,
    by_margin,
    cell_values,
    factors_of,
    numbers_of,
    term_rows,
)
from savvyshrink.rows.table import Block
from savvyshrink.terms import Term

# The most entries of a dense product with the covariance that are held at a time.
MOST_CELLS = 2**22

# Each margin's values in a block: numbers, or a factor's codes as `Dataset.evaluate_new` has them.
Margins: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Move:
    """What takes some rows from the level that they were read as to the average: ``loads @ steps``.

    Each step has an entry for every level, so the product is never written out. The `offsets` are
    what carried levels add to the rows' linear predictor.
    """

    rows: Array
    loads: sparse.csr_array
    steps: sparse.csr_array
    offsets: Array | float

    def times(self, params: Array) -> Array:
        """The change in the rows' products with `params`."""
        return self.loads @ (self.steps @ params)

    def variances(self, x: BlockMatrix, covariance: Covariance) -> Array:
        """The variance of each moved row of the block `x`."""
        return _moved_variances(to_sparse(x)[self.rows], self.loads, self.steps, covariance)


@dataclass(frozen=True)
class Averaging:
    """Corrects blocks in which each unseen level was read as the first.

    Like `Spreads`, it holds nothing of the training rows, since Dask sends it to each worker.

    Attributes
    ----------
    terms : list of Term
        Those with a factor.
    weights : dict
        For each factor, its levels' weights in the average.
    positions : dict
        For each factor, its `Margin.positions`.
    width : int
    offsets : dict
        The `Predictor.offsets` of each term that has any, by its name.
    """

    terms: Sequence[Term]
    weights: Mapping[str, Array]
    positions: Mapping[str, Any]
    width: int
    offsets: Mapping[str, Array]

    @classmethod
    def of(cls, predictor: Predictor) -> "Averaging":
        factors = [margin for margin in predictor.margins.values() if margin.levels is not None]
        weights = {factor.name: predictor.level_weights(factor) for factor in factors}
        positions = {factor.name: factor.positions for factor in factors}
        terms = predictor.terms_with(weights)
        offsets = {t.name: predictor.offsets(t) for t in terms if t.name in predictor.carried.cells}
        return cls(terms, weights, positions, predictor.dataset.width, offsets)

    def moves(self, margins: Margins) -> Iterator[Move]:
        """One for each set of unseen levels that come together."""
        # 0 for a level with a column, 1 for a carried one, and for any other its negative code.
        kinds = {f: np.minimum(margins[f], margins[f] >= len(w)) for f, w in self.weights.items()}
        factors = [name for name, kind in kinds.items() if kind.any()]
        if not factors:
            return
        codes = np.column_stack([kinds[name] for name in factors])
        for pattern in np.unique(codes[codes.any(axis=1)], axis=0):
            rows = np.flatnonzero((codes == pattern).all(axis=1))
            new = {f: self._stand_in(f, c) for f, c in zip(factors, pattern, strict=True) if c}
            values = {name: each[rows] for name, each in margins.items()}
            terms = [t for t in self.terms if any(m.name in new for m in t.margins)]
            loads, steps = zip(*(self._term_move(t, new, values) for t in terms), strict=True)
            offsets = sum(self._offsets(t, values) for t in terms if t.name in self.offsets)
            yield Move(rows, sparse.hstack(loads, "csr"), sparse.vstack(steps, "csr"), offsets)

    def _offsets(self, term: Term, values: Margins) -> Array:
        """One term's, for rows that have the same unseen levels."""
        offsets, given = self.offsets[term.name], list[Any]()
        for axis, margin in reversed(list(enumerate(term.margins))):
            own, size = values[margin.name], offsets.shape[axis]
            if margin.levels is None or own[0] >= 0:
                given.insert(0, own if margin.levels is None else selector(own, size))
                continue
            weights = self._stand_in(margin.name, own[0])
            # The average of the known levels counts each carried one as it does any other.
            carried = np.full(size - margin.size, weights.max() * (own[0] == -1))
            offsets = np.average(offsets, axis, np.append(weights, carried))
        return cell_values(given, len(own)) @ np.ravel(offsets, order="F")

    def _stand_in(self, factor: str, code: int) -> Array:
        """The weights of the average, or for an ordered category those of its two neighbours."""
        if abs(code) == 1:
            return self.weights[factor]
        known = np.flatnonzero(self.weights[factor])
        rank = np.interp(-2 - code, self.positions[factor][known], np.arange(len(known)))
        weights = np.zeros(len(self.weights[factor]))
        weights[known] = np.maximum(1 - np.abs(np.arange(len(known)) - rank), 0)
        return weights

    def _term_move(self, term: Term, new: Mapping[str, Array], values: Margins) -> tuple[Any, Any]:
        """A step for each cell of the term's other margins that these rows have."""
        known = [margin for margin in term.margins if margin.name not in new]
        given = [
            values[m.name] if m.levels is None else selector(values[m.name], m.size) for m in known
        ]
        loads = cell_values(given, len(values[term.margins[0].name]))
        cells = np.unique(loads.indices)
        codes = np.unravel_index(cells, [m.size for m in known], order="F") if known else ()
        held = {m.name: selector(each, m.size) for m, each in zip(known, codes, strict=True)}
        average = {name: weights[None] for name, weights in new.items()}
        first = {name: selector([0], len(self.weights[name])) for name in new}
        end, start = (
            term_rows(term, held | at, (len(cells), self.width)) for at in (average, first)
        )
        return loads[:, cells], end - start


@dataclass(frozen=True)
class Spreads:
    """The variance of a new level's own effect in each term, about its numbers' means."""

    variances: Sequence[tuple[Term, float]]
    means: Mapping[str, Array]

    @classmethod
    def of(cls, predictor: Predictor, averaging: Averaging) -> "Spreads":
        def variance(term: Term) -> float:
            spread = predictor.prior_spread(term)
            if spread is None:
                return _observed_variance(term, predictor.fit.params, averaging.weights)
            return spread**2

        numbers = [margin for term in averaging.terms for margin in numbers_of(term)]
        means = {margin.name: predictor.average(margin) for margin in numbers}
        return cls([(term, variance(term)) for term in averaging.terms], means)

    def of_rows(self, margins: Margins) -> Array | float:
        """What the unseen levels of each row add to its variance."""
        total: Any = 0.0
        for term, variance in self.variances:
            codes = [(margins[factor.name], factor.size) for factor in factors_of(term)]
            share = np.any([(each < 0) | (each >= size) for each, size in codes], axis=0)
            for number in numbers_of(term):
                share = share * np.square(margins[number.name] - self.means[number.name]).sum(
                    axis=1
                )
            total = total + variance * share
        return total


def moved(block: Block, params: Array, moves: Iterable[Move]) -> Array:
    """The linear predictor of a block's rows, after these moves."""
    eta = linear_predictor(block, params)
    for move in moves:
        eta[move.rows] += move.times(params) + move.offsets
    return eta


def _observed_variance(term: Term, params: Array, weights: Mapping[str, Array]) -> float:
    """Without a prior, the variance of the estimates, less what lower terms account for."""
    cells, inflation = by_margin(term, term.coding @ params[term.columns]), 1.0
    for factor in factors_of(term):
        axis = term.margins.index(factor)
        cells = cells.compress(weights[factor.name] > 0, axis)
        cells = cells - cells.mean(axis, keepdims=True)
        inflation *= cells.shape[axis] / max(cells.shape[axis] - 1, 1)
    return inflation * float(np.mean(cells**2))


def _moved_variances(read: Any, loads: Any, steps: Any, covariance: Covariance) -> Array:
    used, height = np.unique(loads.indices), read.shape[0]
    loads, steps = loads[:, used], steps[used]
    if len(used) * max(height, steps.shape[1]) > MOST_CELLS and len(used) > 2 * loads.nnz / height:
        halves = slice(height // 2), slice(height // 2, None)
        return np.concatenate(
            [_moved_variances(read[h], loads[h], steps, covariance) for h in halves]
        )
    product = covariance.times(steps.toarray().T)
    cross = 2 * (read @ product) + loads @ (steps @ product)
    return covariance.variances(read) + (loads * cross).sum(axis=1)
