"""Learning a formula's design from clean rows, the same way for one part as for many."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import patsy

from savvyshrink.data.columns import Column
from savvyshrink.data.dataset import Dataset, Sample
from savvyshrink.data.extras import Extras
from savvyshrink.data.frame import ModelFrame, require_some_rows
from savvyshrink.data.limits import check_magnitude
from savvyshrink.data.partitions import Parts, open_parts
from savvyshrink.data.response import Response
from savvyshrink.data.source import Source
from savvyshrink.errors import listing
from savvyshrink.families.support import Support
from savvyshrink.formula.absorption import drop_perfect_fits
from savvyshrink.formula.binding import BoundFormula, bind
from savvyshrink.formula.design import FormulaDesign, by_stage
from savvyshrink.formula.expressions import Expression, Scope
from savvyshrink.formula.layout import lay_out
from savvyshrink.formula.sizes import refuse_wide_smooths
from savvyshrink.formula.survey import Survey, merge_by_key, survey
from savvyshrink.formula.transforms import StatefulCall
from savvyshrink.rows.threads import in_parallel

# From here on, hashing text columns side by side saves more than the threads cost.
MIN_THREADED_ROWS = 100_000


def from_formula(
    formula: str,
    data: Any,
    *,
    env: patsy.EvalEnvironment,
    support: Support,
    extras: Extras,
    subset: Any = None,
    missing: str = "drop",
    absorb: Any = None,
) -> Dataset:
    """Select, convert, align and drop rows, and only then evaluate the formula on them."""
    parts, available, n_rows = open_parts(data)
    bound, is_whole = bind(formula, available, n_rows, env, absorb), n_rows is not None
    variables = bound.variables
    parts, outside = parts.attach(bound.outside, variables)
    parts, given = parts.attach(extras.given() | {"subset": subset})
    subset, attached = given.pop("subset"), replace(extras, **given)

    def clean(source: Source) -> ModelFrame:
        source = source.subset(subset)

        def read(name: Any) -> Column:
            is_outside = name in outside
            column = source.given(outside[name], repr(name)) if is_outside else source.column(name)
            if is_whole and len(source) and column.missing is not None and column.missing.all():
                raise ValueError(
                    f"There are no rows to fit: {column.what} has only missing values."
                )
            return column

        each: Any = in_parallel if is_whole and source.size > MIN_THREADED_ROWS else map
        columns = dict(zip(variables, each(read, variables), strict=True))
        frame = ModelFrame.for_fit(source, columns | attached.read(source), missing)
        return frame.secure(variables) if is_whole else frame

    bound = replace(bound, outside=outside)
    specification = FormulaSpecification(bound, support, extras.offset_columns(), is_whole)
    return specification.learn(parts.map(clean))


@dataclass(frozen=True)
class FormulaSpecification:
    """A formula, what its response may be, and whether one part holds all the rows."""

    formula: BoundFormula
    support: Support
    offset_columns: dict[str, str | None]
    is_whole: bool

    def learn(self, frames: Parts) -> Dataset:
        """Take one pass for each depth of nested transforms, and one more for the levels."""
        formula, names = self.formula, self.formula.syntax.response
        keys = tuple(formula.factors[name].values.key for name in names)
        response, scope = Response(" + ".join(names), keys, self.support), Scope(formula.constants)
        self._refuse_on_partitions([call.term for call in formula.calls if call.transform is None])
        frames = frames.map(partial(ModelFrame.only, keys=formula.variables))
        for stage, expressions in enumerate(by_stage(formula.expressions)):
            if self.is_whole:
                _refuse_lags_across_gaps(expressions, scope, frames.collect())
            frames = frames.map(partial(scope.extend, expressions=expressions))
            frames = frames.map(partial(scope.without_rounding, expressions=expressions))
            frames = frames.map(response.drop_zero_trials)
            if calls := [call for call in formula.calls if call.stage == stage]:
                learned = _memorize(formula, calls, scope, frames)
                scope = replace(scope, learned=scope.learned | learned)

        def look(frames: Parts) -> Survey:
            found: Survey = frames.reduce(partial(survey, formula, scope), operator.add)
            require_some_rows(found.n_rows, found.dropped)
            return found

        found = look(frames)
        self._refuse_on_partitions(sorted(found.row_dependent))
        for name, factor in formula.factors.items():
            low, _, high = found.spans.get(factor.values.key, (0, 0, 0))
            check_magnitude(max(-low, high), repr(name))
        response = response.with_levels([found.factors[name] for name in names])
        levels = {formula.factors[f].values.key: found.factors[f].labels for f in formula.absorbed}
        kept, *lost = drop_perfect_fits(frames, levels, response) if levels else (frames, [], [])
        if kept is not frames:
            frames, found = kept, look(kept)
        singletons, separated = (
            {name: gone for name, gone in zip(formula.absorbed, each, strict=True) if len(gone)}
            for each in lost
        )
        design = replace(_design(formula, scope, found), singletons=singletons, separated=separated)

        def sample(frame: ModelFrame) -> Sample:
            return Sample(frame, response.table(design.matrix(frame), frame) if frame else None)

        about = response.name, response.success, found.dropped, self.offset_columns
        return Dataset(design, frames.map(sample), True, *about, self)

    def _refuse_on_partitions(self, terms: list[str]) -> None:
        if terms and not self.is_whole:
            raise ValueError(
                f"Cannot evaluate {listing(dict.fromkeys(terms))} one partition at a time, since "
                "each row's value depends on the other rows. Use center() or standardize(), or "
                "compute it with Dask as a column of the data."
            )


def _memorize(
    formula: BoundFormula, calls: list[StatefulCall], scope: Scope, frames: Parts
) -> dict[str, Any]:
    def summarise(frame: ModelFrame) -> dict[str, Any]:
        if not len(frame):
            return {}
        summaries = {call.name: call.summarise(scope, frame) for call in calls}
        refuse_wide_smooths(formula, summaries, frame)
        return summaries

    def finish(summaries: dict[str, Any]) -> dict[str, Any]:
        return {call.name: call.finish(summaries[call.name]) for call in calls if summaries}

    return frames.reduce(summarise, merge_by_key, finish)


def _refuse_lags_across_gaps(expressions: list[Expression], scope: Scope, frame: Any) -> None:
    for each in expressions if len(frame) and frame.dropped else ():
        if not each.is_elementwise and scope.depends_on_row_order(each, frame):
            raise ValueError(
                f"The term {each.term!r} depends on the order of the rows, but some were dropped "
                "for missing values or zero weight, which would give others the wrong neighbours. "
                "Compute it as a column of the data first."
            )


def _design(formula: BoundFormula, scope: Scope, found: Survey) -> FormulaDesign:
    """Keep only what the right-hand side needs, since new data has no response."""
    factors = {name: formula.factors[name] for name in formula.syntax.factors + formula.absorbed}
    values = {name: factor.values for name, factor in factors.items()}
    code = " ".join(each.code or "" for each in values.values())
    calls = [call for call in formula.calls if f"learned[{call.name!r}]" in code]
    variables = {name for each in values.values() for name in each.variables}
    numeric = [each for name, each in values.items() if isinstance(found.factors[name], int)]
    return FormulaDesign(
        formula.text,
        values,
        tuple(each for call in calls if call.transform for each in call.inputs),
        Scope(
            {k: v for k, v in scope.constants.items() if f"constant[{k!r}]" in code},
            {call.name: scope.learned[call.name] for call in calls},
        ),
        lay_out(formula.syntax.terms, formula.absorbed, factors, found),
        {name: each for name, each in found.categories.items() if name in variables},
        tuple(name for name in factors if name in found.row_dependent),
        {v: found.spans[v] for each in numeric for v in each.variables if v in found.spans},
    )
