"""Predicting rows with a level that has no column, from the average of those that have one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from savvyshrink.families.family import linear_predictor
from savvyshrink.inference.covariance import Covariance
from savvyshrink.linalg.matrices import Array, BlockMatrix, to_sparse
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.mixtures import (
    Mixture,
    Tie,
    cell_values,
    mixtures_for,
    mixtures_of,
    repeated,
    term_cells,
    unravel,
)
from savvyshrink.results.predictor import (
    Predictor,
    all_cells,
    by_margin,
    factors_of,
    in_columns,
    numbers_of,
)
from savvyshrink.results.record import Carried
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
    offsets: Array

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
    ties : list of Tie
        Each with the absorbed levels that count in an average.
    carried : Carried
    width : int
    """

    terms: Sequence[Term]
    weights: Mapping[str, Array]
    positions: Mapping[str, Any]
    ties: Sequence[Tie]
    carried: Carried
    width: int

    @classmethod
    def of(cls, predictor: Predictor) -> "Averaging":
        factors = [margin for margin in predictor.margins.values() if margin.levels is not None]
        weights = {factor.name: predictor.level_weights(factor) for factor in factors}
        positions = {factor.name: factor.positions for factor in factors}
        ties = [tie.among(weights[name] > 0) for name, tie in predictor.ties.items()]
        terms, carried = predictor.terms_with(weights), predictor.fit.carried or Carried({}, {})
        return cls(terms, weights, positions, ties, carried, predictor.dataset.width)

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
            new = {name: code for name, code in zip(factors, pattern, strict=True) if code}
            yield self._move(rows, new, {name: each[rows] for name, each in margins.items()})

    def _move(self, rows: Array, new: Mapping[str, int], values: Margins) -> Move:
        """For rows in which the `new` factors have the same kinds of unseen level.

        The rows were read as `start`, and are to be at `end`. The target's value there falls short
        of its value where they truly are, at `aimed`, by the offsets.
        """
        height, sizes = len(rows), {name: len(each) for name, each in self.weights.items()}
        known = {
            n: selector(v, sizes[n]) if n in sizes else v for n, v in values.items() if n not in new
        }
        given = mixtures_of(known)
        given += [self._tied(t, new[t.name]).regressed(known) for t in self.ties if t.name in new]
        end = given + [Mixture.of_one(name, self._stand_in(name, c)) for name, c in new.items()]
        start = mixtures_of(known | {name: selector([0], sizes[name]) for name in new})
        carried = {name: values[name] for name, code in new.items() if code == 1}
        aimed = [Mixture.of(n, selector(v, int(v.max()) + 1)) for n, v in carried.items()] + given
        aimed += [self._with_carried(name, code) for name, code in new.items()]

        loads, steps, offsets = [], [], np.zeros(height)
        for term in (t for t in self.terms if any(m.name in new for m in t.margins)):
            for sign, mixtures in (1, end), (-1, start):
                used, cells = _by_cell(term, mixtures, height)
                loads.append(sign * used)
                steps.append(in_columns(term, cells, self.width))
            if (aims := self.carried.cells.get(term.name)) is not None:
                for sign, mixtures in (1, aimed), (-1, end):
                    used, cells = _by_cell(term, mixtures, height, aims.shape)
                    offsets += sign * used @ (cells @ np.nan_to_num(aims).ravel(order="F"))
        return Move(rows, sparse.hstack(loads, "csr"), sparse.vstack(steps, "csr"), offsets)

    def _tied(self, tie: Tie, code: int) -> Tie:
        """A carried level is measured from those that the target had too."""
        if code < 0:
            return tie
        return tie.among(~np.isnan(self.carried.cells[tie.name][tie.points[tie.name].indices]))

    def _with_carried(self, factor: str, code: int) -> Mixture:
        """`_stand_in`, where the average counts each carried level as it does any other."""
        weights, count = self._stand_in(factor, code), len(self.carried.levels.get(factor, ()))
        weights = np.append(weights, np.full(count, weights.max() * (code == -1)))
        return Mixture.of_one(factor, weights / weights.sum())

    def _stand_in(self, factor: str, code: int) -> Array:
        """The weights of the average, or for an ordered category those of its two neighbours."""
        if abs(code) == 1:
            return self.weights[factor]
        known = np.flatnonzero(self.weights[factor])
        rank = np.interp(-2 - code, self.positions[factor][known], np.arange(len(known)))
        weights = np.zeros(len(self.weights[factor]))
        weights[known] = np.maximum(1 - np.abs(np.arange(len(known)) - rank), 0)
        return weights


@dataclass(frozen=True)
class Spreads:
    """The variance of an unseen level's own effect in each term, about its numbers' means.

    Attributes
    ----------
    variances : list of (Term, float, float)
        For a carried level, and for a new one.
    means : dict
    """

    variances: Sequence[tuple[Term, float, float]]
    means: Mapping[str, Array]

    @classmethod
    def of(cls, predictor: Predictor) -> "Spreads":
        fit, terms = predictor.fit, [t for t in predictor.dataset.terms if factors_of(t)]

        def variances(term: Term) -> tuple[float, float]:
            if (spread := predictor.prior_spread(term)) is None:
                return (_observed_variance(predictor, term, fit.params),) * 2
            # The prior's spread is about the target, whose own levels differ too.
            target = fit.recipe.target
            aimed = 0.0 if target is None else _observed_variance(predictor, term, target)
            return spread**2, spread**2 + aimed

        means = {m.name: predictor.average(m) for term in terms for m in numbers_of(term)}
        return cls([(term, *variances(term)) for term in terms], means)

    def of_rows(self, margins: Margins) -> Array | float:
        """What the unseen levels of each row add to its variance."""
        total: Any = 0.0
        for term, of_carried, of_new in self.variances:
            is_new = np.any([margins[m.name] < 0 for m in factors_of(term)], axis=0)
            is_carried = np.any([margins[m.name] >= m.size for m in factors_of(term)], axis=0)
            variances = np.where(is_new, of_new, is_carried * of_carried)
            for m in numbers_of(term):
                variances *= np.square(margins[m.name] - self.means[m.name]).sum(axis=1)
            total = total + variances
        return total


def moved(block: Block, params: Array, moves: Iterable[Move]) -> Array:
    """The linear predictor of a block's rows, after these moves."""
    eta = linear_predictor(block, params)
    for move in moves:
        eta[move.rows] += move.times(params) + move.offsets
    return eta


def _by_cell(
    term: Term, mixtures: Sequence[Mixture], height: int, shape: Sequence[int] = ()
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """`term_cells` as a product, through the combinations of averages that these rows have."""
    mixtures = mixtures_for(term, mixtures)
    loads = cell_values([repeated(each.loads, height) for each in mixtures], height)
    used, sizes = np.unique(loads.indices), [each.loads.shape[1] for each in mixtures]
    picks = map(selector, unravel(used, sizes), sizes)
    at = [replace(each, loads=pick) for each, pick in zip(mixtures, picks, strict=True)]
    return loads[:, used], term_cells(term, at, len(used), shape)


def _observed_variance(predictor: Predictor, term: Term, params: Array) -> float:
    """The variance of a term's cells, with other margins at their averages, less lower terms'."""
    values = all_cells(term.margins)
    terms = [t for t in predictor.dataset.terms if set(t.margins) >= set(term.margins)]
    rows = predictor.rows(predictor.terms_moved_by(values) if term.absorbed else terms, values)
    cells, inflation = by_margin(term, rows @ params), 1.0
    for factor in factors_of(term):
        axis = term.margins.index(factor)
        cells = cells.compress(predictor.level_weights(factor) > 0, axis)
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
