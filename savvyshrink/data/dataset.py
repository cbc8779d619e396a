"""What a model knows of its data: the rows, what their columns mean, and how to read more."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd

from savvyshrink.data.columns import Column
from savvyshrink.data.extras import Extra, Extras, read_groups, split_ways, total_offset
from savvyshrink.data.frame import ModelFrame
from savvyshrink.data.partitions import InMemory, Parts, open_parts
from savvyshrink.data.source import Source, is_pandas, is_partitioned, is_table
from savvyshrink.errors import unknown
from savvyshrink.linalg.matrices import Array
from savvyshrink.rows.table import Block, Matrix, Rows, Table
from savvyshrink.terms import Margin, Term

UNSEEN = ("raise", "average", "nan")
# One of those for every factor, or for each of some by name.
UnseenChoice: TypeAlias = str | Mapping[Any, str]


@dataclass(frozen=True)
class Unseen:
    """How new data is read where a factor has a label that is none of its levels.

    Attributes
    ----------
    choice : str
        One of `UNSEEN`, for every factor that has none of its `own`.
    own : mapping
        The choices for some factors, by their margins' names.
    fills_declared : bool
        Whether a Categorical's categories that had no rows are averaged even under "raise".
    carried : mapping of Index
        The further labels of some factors for which the caller has values, whatever the choice.
    """

    choice: str = "raise"
    own: Mapping[str, str] = field(default_factory=dict)
    fills_declared: bool = False
    carried: Mapping[str, pd.Index] = field(default_factory=dict)

    @classmethod
    def read(cls, given: UnseenChoice, terms: Sequence[Term]) -> "Unseen":
        """From one choice for all, or a mapping from factors or the columns that they read."""
        for choice in given.values() if isinstance(given, Mapping) else [given]:
            if not isinstance(choice, str) or choice not in UNSEEN:
                raise ValueError(unknown("value of unseen=", choice, UNSEEN))
        if not isinstance(given, Mapping):
            return cls(given)
        factors = {m.name: m for term in terms for m in term.margins if m.levels is not None}
        spelled = {"".join(name.split()): name for name in factors}
        by_column, by_name = dict[str, str](), dict[str, str]()
        for key, choice in given.items():
            readers = [name for name, margin in factors.items() if key in margin.reads]
            by_column |= dict.fromkeys(readers, choice)
            if name := spelled.get("".join(str(key).split())):
                by_name[name] = choice
            elif not readers:
                known = [*(read for m in factors.values() for read in m.reads), *factors]
                hint = "" if factors else " This model has no factors."
                raise ValueError(unknown("factor in unseen=:", key, known) + hint)
        return cls(own=by_column | by_name)

    def of(self, factor: str) -> str:
        return self.own.get(factor, self.choice)

    @property
    def is_filled(self) -> bool:
        """Whether rows with such a label may reach the caller, who then fills in their values."""
        averages = "average" in (self.choice, *self.own.values())
        return averages or self.fills_declared or bool(self.carried)


class NewRows(NamedTuple):
    """The complete rows of new data, their design if there are any, and its margins if wanted."""

    frame: ModelFrame
    x: Matrix | None
    margins: dict[str, Array]


class Design(Protocol):
    """What the columns are, and how to make them from new data. It holds no training row."""

    @property
    def formula(self) -> str | None: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def width(self) -> int: ...

    @property
    def spans(self) -> dict[Any, tuple[float, float, float]]: ...

    def terms(self) -> tuple[Term, ...]: ...

    def margin_values(self, name: str, data: Any) -> Array: ...

    def design_info(self) -> Any: ...

    def open(self, new: Any) -> Source:
        """New data in memory, whatever its shape."""

    def needed(self, columns: Any) -> list[Any]:
        """Which of the columns of new data it reads."""

    def apply(self, source: Source, extras: dict[Any, Column], unseen: Unseen) -> NewRows: ...


class Specification(Protocol):
    """What the user asked for, which has yet to see the rows."""

    def learn(self, frames: Parts) -> "Dataset":
        """Learn the design from parts that are each a `ModelFrame`."""


class Sample(NamedTuple):
    """The rows of one part: as named columns, and as numbers if there are any."""

    frame: ModelFrame
    table: Table | None

    def evaluate(self, fn: Callable[..., Array], columns: Sequence[str] | None) -> Array:
        if self.table is None:
            return _no_values(columns)
        return self.table.reduce(lambda table: table.per_row(fn), operator.add)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Clean rows and their labels.

    Attributes
    ----------
    design : ArrayDesign or FormulaDesign
    samples : InMemory or Partitions, optional
        Parts that are each a `Sample`.
    labelled : bool
        Whether outputs are pandas objects.
    response : str
        The response's name.
    success : str, optional
        The label that is modelled as 1, if the response has two levels.
    dropped : Counter
        How many rows were dropped for each reason.
    offset_columns : dict
        Which of offset and exposure the fit had, each with its column's name if it was given one.
    specification : Specification, optional
        What made this dataset, and can make it again from fewer rows.
    """

    design: Design
    samples: Parts | None
    labelled: bool
    response: str
    success: str | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    offset_columns: dict[str, str | None] = field(default_factory=dict)
    specification: Specification | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the design's columns, less the absorbed ones, which come last."""
        return self.design.names

    @property
    def width(self) -> int:
        """The number of the design's columns, absorbed ones included. It builds no names."""
        return self.design.width

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """What the columns stand for."""
        return self.design.terms()

    @cached_property
    def margins(self) -> dict[str, Margin]:
        """What the terms multiply together, by name."""
        return {margin.name: margin for term in self.terms for margin in term.margins}

    @property
    def spanned_terms(self) -> tuple[Term, ...]:
        """The terms, and after them those that absorbed effects imply."""
        return (*self.terms, *dict.fromkeys(each for term in self.terms for each in term.implied))

    @property
    def formula_terms(self) -> tuple[Term, ...]:
        """The terms, if they say more than that each column is one."""
        return self.terms if self.formula else ()

    @property
    def formula(self) -> str | None:
        return self.design.formula

    @cached_property
    def design_info(self) -> Any:
        """A formula's design in patsy's terms, or None."""
        return self.design.design_info()

    @property
    def n_separated(self) -> int:
        """The rows dropped for an absorbed level whose responses are all 0, or all 1."""
        return self.dropped["separated"]

    @property
    def spans(self) -> dict[Any, tuple[float, float, float]]:
        """The least, mean and greatest value of each column that a formula reads as a number."""
        return self.design.spans

    def margin_values(self, name: str, data: Any) -> Array:
        """One margin's level codes, or its (rows, size) numbers, from the columns that it reads."""
        return self.design.margin_values(name, data)

    @property
    def rows(self) -> Rows | None:
        """A `Table` in memory, partitions that each make one, or None."""
        return self.samples and self.samples.map(lambda sample: sample.table).collect()

    @property
    def sample(self) -> Sample | None:
        """All the rows, if they are in memory."""
        return self.samples.value if isinstance(self.samples, InMemory) else None

    @property
    def index(self) -> pd.Index | None:
        """The labels of the rows in use, if they are in memory and outputs are labelled."""
        return self.sample.frame.source.labels if self.labelled and self.sample else None

    def require_rows(self, purpose: str) -> Rows:
        """The rows, or an error that says that `purpose` needs them."""
        return self._require_samples(purpose).map(lambda sample: sample.table).collect()

    def reading(self) -> AbstractContextManager[None]:
        """Every pass checks borrowed memory for edits. The passes inside this share one check."""
        return self.sample.frame.guard.reading() if self.sample else nullcontext()

    def with_groups(self, groups: Any, ordered: bool = False) -> "Dataset":
        """The same data with cluster ids. A row without an id is missing, like any other.

        If `ordered`, the ids are times, and keep their order.
        """
        samples, ways = self._require_samples("Clustering").attach(split_ways(groups))

        def add_ids(sample: Sample) -> Sample:
            ids = read_groups(sample.frame.source, ways.values(), ordered)
            table = sample.table and replace(sample.table, groups=np.asarray(ids.values))
            return Sample(sample.frame.add({Extra.GROUPS: ids}), table)

        samples = samples.map(add_ids)
        if samples.reduce(lambda sample: sample.frame.dropped, operator.add) == self.dropped:
            return replace(self, samples=samples)
        if self.specification is None:
            raise ValueError(
                "There are missing values in groups, and a model that was loaded from a file "
                "cannot drop rows. Make the model again from the data."
            )
        with self.reading():
            return self.specification.learn(samples.map(lambda sample: sample.frame))

    def evaluate(self, fn: Callable[..., Array], columns: Sequence[str] | None = None) -> Any:
        """What `fn` gives for each block of training rows: one value a row, or one per column."""
        labelled = self.labelled

        def evaluate(sample: Sample) -> Any:
            values = sample.evaluate(fn, columns)
            return _label(values, sample.frame.source.labels, columns) if labelled else values

        samples = self._require_samples("A value for each training row")
        return samples.map(evaluate).collect(_label(_no_values(columns), None, columns))

    def evaluate_new(
        self,
        new: Any,
        fn: Callable[..., Array],
        columns: Sequence[str] | None = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        unseen: Unseen | UnseenChoice = "raise",
        check: Callable[[Iterable[Any]], None] | None = None,
    ) -> Any:
        """As `evaluate`, for each row of `new`, with NaN where an input is missing.

        A label that is no level is an error, or is missing, or is filled in, as `unseen` says. For
        the last, a block holds the first level in its place, and `fn` has a second argument: each
        margin's values in the block, as from `margin_values`. The code of such a label is -1, or
        -2 - p for the category at place p of an ordered Categorical. Carried labels are numbered
        on from the levels.

        `check` is given all the blocks of each part, paired with those values.
        """
        reading = unseen if isinstance(unseen, Unseen) else Unseen.read(unseen, self.formula_terms)
        design, labelled = self.design, is_table(new) or is_pandas(new) or is_partitioned(new)
        extras = Extras(weights, offset=offset, exposure=exposure).completed(self.offset_columns)
        parts, available, _ = open_parts(new, design.open)
        parts, given = parts.attach(extras.given(), design.needed(available))
        extras = replace(extras, **given)

        def evaluate(source: Source) -> Any:
            frame, x, margins = design.apply(source, extras.read(source), reading)
            weights, offset = frame.columns.get(Extra.WEIGHTS), total_offset(frame.columns)
            table = None if x is None else Table(x, np.zeros(len(frame)), weights, offset=offset)
            if table is not None and check:
                check(_blocks(table, margins))
            if table is not None and reading.is_filled:
                values = np.concatenate([fn(*each) for each in _blocks(table, margins)])
            else:
                values = Sample(frame, table).evaluate(fn, columns)
            values = frame.source.spread(values)
            return _label(values, source.labels, columns) if labelled else values

        return parts.map(evaluate).collect(_label(_no_values(columns), None, columns))

    def without_rows(self) -> "Dataset":
        """A dataset that holds nothing of any training row, and still reads new data."""
        return replace(self, samples=None, specification=None)

    def _require_samples(self, purpose: str) -> Parts:
        if self.samples is None:
            raise ValueError(
                f"{purpose} needs the rows, which this model does not hold: it was made from "
                "summary statistics, or stored without its data. Fit it to the rows."
            )
        return self.samples


def _blocks(table: Table, margins: dict[str, Array]) -> Iterable[tuple[Block, dict[str, Array]]]:
    return ((table.block(at), {k: v[at] for k, v in margins.items()}) for at in table.slices())


def _label(values: Array, index: pd.Index | None, columns: Sequence[str] | None) -> Any:
    if columns is None:
        return pd.Series(values, index, copy=False)
    return pd.DataFrame(values, index, list(columns), copy=False)


def _no_values(columns: Sequence[str] | None) -> Array:
    return np.empty((0,) if columns is None else (0, len(columns)))
