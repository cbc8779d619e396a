"""Earlier results as a target: the old linear predictor, written in a new design's columns."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from savvyshrink.data import Dataset
from savvyshrink.data.levels import positions
from savvyshrink.errors import ShrinkageWarning, listing, warn
from savvyshrink.formula.design import FormulaDesign
from savvyshrink.linalg.matrices import Array
from savvyshrink.lookup import per_column
from savvyshrink.results.base import ShrinkageResults
from savvyshrink.results.predictor import Predictor
from savvyshrink.results.record import Carried
from savvyshrink.terms import Margin, Term

# Points at which an old curve is matched, and the misfit that counts as rounding.
POINTS, EXACT = 2000, 1e-10

# A margin of the new design, or None for a constant, and the map from an old margin's values,
# along the last axis, to that one's.
Part: TypeAlias = tuple[Margin | None, Callable[[Array], Array]]


def read_target(target: Any, dataset: Dataset) -> Array:
    """One value for each of the design's columns, from earlier results or from the values."""
    if isinstance(target, ShrinkageResults):
        earlier = target.model.dataset
        if earlier.formula and dataset.formula:
            return carry_over(Predictor(earlier, target.record), dataset)
        target = pd.Series(np.asarray(target.params), earlier.names)
        if not target.index.isin(dataset.names).any():
            raise ValueError("The results in target share no column with this model.")
        target = target[target.index.isin(dataset.names)]
    elif not isinstance(target, pd.Series) and hasattr(target, "params"):
        target = target.params  # Another package's results, of which only the names are known.
    values = per_column(target, dataset.names, "target")
    values = np.pad(values, (0, dataset.width - len(values)))
    splines = [t for t in dataset.terms if any(m.kind == "smooth" for m in t.margins)]
    named = [term.name for term in splines if values[term.columns].any()]
    if named and isinstance(target, pd.Series | Mapping):
        warn(
            f"target names columns of {listing(named)}, but a spline's columns depend on its "
            "knots, and these values are taken to be for this model's. If they come from a fit "
            "to other rows, make that fit with savvyshrink, and pass its results as target.",
            ShrinkageWarning,
        )
    return values


def carry_over(old: Predictor, dataset: Dataset) -> Array:
    """The coefficients with which the new design comes closest to predicting as the old fit does.

    Terms are matched by their variables, and levels by their labels. A new level gets the old
    levels' average, and a variable that has gone is held at its average.
    """
    matches = _matches(old.dataset, dataset)
    if old.margins and not matches:
        raise ValueError("The results in target share no variable with this model.")
    for margin, new in matches.items():
        if new.levels is not None and (positions(old.all_levels(margin), new.levels) < 0).all():
            warn(
                f"The results in target have none of the levels of {new.name}, so all are taken as "
                f"new. Theirs are {listing(old.all_levels(margin).tolist())}.",
                ShrinkageWarning,
            )
    aims = _aims(old, dataset, {}).items()
    return sum(
        (t.indicators @ cells.ravel(order="F") for t, cells in aims), np.zeros(dataset.width)
    )


def find_carried(target: Any, dataset: Dataset) -> Carried | None:
    """The levels of earlier results that have no rows here, if there are any, with their values."""
    if not (
        isinstance(target, ShrinkageResults) and target.model.dataset.formula and dataset.formula
    ):
        return None
    old = Predictor(target.model.dataset, target.record)
    # Each new factor looks for its own, since an absorbed one may be written in a term as well.
    sources = _matches(dataset, old.dataset)
    factors = {new: margin for new, margin in sources.items() if new.levels is not None}
    lost = {n.name: labels for n, m in factors.items() if len(labels := _lost(old, m, dataset, n))}
    # What an absorbed factor fixes has its main effect there, so cannot be carried without it.
    for name in (name for m in dataset.margins.values() if m.name not in lost for name in m.fixes):
        lost.pop(name, None)
    if not lost:
        return None
    aims = _aims(old, dataset, lost)
    written = (t for t in aims if t.columns and any(m.name in lost for m in t.margins))
    cells = {term.name: aims[term] for term in written}
    for new in (new for new in factors if new.fixes and new.name in lost):
        # The old average is no value for a level that is new, so nothing is measured from that.
        is_new = positions(old.all_levels(factors[new]), _with_lost(new, lost)) < 0
        cells[new.name] = np.where(is_new, np.nan, _absorbed_aims(new, aims, lost))
    return Carried(lost, cells)


def _absorbed_aims(
    absorbed: Margin, aims: Mapping[Term, Array], lost: Mapping[str, pd.Index]
) -> Array:
    """Its own, and those of the implied main effects that are the same factor by other names."""
    labels = _with_lost(absorbed, lost)
    total = np.zeros(len(labels))
    for term, cells in aims.items():
        if term.levels is not None and (term.absorbed or not term.columns):
            at = positions(_with_lost(term.margins[0], lost), labels)
            if term.margins[0].reads == absorbed.reads and (at >= 0).all():
                total += cells[at]
    return total


def _matches(dataset: Dataset, other: Dataset) -> dict[Margin, Margin]:
    """For each margin, the other's of its kind that reads the same variables, if any does."""
    matches = {}
    for margin in dataset.margins.values():
        alike = [
            each
            for each in other.margins.values()
            if (each.levels is None) == (margin.levels is None)
            and set(each.reads) == set(margin.reads)
        ]
        if alike:
            matches[margin] = max(alike, key=lambda each: (each.name == margin.name, each.size))
    return matches


def _with_lost(factor: Margin, lost: Mapping[str, pd.Index]) -> pd.Index:
    assert factor.levels is not None
    return factor.levels.append(lost[factor.name]) if factor.name in lost else factor.levels


def _lost(old: Predictor, margin: Margin, dataset: Dataset, new: Margin) -> pd.Index:
    """The old levels with an estimate and no row now. None are, if the labels are all different."""
    design, labels = dataset.design, old.all_levels(margin)
    assert isinstance(design, FormulaDesign)
    assert new.levels is not None
    is_lost = positions(new.levels, labels) < 0
    if is_lost.all() or not is_lost.any():
        return labels[:0]
    for dropped in design.singletons, design.separated:
        if new.name in dropped:
            is_lost &= positions(dropped[new.name], labels) < 0
    labels = labels[is_lost & (old.all_weights(margin) > 0)]
    # Ids may have been text one year and numbers the next, and are to be listed with this year's.
    if new.levels.inferred_type == "string":
        return labels.astype(str)
    with suppress(ValueError):
        return labels.astype(new.levels.dtype) if labels.inferred_type == "string" else labels
    return labels


def _aims(old: Predictor, dataset: Dataset, lost: Mapping[str, pd.Index]) -> dict[Term, Array]:
    """The old predictor, as values in the cells of new terms that have the `lost` levels too."""
    matches, aims = _matches(old.dataset, dataset), dict[Term, Array]()
    parts = {m.name: _parts(old, m, dataset, matches.get(m), lost) for m in old.margins.values()}
    for term in old.dataset.terms:
        cells = old.cells(term)
        for choice in itertools.product(*(parts[margin.name] for margin in term.margins)):
            for home, values in _place(cells, choice, dataset):
                shape = [m.size + len(lost.get(m.name, ())) for m in home.margins]
                aims[home] = aims.get(home, np.zeros(shape)) + values
    return aims


def _parts(
    old: Predictor,
    margin: Margin,
    dataset: Dataset,
    new: Margin | None,
    lost: Mapping[str, pd.Index],
) -> list[Part]:
    """An old margin as a sum of parts in the new design."""
    if margin.levels is not None:
        weights = old.all_weights(margin)
        if new is None or new.levels is None:
            return [(None, lambda v: v @ weights[:, None])]
        at = positions(old.all_levels(margin), _with_lost(new, lost))
        is_known = (at >= 0) & (weights[at] > 0)
        return [(new, lambda v: np.where(is_known, v[..., at], v @ weights[:, None]))]
    if new is None:
        return [(None, lambda v: v @ old.average(margin).T)]
    weights, constant = _projection(old, margin, dataset, new)
    return [(new, lambda v: v @ weights.T), (None, lambda v: v @ constant.T)]


def _projection(
    old: Predictor, margin: Margin, dataset: Dataset, new: Margin
) -> tuple[Array, Array]:
    """A and c for which the old margin's columns are nearest to ``new columns @ A + c``."""
    if not _can_evaluate(new, dataset):
        # With nothing to evaluate them on, only the name can say that they are the same.
        is_same = new.name == margin.name and new.kind != "smooth"
        return np.eye(new.size, margin.size) * is_same, np.zeros((1, margin.size))
    points = _points(dataset, new.reads)
    # An old spline says nothing beyond its range, so is continued at its value there.
    spans, unbounded = old.dataset.spans, (-np.inf, 0.0, np.inf)
    inside = {name: points[name].clip(*spans.get(name, unbounded)[::2]) for name in points}
    before = old.values(margin, pd.DataFrame(inside) if margin.kind == "smooth" else points)
    after = dataset.margin_values(new.name, points)
    defined = np.isfinite(before).all(axis=1) & np.isfinite(after).all(axis=1)
    before, after, ones = before[defined], after[defined], np.ones((defined.sum(), 1))
    if _spans(after, before) or _spans(after, ones):
        return np.linalg.lstsq(after, before)[0], np.zeros((1, margin.size))
    weights = np.linalg.lstsq(after - after.mean(axis=0), before - before.mean(axis=0))[0]
    return weights, (before - after @ weights).mean(axis=0, keepdims=True)


def _can_evaluate(margin: Margin, dataset: Dataset) -> bool:
    """Not if it reads labels, as a lookup does, or other rows, as a lag does."""
    assert isinstance(dataset.design, FormulaDesign)
    reads_other_rows = margin.name in dataset.design.row_dependent
    return set(margin.reads) <= dataset.spans.keys() and not reads_other_rows


def _points(dataset: Dataset, variables: Sequence[Any]) -> pd.DataFrame:
    """Points across the new range: half spread evenly, and half as skewed as the data's mean."""
    rng, even, columns = np.random.default_rng(0), np.linspace(0, 1, POINTS // 2), {}
    for name in variables:
        low, mean, high = dataset.spans[name]
        power = (high - mean) / (mean - low) if low < mean < high else 1.0
        shares = rng.permutation(np.concatenate([even, even**power]))
        columns[name] = np.clip(low + (high - low) * shares, low, high)
    return pd.DataFrame(columns)


def _spans(basis: Array, columns: Array) -> bool:
    misfit = columns - basis @ np.linalg.lstsq(basis, columns)[0]
    return bool(np.abs(misfit).max() <= EXACT * np.abs(columns).max())


def _place(cells: Array, parts: Sequence[Part], dataset: Dataset) -> Iterator[tuple[Term, Array]]:
    """The new term that holds the most of these parts, if any can, and values to broadcast."""
    for axis, (_, convert) in enumerate(parts):
        cells = np.moveaxis(convert(np.moveaxis(cells, axis, -1)), -1, axis)
    names = [margin and margin.name for margin, _ in parts]

    def fit(term: Term) -> tuple[int, int]:
        return sum(margin.name in names for margin in term.margins), -len(term.margins)

    # A function of some margins is also one of those and any further factors.
    terms = dataset.spanned_terms
    able = (t for t in terms if all(m.name in names or m.levels is not None for m in t.margins))
    home = max(able, key=fit, default=None)
    if home is None:
        return
    own = [margin.name for margin in home.margins]
    for axis, (margin, _) in reversed(list(enumerate(parts))):
        if margin is None or margin.name not in own:
            weights = _average(margin, dataset)
            cells = np.moveaxis(cells, axis, -1)[..., : len(weights)] @ weights
    held = [name for name in names if name in own]
    cells = cells.reshape(cells.shape + (1,) * (len(own) - len(held)))
    order = [*held, *(name for name in own if name not in held)]
    yield home, cells.transpose([order.index(name) for name in own])


def _average(margin: Margin | None, dataset: Dataset) -> Array:
    if margin is None:
        return np.ones(1)
    if margin.levels is not None:
        return np.full(margin.size, 1 / margin.size)
    if not _can_evaluate(margin, dataset):
        return np.zeros(margin.size)  # It has no values to average, so this part is let go.
    return np.nanmean(dataset.margin_values(margin.name, _points(dataset, margin.reads)), axis=0)
