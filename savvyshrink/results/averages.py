"""The rows of a table of coefficients that leaves out some large terms.

Beside ``x:C(school)``, the coefficient of ``x`` is the first school's slope. A reader who is not
shown the interaction would take it for everyone's, so the table has the average over the schools.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from savvyshrink.data import Dataset
from savvyshrink.linalg.matrices import Array
from savvyshrink.linalg.null_space import clear_of
from savvyshrink.results.estimates import is_large
from savvyshrink.results.focus import label_of
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.mixtures import repeated
from savvyshrink.results.predictor import Predictor
from savvyshrink.results.record import Fit
from savvyshrink.terms import Term


@dataclass(frozen=True)
class Average:
    """A combination of the coefficients that stands in for one, and the label that says so."""

    label: str
    row: sparse.csr_array


def find_averages(dataset: Dataset, fit: Fit, columns: Array) -> dict[int, Average]:
    """For each of the listed `columns` whose meaning depends on a term that is left out."""
    predictor, is_listed = Predictor(dataset, fit), np.zeros(dataset.width, dtype=bool)
    is_listed[columns] = True
    terms = [term for term in dataset.formula_terms if not term.absorbed]
    left_out = [term for term in terms if is_large(term) and not is_listed[term.run].any()]
    visible = {margin.name for term in terms if term not in left_out for margin in term.margins}
    # A plain number stays at zero, as in any regression. A spline's zero means nothing.
    margins = {m.name: m for term in left_out for m in term.margins if m.kind != "number"}
    means = {name: v for name, m in margins.items() if (v := predictor.mean(m)) is not None}

    @cache
    def reach(held: frozenset[str]) -> dict[int, set[str]]:
        """For each listed column, which of these margins its meaning depends on."""
        found: dict[int, set[str]] = defaultdict(set)
        for term in left_out:
            marks = predictor.indicators([m for m in term.margins if m.name not in held])
            for column in () if marks is None else columns[marks[columns].nonzero()[0]].tolist():
                found[column] |= held & {margin.name for margin in term.margins}
        return found

    averages = {}
    for term in (term for term in terms if not is_large(term)):
        held = frozenset(_hidden_from(term, left_out, visible) & means.keys())
        for column in term.columns if held else ():
            if over := reach(held).get(column):
                held_at = {name: mean for name, mean in means.items() if name in over}
                averages[column] = _average(predictor, column, held_at)
    return averages


def listed_rows(
    dataset: Dataset, columns: Array, averages: Mapping[int, Average]
) -> tuple[list[str], sparse.csr_array]:
    """The table's labels, and the combination of the coefficients in each of its rows."""
    labels, order = [dataset.names[at] for at in columns.tolist()], np.arange(len(columns))
    for count, (column, average) in enumerate(averages.items()):
        at = int(np.argmax(columns == column))
        labels[at], order[at] = average.label, len(columns) + count
    rows = [selector(columns, dataset.width), *(average.row for average in averages.values())]
    return labels, sparse.vstack(rows, "csr")[order]


def _hidden_from(term: Term, left_out: Sequence[Term], visible: set[str]) -> set[str]:
    """The margins to average a term's coefficients over.

    They are those of which the table shows nothing. If it shows every main effect of an
    interaction that it leaves out, each is averaged over the others.
    """
    own, hidden = {margin.name for margin in term.margins}, set()
    for other in left_out:
        names = {margin.name for margin in other.margins}
        hidden |= (names - visible) or (names - own if own < names else set())
    return hidden


def _average(predictor: Predictor, column: int, means: Mapping[str, Array]) -> Average:
    """One level with no estimate would leave the average none, so a lone factor's are left out."""
    dataset, over = predictor.dataset, [predictor.margins[name] for name in means]
    pick = selector([column], dataset.width)
    row = predictor.substitute(means).rows(pick)
    subject = f" over {label_of(over[0])}" if len(over) == 1 else ""
    factors = [margin for margin in over if margin.levels is not None]
    if len(factors) == 1 and not _has_estimate(predictor.fit, row)[0]:
        count, levels = factors[0].size, np.arange(factors[0].size)
        by_level = predictor.substitute({**means, factors[0].name: selector(levels, count)})
        rows = by_level.rows(repeated(pick, count), levels)
        if (known := _has_estimate(predictor.fit, rows)).any():
            row = sparse.csr_array([known / known.sum()]) @ rows
            subject = f" over {known.sum()} of {count} levels"
    return Average(f"{dataset.names[column]} (average{subject})", row)


def _has_estimate(fit: Fit, rows: sparse.csr_array) -> Array:
    """Under a prior a separated level has one, and to leave it out would select on the response."""
    covariance = fit.covariance
    if not covariance.exists:
        return np.ones(rows.shape[0], dtype=bool)
    return (
        clear_of(covariance.gram.null_space, rows) if fit.posterior else covariance.determined(rows)
    )
