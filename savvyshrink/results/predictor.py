"""A fit's linear predictor, as a function of the margins that its terms multiply together."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from savvyshrink.data import Dataset
from savvyshrink.data.levels import encode_known
from savvyshrink.linalg.matrices import Array
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.mixtures import (
    Mixture,
    Tie,
    cell_values,
    height_of,
    mixtures_of,
    repeated,
    term_cells,
)
from savvyshrink.results.record import Carried, Fit
from savvyshrink.results.totals import TOTALS
from savvyshrink.terms import Margin, Term

# A reference level's total is a difference, which leaves this share of the whole as rounding.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Substitution:
    """Gives some margins one of `count` choices of values, in any row of the design at once.

    It does so by changing the coefficients, to ``spared * β + loads @ steps[i::count] @ β`` for
    choice i. An average has an entry for every level, so that product is never written out.

    Attributes
    ----------
    spared : ndarray of bool, (k,)
        The columns of the terms that hold none of those margins.
    loads : sparse array, (k, cells)
        The cells of the margins that they are multiplied by, in terms of the columns.
    steps : sparse array, (cells · count, k)
        The rows of the design in each such cell, for each choice.
    is_whole : bool
        Whether the columns span all those cells. If not, no coefficients can give the new rows.
    """

    spared: Array
    loads: sparse.csr_array
    steps: sparse.csr_array
    count: int
    is_whole: bool

    def params(self, params: Array) -> Array:
        """The changed coefficients, in a column for each choice."""
        by_cell = (self.steps @ params).reshape(-1, self.count)
        changed = (self.spared * params)[:, None] + self.loads @ by_cell
        return np.where(self.is_whole, changed, np.nan)

    def rows(self, rows: Any, choices: Array | int = 0) -> sparse.csr_array:
        """The transpose: what each of these rows becomes under its own choice."""
        rows, height = sparse.csr_array(rows), rows.shape[0]
        chosen = selector(np.broadcast_to(choices, height), self.count)
        moved = cell_values([chosen, rows @ self.loads], height) @ self.steps
        return rows @ sparse.diags_array(self.spared * 1.0) + moved


@dataclass(frozen=True)
class Predictor:
    """Builds sparse rows of the design for chosen values of some margins.

    Any other margin is held at its average: equal weights over a factor's levels, or a number's
    training mean. So nothing here depends on how a factor is coded. Beside an absorbed factor's
    effects, the margins of its `Tie` are instead averaged over the levels that agree with the row.

    A level that is `Carried` over from a target has no column. Its row is the average of the
    factor's own levels, and its `offsets` keep it as far from that as it was in the target.
    """

    dataset: Dataset
    fit: Fit

    @property
    def margins(self) -> dict[str, Margin]:
        return self.dataset.margins

    @cached_property
    def ties(self) -> dict[str, Tie]:
        return {name: Tie.of(m, self.dataset) for name, m in self.margins.items() if m.fixes}

    def ties_of(self, names: Iterable[str]) -> list[Tie]:
        """Those in which any of these margins is a factor."""
        wanted = set(names)
        return [tie for tie in self.ties.values() if tie.factors & wanted]

    def terms_with(self, names: Iterable[str]) -> list[Term]:
        """The terms that hold any of these margins."""
        wanted = set(names)
        return [t for t in self.dataset.terms if any(m.name in wanted for m in t.margins)]

    def terms_moved_by(self, names: Collection[str]) -> list[Term]:
        """Those, and the terms that hold a margin that is tied to one of them."""
        return self.terms_with([*names, *(n for tie in self.ties_of(names) for n in tie.points)])

    def rows(self, terms: Sequence[Term], values: Mapping[str, Any]) -> sparse.csr_array:
        """These terms' part of the design, given one row or n rows of values for some margins."""
        values = {name: self._without_carried(self.margins[name], v) for name, v in values.items()}
        tied = {t.name: self.ties[t.name].agreeing(values) for t in terms if t.name in self.ties}
        given = mixtures_of({name: v for name, v in values.items() if name not in tied})
        return self._rows(terms, [*given, *tied.values()], height_of(values))

    def substitute(self, values: Mapping[str, Any], ties: Iterable[Tie] = ()) -> Substitution:
        """`rows` for all the other margins' values at once, given one row or n rows for some.

        The margins of `ties` move with them.
        """
        count, width = height_of(values), self.dataset.width
        values = {name: repeated(each, count) for name, each in values.items()}
        mixtures = [*(tie.agreeing(values) for tie in ties), *mixtures_of(values)]
        moved = {name for each in mixtures for name in each.points}
        spared, by_others = np.ones(width, dtype=bool), defaultdict(list)
        for term in self.terms_with(moved):
            spared[term.run] = False
            by_others[frozenset(_names(term.margins) - moved)].append(term)
        loads, steps = [sparse.csr_array((width, 0))], [sparse.csr_array((0, width))]
        is_whole = True
        for terms in by_others.values():
            others = [margin for margin in terms[0].margins if margin.name not in moved]
            if (marks := self.indicators(others)) is None:
                is_whole = False
                continue
            cells, choices = np.indices((marks.shape[1], count)).reshape(2, -1)
            at = mixtures_of({name: each[cells] for name, each in all_cells(others).items()})
            at += [each.taking(choices) for each in mixtures]
            loads.append(marks)
            steps.append(self._rows(terms, at, len(cells)))
        stacked = sparse.hstack(loads, "csr"), sparse.vstack(steps, "csr")
        return Substitution(spared, *stacked, count, is_whole)

    def indicators(self, margins: Sequence[Margin]) -> sparse.csr_array | None:
        """As `Term.indicators`, for any margins to which some term adds only factors."""
        names, terms = _names(margins), self.dataset.spanned_terms
        able = (t for t in terms if _names(numbers_of(t)) <= names <= _names(t.margins))
        if (home := min(able, key=lambda term: term.n_cells, default=None)) is None:
            return None
        within = all_cells(home.margins)
        marks = home.indicators @ cell_values([within[m.name] for m in margins], home.n_cells)
        # A contrast adds up to zero over the levels, but for rounding.
        return sparse.csr_array(marks * (abs(marks) > ROUNDING))

    def average(self, margin: Margin) -> Array:
        """One row of values."""
        mean = self.mean(margin)
        return self.values(margin, pd.DataFrame(index=[0])) if mean is None else mean

    def mean(self, margin: Margin) -> Array | None:
        """The same, unless it is a number whose columns' totals the fit does not hold."""
        if margin.levels is not None:
            return np.full((1, margin.size), 1 / margin.size)
        if not self.fit.totals or (marks := self.indicators([margin])) is None:
            return None
        return self._totals[None, :, 0] @ marks / self.fit.nobs

    def values(self, margin: Margin, points: pd.DataFrame) -> Any:
        """A margin at some points. A variable that they leave out is at its mean."""
        if isinstance(margin.levels, pd.MultiIndex):
            return _combinations_with(margin, points)
        absent = {name: self.span(name)[1] for name in margin.reads if name not in points}
        filled = pd.concat([points, pd.DataFrame(absent, points.index)], axis=1)
        found = self.dataset.margin_values(margin.name, filled)
        return found if margin.levels is None else selector(found, margin.size)

    def span(self, variable: Any) -> tuple[float, float, float]:
        """A number's least, mean and greatest value in the training rows."""
        if variable not in self.dataset.spans:
            raise ValueError(
                f"The fit holds no range for {variable!r}, so cannot vary it or take its mean. "
                "It is no number, or an earlier release saved the fit. Use predict instead."
            )
        return self.dataset.spans[variable]

    def level_totals(self, factors: Sequence[Margin]) -> dict[str, Array]:
        """The totals of each combination of levels, the last factor varying fastest.

        They are `TOTALS`, and "information", the sum of the least-squares weights.
        """
        names = (*TOTALS[: self._totals.shape[1] - 1], "information")
        return dict(zip(names, self.by_level(factors, self._totals).T, strict=True))

    def by_level(self, factors: Sequence[Margin], totals: Array) -> Array:
        """The same from any columns' totals, or NaN if no term marks those levels."""
        if (marks := self.indicators(factors[::-1])) is None:
            return np.full((np.prod([m.size for m in factors]), totals.shape[1]), np.nan)
        sums = marks.T @ totals
        sums[np.abs(sums) <= ROUNDING * np.abs(sums).sum(axis=0)] = 0.0
        return sums

    def level_rows(
        self, factors: Sequence[Margin], slope: Margin | None = None
    ) -> sparse.csr_array:
        """A row for each combination of levels, or with `slope` for its change along a number."""
        values: dict[str, Any] = all_cells(factors[::-1])
        if slope is None:
            return self.rows(self.terms_moved_by(values), values)
        return self.rows(self.terms_with([slope.name]), values | {slope.name: np.ones((1, 1))})

    def heaviest(self, factors: Sequence[Margin]) -> int:
        """The combination of levels that the data say most about."""
        return int(np.nan_to_num(self.level_totals(factors)["information"]).argmax())

    def level_weights(self, factor: Margin) -> Array:
        """Equal weights on the levels that have an estimate, as all do under a prior."""
        if self.fit.posterior or not self.fit.covariance.exists:
            return self.average(factor)[0]
        rows = self.level_rows([factor])
        known = self.fit.covariance.determined(less_row(rows, rows[[self.heaviest([factor])]]))
        return known / known.sum()

    def all_levels(self, factor: Margin) -> pd.Index:
        """A factor's own levels, and then those that are carried."""
        assert factor.levels is not None
        carried = self.carried.levels.get(factor.name)
        return factor.levels if carried is None else factor.levels.append(carried)

    def all_weights(self, factor: Margin) -> Array:
        """`level_weights` for those, which together are the known levels."""
        known = np.append(self.level_weights(factor) > 0, np.ones(self.n_carried(factor)))
        return known / known.sum()

    def n_carried(self, margin: Margin) -> int:
        return len(self.carried.levels.get(margin.name, ()))

    @cached_property
    def carried(self) -> Carried:
        """The carried levels that have an effect by themselves.

        One of a tie has none without the values of the margins that it fixes, which only a row has.
        """
        whole = self.fit.carried or Carried({}, {})
        levels = {name: each for name, each in whole.levels.items() if not self.ties_of([name])}
        cells = {
            term.name: whole.cells[term.name][
                tuple(slice(m.size + len(levels.get(m.name, ()))) for m in term.margins)
            ]
            for term in self.terms_with(levels)
            if term.name in whole.cells
        }
        return Carried(levels, cells)

    def cells(self, term: Term) -> Array:
        """A term's value in each cell, carried ones included, with an axis for each margin."""
        own = by_margin(term, term.coding @ self.fit.params[term.columns])
        return self._with_carried(term, own) + self.offsets(term)

    def offsets(self, term: Term) -> Array:
        """What each of those cells has beyond its row of the design."""
        if (aims := self.carried.cells.get(term.name)) is None:
            return np.zeros([m.size + self.n_carried(m) for m in term.margins])
        return aims - self._with_carried(term, aims[own_cells(term)])

    def prior_spread(self, term: Term) -> float | None:
        """The standard deviation of a level's effect under the prior, if the term has one."""
        table = self.fit.tuning.get("terms", {})
        return dict(zip(table.get("term", ()), table.get("spread", ()), strict=True)).get(term.name)

    def _rows(
        self, terms: Sequence[Term], mixtures: Sequence[Mixture], height: int
    ) -> sparse.csr_array:
        given, width = {name for each in mixtures for name in each.points}, self.dataset.width
        total = sparse.csr_array((height, width))
        for term in terms:
            held = {m.name: self.average(m) for m in term.margins if m.name not in given}
            total += in_columns(
                term, term_cells(term, [*mixtures, *mixtures_of(held)], height), width
            )
        return total

    def _with_carried(self, term: Term, cells: Array) -> Array:
        """Values for a term's own cells, followed by their average for each carried level."""
        for axis, margin in enumerate(term.margins):
            if count := self.n_carried(margin):
                average = np.average(cells, axis, self.level_weights(margin), keepdims=True)
                cells = np.concatenate([cells, average.repeat(count, axis)], axis)
        return cells

    def _without_carried(self, margin: Margin, values: Any) -> Any:
        """The transpose, for values of a factor that go on to its carried levels."""
        if values.shape[1] == margin.size:
            return values
        values = sparse.csr_array(values)
        shares = sparse.csr_array(values[:, margin.size :].sum(axis=1)[:, None])
        return values[:, : margin.size] + shares @ sparse.csr_array([self.level_weights(margin)])

    @cached_property
    def _totals(self) -> Array:
        fit, gram = self.fit, self.fit.covariance.gram
        unknown = np.full(len(fit.params), np.nan)
        information = unknown if fit.constant is None else gram.column_sums(fit.constant)
        return np.column_stack([fit.totals() if fit.totals else unknown, information])


def factors_of(term: Term) -> list[Margin]:
    return [margin for margin in term.margins if margin.levels is not None]


def numbers_of(term: Term) -> list[Margin]:
    return [margin for margin in term.margins if margin.levels is None]


def by_margin(term: Term, cells: Array) -> Array:
    """Values for a term's cells, with the first axis unfolded into one for each margin."""
    return cells.reshape([*(m.size for m in term.margins), *cells.shape[1:]], order="F")


def own_cells(term: Term) -> tuple[slice, ...]:
    """Where the cells with no carried level stand on those axes."""
    return tuple(slice(margin.size) for margin in term.margins)


def in_columns(term: Term, cells: sparse.csr_array, width: int) -> sparse.csr_array:
    """One term's part of some rows of the design, from the values of its cells."""
    return cells @ term.coding @ selector(term.columns, width)


def less_row(rows: sparse.csr_array, row: sparse.csr_array) -> sparse.csr_array:
    return rows - repeated(row, rows.shape[0])


def all_cells(margins: Sequence[Margin]) -> dict[str, sparse.csr_array]:
    """Each margin's values in all the cells of these, the first varying fastest."""
    sizes = [margin.size for margin in margins]
    codes = np.indices(sizes).reshape(len(sizes), math.prod(sizes), order="F")
    return {m.name: selector(each, m.size) for m, each in zip(margins, codes, strict=True)}


def _combinations_with(margin: Margin, points: pd.DataFrame) -> sparse.csr_array:
    """For a factor of combined levels, the average of those that have each point's labels."""
    assert isinstance(margin.levels, pd.MultiIndex)
    own, wanted = {}, {}
    for at, name in enumerate(margin.reads):
        if name in points:
            codes, labels = margin.levels.get_level_values(at).factorize()
            own[str(at)] = selector(codes, len(labels))
            found = encode_known(points[name].to_numpy(), labels, name)
            wanted[str(at)] = selector(found, len(labels))
    mixture = Tie(next(iter(own)), own, frozenset(own)).agreeing(wanted)
    return mixture.loads @ mixture.weights


def _names(margins: Iterable[Margin]) -> set[str]:
    return {margin.name for margin in margins}
