"""A formula with all that it learned, ready to be applied to any rows."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from savvyshrink.data.columns import Column, Labels, any_of, as_numbers, as_operand
from savvyshrink.data.dataset import NewRows, Unseen
from savvyshrink.data.frame import ModelFrame
from savvyshrink.data.levels import encode, encode_declared, encode_known
from savvyshrink.data.source import Source, open_table
from savvyshrink.errors import listing
from savvyshrink.formula.design_info import to_design_info
from savvyshrink.formula.expressions import Expression, Scope
from savvyshrink.formula.layout import Layout
from savvyshrink.formula.matrix import FormulaMatrix
from savvyshrink.formula.products import multiplied
from savvyshrink.formula.transforms import find_penalties
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Kind, Margin, Term

UNSEEN_ADVICE = (
    ", or pass unseen='average' for the factor's average or unseen='nan' for no value. To allow "
    "that for this factor alone, write unseen={{{0!r}: 'average'}}"
)


@dataclass(frozen=True)
class FormulaDesign:
    """The right-hand side of a fitted formula. It holds no training row.

    Attributes
    ----------
    formula : str
    factors : dict of Expression
    inputs : tuple of Expression
        What the stateful transforms are applied to.
    scope : Scope
    layout : Layout
    categories : dict
        The levels, and whether they are ordered, of each Categorical that is computed with.
        New data takes them on, so that ``I(size > "small")`` keeps its meaning.
    row_dependent : tuple of str
        The factors whose value in one row depends on the other rows.
    spans : dict
        The least, mean and greatest training value of each column that a numeric factor reads.
    singletons, separated : dict of Index
        The levels of absorbed factors that were dropped, with their rows, for each reason.
    keeps_blanks : bool
        Whether blank text is a label, as it is to a fit that was saved in format 1.
    """

    formula: str
    factors: dict[str, Expression]
    inputs: tuple[Expression, ...]
    scope: Scope
    layout: Layout
    categories: dict[Hashable, tuple[pd.Index, bool]]
    row_dependent: tuple[str, ...]
    spans: dict[Hashable, tuple[float, float, float]]
    singletons: dict[str, pd.Index] = field(default_factory=dict)
    separated: dict[str, pd.Index] = field(default_factory=dict)
    keeps_blanks: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def variables(self) -> list[Hashable]:
        """The columns that new data must have."""
        return list(dict.fromkeys(v for each in self.factors.values() for v in each.variables))

    def terms(self) -> tuple[Term, ...]:
        variables = {name: multiplied(each, self.scope) for name, each in self.factors.items()}
        return self.layout.terms({name: self._margin(name) for name in self.factors}, variables)

    def design_info(self) -> patsy.DesignInfo:
        def evaluate(name: str, data: Any) -> Array:
            frame = self._evaluate_alone(name, data)
            values = as_operand(frame.columns[self.factors[name].key])
            dtype = object if name in self.layout.levels else np.float64
            return frame.source.spread(np.asarray(values, dtype))

        return to_design_info(self.layout.shown, evaluate)

    def matrix(self, frame: ModelFrame) -> FormulaMatrix:
        """The design of training rows whose factors have been evaluated."""
        values = {name: self._values(name, frame) for name in self.factors}
        return FormulaMatrix(self.layout, values, len(frame))

    def margin_values(self, name: str, data: Any) -> Array:
        frame = self._evaluate_alone(name, data)
        return frame.source.spread(self._as_margin(name, self._values(name, frame)))

    def open(self, new: Any) -> Source:
        """New data. A Series is the only variable if it bears that name, and otherwise one row."""
        if isinstance(new, pd.Series):
            new = new.to_frame() if [new.name] == self.variables else new.to_frame().T
        return open_table(new)

    def apply(self, source: Source, extras: dict[Any, Column], unseen: Unseen) -> NewRows:
        frame = self._without_dropped_levels(self._evaluate(source, extras, unseen), unseen)
        if not len(frame):
            return NewRows(frame, None, {})
        values = {name: self._new_values(name, frame, unseen) for name in self.factors}
        levels = self.layout.levels
        is_new = any_of(values[name] < 0 for name in levels if unseen.of(name) == "nan")
        if is_new is not None:
            frame, values = frame.drop(missing=is_new), {k: v[~is_new] for k, v in values.items()}
        if not len(frame):
            return NewRows(frame, None, {})
        known = values | {name: _or_first(values[name], len(levels[name])) for name in levels}
        x = FormulaMatrix(self.layout, known, len(frame))
        wanted = values.items() if unseen.is_filled else ()
        return NewRows(frame, x, {name: self._as_margin(name, each) for name, each in wanted})

    def needed(self, columns: Any) -> list[Any]:
        """The columns of new data that the formula reads, if it can be applied to them."""
        if self.row_dependent:
            raise ValueError(
                f"Cannot predict on new data: in {listing(self.row_dependent)}, each row's value "
                "depends on the other rows. Use center(), standardize() or fixed bins, or compute "
                "it as a column of the data before fitting."
            )
        for name in self.variables:
            if name not in columns:
                raise ValueError(
                    f"The new data lacks {name!r}, which the formula uses. Add it to the columns "
                    f"that it has: {listing(columns)}."
                )
        return self.variables

    def _margin(self, name: str) -> Margin:
        layout, reads = self.layout, self.factors[name].variables
        if name in layout.levels:
            kind: Kind = "ordered" if name in layout.ordered else "factor"
            levels, positions = layout.levels[name], None
            if name in layout.declared:
                positions = layout.declared[name].get_indexer(levels)
            return Margin(name, kind, len(levels), levels, reads, positions=positions)
        if penalties := self.factors[name].code and find_penalties(name, self.scope.learned):
            return Margin(name, "smooth", layout.sizes[name], None, reads, penalties)
        return Margin(name, "number", layout.sizes[name], None, reads)

    def _evaluate(self, source: Source, extras: dict[Any, Column], unseen: Unseen) -> ModelFrame:
        """Evaluate the factors on the complete rows of new data."""
        source = replace(source, keeps_blanks=self.keeps_blanks)
        columns = {name: source.column(name) for name in self.needed(source.columns)}
        frame = ModelFrame(source).add(columns | extras)
        for name, (levels, ordered) in self.categories.items():
            # A label with no place among the categories cannot be computed with, nor averaged.
            readers = (factor for factor, each in self.factors.items() if name in each.variables)
            if "nan" in map(unseen.of, readers):
                frame = frame.drop(missing=encode(frame.columns[name], levels) < 0)
            codes = encode_known(frame.columns[name], levels, name, ", or pass unseen='nan'")
            frame = frame.add({name: Column(Labels(codes, levels, True, ordered), "", None)})
        for expressions in by_stage([*self.inputs, *self.factors.values()]):
            frame = self.scope.extend(frame, expressions)
        return frame

    def _evaluate_alone(self, name: str, data: Any) -> ModelFrame:
        """Evaluate one factor, on data that need hold only its own variables."""
        factor = self.factors[name]
        alone = replace(
            self,
            factors={name: factor},
            inputs=tuple(each for each in self.inputs if each.term == name),
            categories={k: v for k, v in self.categories.items() if k in factor.variables},
            row_dependent=tuple({name} & {*self.row_dependent}),
        )
        return alone._evaluate(alone.open(data), {}, Unseen())

    def _without_dropped_levels(self, frame: ModelFrame, unseen: Unseen) -> ModelFrame:
        """These have no estimate. The average can stand for a singleton, but not for infinity."""
        singletons = {k: v for k, v in self.singletons.items() if unseen.of(k) != "average"}
        for name, labels in (*singletons.items(), *self.separated.items()):
            key = self.factors[name].key
            if len(frame):
                frame = frame.drop(missing=encode(frame.columns[key], labels) >= 0)
        return frame

    def _new_values(self, name: str, frame: ModelFrame, unseen: Unseen) -> Array:
        """As `_values`, with the codes of `Dataset.evaluate_new` for what `unseen` allows."""
        layout, labels = self.layout, frame.columns[self.factors[name].key]
        if name not in layout.levels:
            return self._values(name, frame)
        levels, raises = layout.levels[name], unseen.of(name) == "raise"
        codes = encode(labels, levels)
        if name in unseen.carried:
            further = encode(labels, unseen.carried[name]).astype(np.intp)
            codes = np.where(further < 0, codes, len(levels) + further)
        if name in layout.declared and (unseen.fills_declared or not raises):
            codes = encode_declared(codes, labels, layout.declared[name])
        if raises and (codes == -1).any():
            encode_known(labels[codes == -1], levels, name, UNSEEN_ADVICE.format(name))
        return codes if name in layout.ordered else np.maximum(codes, -1)

    def _values(self, name: str, frame: ModelFrame) -> Array:
        """A factor's numbers or codes. An unseen level is an error."""
        values, levels = frame.columns[self.factors[name].key], self.layout.levels.get(name)
        if levels is not None:
            return encode_known(values, levels, name)
        if isinstance(values, Labels):
            return as_numbers(Column(values, f"the term {name!r}", None))
        return values

    def _as_margin(self, name: str, values: Array) -> Array:
        is_codes = name in self.layout.levels
        return values if is_codes else values.reshape(len(values), -1).astype(np.float64)


def _or_first(codes: Array, count: int) -> Array:
    """The first level in the place of any label that is not one of the `count` levels."""
    return codes * ((codes >= 0) & (codes < count))


def by_stage(expressions: list[Expression]) -> list[list[Expression]]:
    """Group expressions by how many rounds of learning precede them."""
    last = max((each.stage for each in expressions), default=0)
    return [[each for each in expressions if each.stage == stage] for stage in range(last + 1)]
