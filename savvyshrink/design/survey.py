"""The pass that finds what each factor is: how wide if numeric, and which levels if not."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from savvyshrink.design.batch import Batch
from savvyshrink.design.columns import Column, Labels
from savvyshrink.design.expressions import Expression, Scope
from savvyshrink.design.levels import Tally


@dataclass(frozen=True)
class Survey:
    """What was found in some rows. Surveys add up over partitions.

    Attributes
    ----------
    found : dict
        For each factor, its `Tally` or its number of columns.
    categories, batch_dependent
        As in `FormulaDesign`.
    """

    n_rows: int
    n_missing: int
    n_zero_weight: int
    found: dict[str, Tally | int] = field(default_factory=dict)
    categories: dict[Hashable, tuple[tuple[Any, ...], bool]] = field(default_factory=dict)
    batch_dependent: frozenset[str] = frozenset()

    def __add__(self, other: "Survey") -> "Survey":
        for name in self.categories.keys() & other.categories.keys():
            if self.categories[name] != other.categories[name]:
                raise ValueError(
                    f"The formula computes with {name!r}, whose categories differ between "
                    "partitions. Give it one pd.CategoricalDtype, or convert it to text."
                )
        return Survey(
            self.n_rows + other.n_rows,
            self.n_missing + other.n_missing,
            self.n_zero_weight + other.n_zero_weight,
            merge_by_key(self.found, other.found, _add_findings),
            self.categories | other.categories,
            self.batch_dependent | other.batch_dependent,
        )


def survey(batch: Batch, factors: dict[str, Expression], forced: set[str], scope: Scope) -> Survey:
    """Look at the evaluated factors of one batch. Those under ``C()`` are `forced` to be levels."""
    counts = (len(batch), batch.n_missing, batch.n_zero_weight)
    if not len(batch):
        return Survey(*counts)
    found = {
        name: _examine(name, batch.columns[each.key], name in forced)
        for name, each in factors.items()
    }
    categories = {
        name: (tuple(column.levels.tolist()), column.ordered)
        for each in factors.values()
        for name in each.variables
        if _may_use_categories(each, column := batch.columns[name])
    }
    dependent = {name for name, each in factors.items() if scope.depends_on_other_rows(each, batch)}
    return Survey(*counts, found, categories, frozenset(dependent))


def merge_by_key(
    first: dict[str, Any],
    second: dict[str, Any],
    merge: Callable[[str, Any, Any], Any] = lambda _, a, b: a + b,
) -> dict[str, Any]:
    """Merge the entries that both have. A partition without rows has none."""
    shared = first.keys() & second.keys()
    return first | second | {key: merge(key, first[key], second[key]) for key in shared}


def _may_use_categories(expression: Expression, column: Column) -> bool:
    """Operators see a Categorical's categories only if it is ordered; a function always can."""
    if expression.code is None or not isinstance(column, Labels) or not column.declared:
        return False
    return column.ordered or not expression.is_elementwise


def _examine(name: str, column: Any, is_forced: bool) -> Tally | int:
    if isinstance(column, Labels):
        return Tally.of(column)
    if column.ndim == 1:
        return Tally.of(column) if is_forced or column.dtype == bool else 1
    if is_forced:
        raise ValueError(f"The term {name!r} has several columns, but C() takes one.")
    return column.shape[1]


def _add_findings(name: str, first: Tally | int, second: Tally | int) -> Tally | int:
    if isinstance(first, Tally) and isinstance(second, Tally):
        return first + second
    if first != second:
        raise ValueError(
            f"The term {name!r} differs in type or width between partitions. Give its columns "
            "one type, with astype."
        )
    return first
