"""Rows held whole or in Dask partitions, behind one interface: map a step, or reduce."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from savvyshrink.design.columns import is_a
from savvyshrink.design.source import open_table
from savvyshrink.errors import unknown

T = TypeVar("T")

# How many summaries one task merges. Each may be k × k.
FAN_IN = 4


@dataclass(frozen=True)
class Whole:
    """Rows in memory, on which each step runs at once."""

    value: Any

    def map(self, step: Callable[[Any], Any]) -> "Whole":
        return Whole(step(self.value))

    def reduce(
        self,
        summarise: Callable[[Any], T],
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any] = lambda summary: summary,
    ) -> Any:
        return finish(summarise(self.value))


@dataclass(frozen=True)
class Partitions:
    """A Dask frame, and the steps that each pass runs on each partition's `Source`.

    A step may give None for a partition without rows, and passes then skip it.
    """

    frame: Any
    steps: tuple[Callable[[Any], Any], ...] = (open_table,)

    def map(self, step: Callable[[Any], Any]) -> "Partitions":
        return Partitions(self.frame, (*self.steps, step))

    def reduce(
        self,
        summarise: Callable[[Any], T],
        merge: Callable[[T, T], T],
        finish: Callable[[T], Any] = lambda summary: summary,
    ) -> Any:
        """One pass. Summaries are merged and finished on the workers."""
        from dask import delayed

        def merge_some(*summaries: Any) -> Any:
            present = [summary for summary in summaries if summary is not None]
            return reduce(merge, present) if present else None

        # One key for the steps, so that the graph holds them once and not once per partition.
        steps = delayed(_Chain((*self.steps, summarise)), traverse=False)
        level = [delayed(_run)(steps, part) for part in self.frame.to_delayed()]
        while len(level) > 1:
            groups = (level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN))
            level = [delayed(merge_some)(*group) for group in groups]
        return delayed(finish)(level[0]).compute()

    def collect_lazily(self, empty: pd.Series | pd.DataFrame) -> Any:
        """A Dask collection of what the steps give, which has the type of `empty`."""
        meta = empty.set_axis(self.frame._meta.index)
        return self.frame.map_partitions(_Chain(self.steps, meta), meta=meta)


Parts: TypeAlias = Whole | Partitions


class _Chain:
    """Steps run one after another, as an object that Dask does not look inside."""

    def __init__(self, steps: tuple[Callable[[Any], Any], ...], default: Any = None) -> None:
        self._steps, self._default, self._token = steps, default, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, value: Any) -> Any:
        for step in self._steps:
            value = step(value)
            if value is None:
                return self._default
        return value


def attach(frame: Any, given: dict[Any, Any]) -> tuple[Any, dict[Any, Any]]:
    """Make each Dask Series a column, and return the values with those names in their place."""
    named = dict(given)
    for option, value in given.items():
        if is_a(value, "dask.dataframe", "Series"):
            named[option] = f"<{option}>"
            frame = frame.assign(**{named[option]: value})
        elif isinstance(value, str) and value not in frame.columns:
            raise ValueError(f"{unknown('column', value, frame.columns)} It is given as {option}.")
        elif not pd.api.types.is_scalar(value):
            raise TypeError(
                f"With a Dask DataFrame, {option} must be a column name or a Series of that frame. "
                "Values in memory cannot be matched to its partitions."
            )
    return frame, named


def select(frame: Any, names: list[Any]) -> Any:
    """Only these columns, so that Dask reads no others. Entries that name none are ignored."""
    return frame[[column for column in frame.columns if column in names]]


def _run(steps: _Chain, partition: pd.DataFrame) -> Any:
    return steps(partition)
