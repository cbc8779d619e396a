"""A fit's linear predictor, as a function of the margins that its terms multiply together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from savvyshrink.data import Dataset
from savvyshrink.linalg.matrices import Array
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.record import Fit
from savvyshrink.results.totals import TOTALS
from savvyshrink.terms import Margin, Term

# A reference level's total is a difference, which leaves this share of the whole as rounding.
ROUNDING = 1e-11


@dataclass(frozen=True)
class Predictor:
    """Builds sparse rows of the design for chosen values of some margins.

    Any other margin is held at its average: equal weights over a factor's levels, or a number's
    training mean. So nothing here depends on how a factor is coded.
    """

    dataset: Dataset
    fit: Fit

    @cached_property
    def margins(self) -> dict[str, Margin]:
        return {margin.name: margin for term in self.dataset.terms for margin in term.margins}

    def terms_with(self, names: Iterable[str]) -> list[Term]:
        """The terms that hold any of these margins."""
        wanted = set(names)
        return [t for t in self.dataset.terms if any(m.name in wanted for m in t.margins)]

    def terms_moved_by(self, names: Iterable[str]) -> list[Term]:
        """As `terms_with`, where an absorbed factor and the margins that it fixes move together."""
        wanted = set(names)
        ties = ({margin.name, *margin.fixes} for margin in self.margins.values())
        return self.terms_with(wanted.union(*(tie for tie in ties if tie & wanted)))

    def rows(self, terms: Sequence[Term], values: Mapping[str, Any]) -> sparse.csr_array:
        """These terms' part of the design, given one row or n rows of values for some margins."""
        height = max((each.shape[0] for each in values.values()), default=1)
        total = sparse.csr_array((height, self.dataset.width))
        for absorbed in (m for term in terms for m in term.margins if m.fixes):
            values = {**self._tied(absorbed, values, height), **values}
        for term in terms:
            held = {m.name: self.average(m) for m in term.margins if m.name not in values}
            total += term_rows(term, {**values, **held}, total.shape)
        return total

    def average(self, margin: Margin) -> Array:
        """One row of values."""
        if margin.levels is not None:
            return np.full((1, margin.size), 1 / margin.size)
        for term in self.dataset.terms if self.fit.totals else ():
            if [m.name for m in numbers_of(term)] == [margin.name]:
                return self._sums(term, [margin], self._totals[:, :1]).T / self.fit.nobs
        return self.values(margin, pd.DataFrame(index=[0]))

    def values(self, margin: Margin, points: pd.DataFrame) -> Any:
        """A margin at some points. A variable that they leave out is at its mean."""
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
        names, wanted = (*TOTALS[: self._totals.shape[1] - 1], "information"), _names(factors)
        holders = (t for t in self.dataset.terms if wanted <= _names(t.margins))
        term = next((term for term in holders if not numbers_of(term)), None)
        if term is None:
            return dict.fromkeys(names, np.full(np.prod([m.size for m in factors]), np.nan))
        sums = self._sums(term, factors, self._totals)
        sums[np.abs(sums) <= ROUNDING * np.abs(sums).sum(axis=0)] = 0.0
        return dict(zip(names, sums.T, strict=True))

    def level_rows(
        self, factors: Sequence[Margin], slope: Margin | None = None
    ) -> sparse.csr_array:
        """A row for each combination of levels, or with `slope` for its change along a number."""
        codes = np.indices([m.size for m in factors]).reshape(len(factors), -1)
        values: dict[str, Any] = {
            m.name: selector(each, m.size) for m, each in zip(factors, codes, strict=True)
        }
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

    def prior_spread(self, term: Term) -> float | None:
        """The standard deviation of a level's effect under the prior, if the term has one."""
        table = self.fit.tuning.get("terms", {})
        return dict(zip(table.get("term", ()), table.get("spread", ()), strict=True)).get(term.name)

    def _tied(self, absorbed: Margin, values: Mapping[str, Any], height: int) -> dict[str, Any]:
        """An absorbed factor and what it fixes, averaged over the levels that agree with `values`.

        Its effects hold the main effects of those margins, in a way that depends on their coding.
        """
        fixed, given = {}, []
        for name, each in {absorbed.name: np.arange(absorbed.size), **absorbed.fixes}.items():
            margin = self.margins[name]
            is_number = margin.levels is None
            fixed[name] = each.reshape(len(each), -1) if is_number else selector(each, margin.size)
            given += [name] * (name in values and not is_number)
        if not given:
            return {name: self.average(absorbed) @ each for name, each in fixed.items()}
        wanted = cell_values([repeated(values[name], height) for name in given], height)
        agree = wanted @ cell_values([fixed[name] for name in given], absorbed.size).T
        # Where no level agrees, all stand in, as they do for a new level.
        is_empty = sparse.csr_array(agree.sum(axis=1)[:, None] == 0)
        agree += is_empty @ sparse.csr_array(self.average(absorbed))
        weights = sparse.diags_array(1 / agree.sum(axis=1)) @ agree
        return {name: weights @ each for name, each in fixed.items()}

    @cached_property
    def _totals(self) -> Array:
        fit, gram = self.fit, self.fit.covariance.gram
        unknown = np.full(len(fit.params), np.nan)
        information = unknown if fit.constant is None else gram.column_sums(fit.constant)
        return np.column_stack([fit.totals() if fit.totals else unknown, information])

    def _sums(self, term: Term, kept: Sequence[Margin], totals: Array) -> Array:
        """The totals of a term's cells, added up over all but the margins `kept`."""
        cells = by_margin(term, term.indicators.T @ totals)
        axes = [[m.name for m in term.margins].index(margin.name) for margin in kept]
        cells = np.moveaxis(cells, axes, range(len(axes)))
        return cells.sum(axis=tuple(range(len(axes), cells.ndim - 1))).reshape(-1, totals.shape[1])


def factors_of(term: Term) -> list[Margin]:
    return [margin for margin in term.margins if margin.levels is not None]


def numbers_of(term: Term) -> list[Margin]:
    return [margin for margin in term.margins if margin.levels is None]


def by_margin(term: Term, cells: Array) -> Array:
    """Values for a term's cells, with the first axis unfolded into one for each margin."""
    return cells.reshape([*(m.size for m in term.margins), *cells.shape[1:]], order="F")


def term_rows(term: Term, values: Mapping[str, Any], shape: tuple[int, int]) -> sparse.csr_array:
    """One term's part of some rows of the design, from the values of all its margins."""
    height, width = shape
    cells = cell_values([repeated(values[m.name], height) for m in term.margins], height)
    return cells @ term.coding @ selector(term.columns, width)


def cell_values(margins: Sequence[Any], height: int) -> sparse.csr_array:
    """In each row, every product of one value from each margin, the first varying fastest."""
    ones = sparse.csr_array(np.ones((height, 1)))
    return reduce(_row_products, map(sparse.csr_array, margins), ones)


def repeated(rows: Any, height: int) -> sparse.csr_array:
    """These rows, or one row as many times."""
    rows = sparse.csr_array(rows)
    return rows if rows.shape[0] == height else rows[np.zeros(height, dtype=int)]


def less_row(rows: sparse.csr_array, row: sparse.csr_array) -> sparse.csr_array:
    return rows - repeated(row, rows.shape[0])


def _row_products(fast: sparse.csr_array, slow: sparse.csr_array) -> sparse.csr_array:
    first = fast.tocoo()
    pairs = slow[first.row].tocoo()
    columns = pairs.col.astype(np.int64) * fast.shape[1] + first.col[pairs.row]
    entries = first.data[pairs.row] * pairs.data, (first.row[pairs.row], columns)
    return sparse.csr_array(entries, (fast.shape[0], fast.shape[1] * slow.shape[1]))


def _names(margins: Iterable[Margin]) -> set[str]:
    return {margin.name for margin in margins}
