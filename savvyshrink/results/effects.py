"""The table of a term's effects: every level or point, measured from an average or a base."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from savvyshrink.errors import unknown
from savvyshrink.estimators.shrinker import reciprocal
from savvyshrink.inference.covariance import Covariance
from savvyshrink.linalg.matrices import Array
from savvyshrink.linalg.null_space import clear_of
from savvyshrink.results.carried import Distinct, carried_part, in_order
from savvyshrink.results.focus import Focus, label_of
from savvyshrink.results.hypotheses import selector, where_known
from savvyshrink.results.predictor import Predictor, less_row
from savvyshrink.results.record import Fit
from savvyshrink.results.standardised import joined
from savvyshrink.terms import Term

# A curve runs along its first variable, and is repeated at a few values of any other.
CURVE_POINTS, SECTIONS = 100, 5
# Searching more levels than this for a near match would be slow.
MOST_SUGGESTED = 10_000


class Differences:
    """Rows less an origin.

    An average has an entry for every level, so subtracting it from each would fill a square
    matrix. All are held as differences from one `anchor` row instead, which the data identify.
    """

    def __init__(self, rows: sparse.csr_array, origin: Any, anchor: int | None = None) -> None:
        origin = sparse.csr_array(origin)
        through = origin if anchor is None else rows[[anchor]]
        self.rows, self.origin = less_row(rows, through), origin - through

    def at(self, params: Array) -> Array:
        return self.rows @ params - self.origin @ params

    def variances(self, covariance: Covariance) -> Array:
        variances = covariance.variances(self.rows)
        if not self.origin.nnz:
            return variances
        cross = self.rows @ covariance.times(self.origin.toarray()[0])
        return np.maximum(variances - 2 * cross + covariance.variances(self.origin), 0.0)


class Grid(NamedTuple):
    """A table's rows and their origin, as values of some margins in the terms that hold them."""

    labels: pd.Index
    terms: list[Term]
    values: dict[str, Any]
    origin: dict[str, Any]


def tabulate(
    predictor: Predictor, focus: Focus, estimate: Fit, critical: float, base: Any, at: Any
) -> pd.DataFrame:
    """The effects with `estimate`'s errors, their unshrunk values, and each level's totals."""
    if at is not None and not focus.variables:
        raise ValueError("at= gives the points of a number's curve. Leave it out for a factor.")
    grid = (
        _curve(predictor, focus, base, at) if focus.variables else _levels(predictor, focus, base)
    )
    distinct, covariance = (
        Distinct.of(predictor, focus.factors, len(grid.labels)),
        estimate.covariance,
    )
    differences = _differences(predictor, focus, grid, distinct, covariance)
    effects = centres = differences.at(estimate.params)
    if covariance.exists:
        effects = where_known(effects, differences.rows, covariance)
    unshrunk = _unshrunk(predictor.fit, differences, effects)[distinct.places]
    offsets, at_origin, doubt = carried_part(predictor, focus, grid.terms, grid.values, grid.origin)
    effects, centres = (each[distinct.places] + offsets - at_origin for each in (effects, centres))
    errors = np.sqrt(differences.variances(covariance)[distinct.places] + doubt)
    columns = {
        "effect": effects,
        "std_err": errors,
        "lower": centres - critical * errors,
        "upper": centres + critical * errors,
        "unshrunk": np.where(distinct.is_own, unshrunk - at_origin, np.nan),
    }
    if not focus.variables:
        columns |= _totals(predictor, focus, differences, distinct, effects)
    table = pd.DataFrame(columns, grid.labels)
    for factor in filter(predictor.n_carried, focus.factors):
        level = label_of(factor) if table.index.nlevels > 1 else None
        table = table.reindex(
            _product({label_of(factor): in_order(predictor, factor)}), level=level
        )
    return table.rename_axis(columns=focus.slope and f"per unit of {focus.slope.name}")


def _differences(
    predictor: Predictor, focus: Focus, grid: Grid, distinct: Distinct, covariance: Covariance
) -> Differences:
    """Of the distinct rows."""
    rows = predictor.rows(grid.terms, {name: v[distinct.first] for name, v in grid.values.items()})
    if focus.variables:
        return Differences(rows, predictor.rows(grid.terms, grid.origin))
    own = distinct.places[distinct.is_own]
    anchor = own[predictor.heaviest(focus.factors)]
    if all(factor.name in grid.origin for factor in focus.factors):
        # The origin is a base. If that is carried, its row is an average too.
        is_carried = any(grid.origin[m.name][:, m.size :].nnz for m in focus.factors)
        return Differences(
            rows, predictor.rows(grid.terms, grid.origin), anchor if is_carried else None
        )
    # A level whose estimate is infinite or arbitrary would pass that on to the average.
    known = covariance.determined(less_row(rows, rows[[anchor]])) | (not covariance.exists)
    weights = np.bincount(distinct.places) * known
    return Differences(rows, (weights / max(weights.sum(), 1) @ rows)[None], anchor)


def _totals(
    predictor: Predictor, focus: Focus, differences: Differences, distinct: Distinct, effects: Array
) -> dict[str, Array]:
    """The columns that only levels have. A carried level has no rows, so all of its are zero."""
    totals = {name: distinct.spread(v) for name, v in predictor.level_totals(focus.factors).items()}
    information = totals.pop("information")
    if focus.slope:
        information = distinct.spread(_slope_information(predictor, focus))
    credibility = _credibility(predictor, focus, information[distinct.first], differences)
    credibility = np.where(distinct.is_own, credibility[distinct.places], 0.0)
    if predictor.fit.at_average:
        expected = distinct.spread(predictor.fit.at_average()[joined(focus.factors)])
        totals["expected_at_average"] = np.where(np.isnan(effects), np.nan, expected)
    return {"nobs": totals.pop("nobs"), "credibility": credibility, **totals}


def _levels(predictor: Predictor, focus: Focus, base: Any) -> Grid:
    axes = {label_of(m): predictor.all_levels(m) for m in focus.factors}
    index, sizes = _product(axes), [m.size + predictor.n_carried(m) for m in focus.factors]
    codes = np.indices(sizes).reshape(len(sizes), -1)
    values: dict[str, Any] = {
        m.name: selector(each, size)
        for m, each, size in zip(focus.factors, codes, sizes, strict=True)
    }
    terms, origin = predictor.terms_moved_by([focus.slope.name] if focus.slope else values), {}
    if focus.slope:
        origin[focus.slope.name] = np.ones((1, 1))
        values[focus.slope.name] = np.ones((len(index), 1))
    if base is not None:
        origin = {name: each[[_position(index, base)]] for name, each in values.items()}
    return Grid(index, terms, values, origin)


def _curve(predictor: Predictor, focus: Focus, base: Any, at: Any) -> Grid:
    def grid(variable: Any, spaced: Callable[[float, float], Array]) -> Array:
        for term in predictor.dataset.terms:
            # If it is a factor too, or a part of one, it has no other values.
            if isinstance(term.levels, pd.MultiIndex) and variable in term.margins[0].reads:
                return np.unique(
                    term.levels.get_level_values(term.margins[0].reads.index(variable))
                )
            if term.levels is not None and term.variables == (variable,):
                return term.levels.to_numpy()
        low, _, high = predictor.span(variable)
        return np.unique(spaced(low, high))

    first, *others = focus.variables
    axes: dict[Any, Any] = {label_of(m): predictor.all_levels(m) for m in focus.factors}
    axes |= {variable: grid(variable, _sections) for variable in others}
    along = partial(np.linspace, num=CURVE_POINTS)
    axes[first] = grid(first, along) if at is None else np.atleast_1d(at).astype(float)
    index = _product(axes)

    moving = [m for m in predictor.margins.values() if set(m.reads) & set(focus.variables)]
    terms = predictor.terms_moved_by([m.name for m in (*moving, *focus.factors)])

    def values_at(points: pd.DataFrame) -> dict[str, Any]:
        values = {m.name: predictor.values(m, points[list(focus.variables)]) for m in moving}
        for factor in focus.factors:
            levels, labels = axes[label_of(factor)], points[label_of(factor)]
            codes = levels.get_indexer(labels)
            for label in labels[codes < 0]:
                raise _no_such_base(levels, label)
            values[factor.name] = selector(codes, len(levels))
        return values

    if base is None:
        origin = {}
    elif len(point := base if isinstance(base, tuple) else (base,)) == len(axes):
        origin = values_at(pd.DataFrame([point], columns=index.names))
    else:
        raise ValueError(f"base needs one value for each of {list(axes)}, not {base!r}.")
    return Grid(index, terms, values_at(index.to_frame(index=False)), origin)


def _sections(low: float, high: float) -> Array:
    """A few values across a range. They are whole if its ends are, and it has room, as years do."""
    values = np.linspace(low, high, SECTIONS)
    return values.round() if low % 1 == high % 1 == 0 and high - low >= SECTIONS - 1 else values


def _product(axes: dict[Any, Any]) -> pd.Index:
    if len(axes) > 1:
        return pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    ((name, values),) = axes.items()
    return pd.Index(values, name=name)


def _position(index: pd.Index, label: Any) -> int:
    at = index.get_loc(label) if label in index else None
    if not isinstance(at, int | np.integer):
        raise _no_such_base(index, label)
    return int(at)


def _no_such_base(levels: pd.Index, label: Any) -> ValueError:
    return ValueError(unknown("level in base:", label, levels[:MOST_SUGGESTED].tolist()))


def _unshrunk(fit: Fit, differences: Differences, effects: Array) -> Array:
    if not fit.covariance.exists:
        return np.full(len(effects), np.nan)
    if fit.unshrunk is None:
        return effects
    plain = fit.unshrunk()
    if plain.covariance.determined(differences.origin).all():
        return where_known(differences.at(plain.params), differences.rows, plain.covariance)
    # It has no average of all the levels, so the ones that it has keep their shrunk average.
    values = where_known(differences.rows @ plain.params, differences.rows, plain.covariance)
    known = np.isfinite(values + effects)
    return values - (values[known] - effects[known]).mean() if known.sum() > 1 else values * np.nan


def _slope_information(predictor: Predictor, focus: Focus) -> Array:
    """σ² over the variance of each level's own slope, or 0 if it has none."""
    rows, gram = predictor.level_rows(focus.factors, focus.slope), predictor.fit.covariance.gram
    if not any(focus.slope and focus.slope.name in tie.points for tie in predictor.ties.values()):
        return reciprocal(gram.inverse.quadratic_forms(rows) * clear_of(gram.null_space, rows))
    # Absorbed effects hold the common slope, so each is known only less their average.
    anchor = predictor.heaviest(focus.factors)
    known = clear_of(gram.null_space, less_row(rows, rows[[anchor]]))
    centred = Differences(rows, (known / known.sum() @ rows)[None], anchor)
    variances = np.where(known, centred.variances(Covariance(gram, 1.0)), 0.0)
    return reciprocal(variances) * (1 - 1 / known.sum())


def _credibility(
    predictor: Predictor, focus: Focus, information: Array, differences: Differences
) -> Array:
    """Bühlmann's ``wτ²/(wτ² + σ²)``, or the posterior's share of the unshrunk variance."""
    fit, term = predictor.fit, focus.term
    # The other priors are on the columns as they are coded, and not on the levels.
    is_on_levels = fit.recipe.method.name == "auto"
    spread = predictor.prior_spread(term) if term and is_on_levels else None
    if spread is not None:
        signal = information * spread**2
        return np.divide(signal, signal + fit.scale, np.zeros(len(signal)), where=signal > 0)
    left_alone = {*fit.recipe.keep, *fit.recipe.free}
    if fit.unshrunk is None or (term and (term.absorbed or left_alone >= set(term.columns))):
        return np.ones(len(information))
    if fit.posterior is None or not fit.covariance.exists:
        return np.full(len(information), np.nan)
    # Doubt about the prior widens the posterior, but gives a level's data no more weight.
    given_prior = differences.variances(replace(fit.posterior(), shift=None))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.minimum(given_prior / differences.variances(fit.unshrunk().covariance), 1.0)
