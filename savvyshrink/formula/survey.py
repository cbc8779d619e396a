"""The pass that finds what each factor is: how wide if numeric, and which levels if not."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from savvyshrink.data.columns import Labels, Values, as_labels
from savvyshrink.data.frame import ModelFrame
from savvyshrink.data.levels import LevelCounts, examine
from savvyshrink.formula.binding import BoundFormula
from savvyshrink.formula.expressions import Expression, Scope
from savvyshrink.formula.implied import Fixed, find_fixed, still_fixed


@dataclass(frozen=True)
class Survey:
    """What was found in some rows. Surveys add up over partitions.

    Attributes
    ----------
    factors : dict
        For each factor, its `LevelCounts` or its number of columns.
    spans : dict
        The least, mean and greatest value of the numeric factors and their variables, by key.
    fixed : dict
        For each absorbed factor, the factors of interactions that are constant within its levels.
    categories, row_dependent
        As in `FormulaDesign`.
    """

    n_rows: int
    dropped: Counter[str]
    factors: dict[str, Any]
    categories: dict[Any, Any]
    row_dependent: frozenset[str]
    spans: dict[Any, tuple[float, float, float]]
    fixed: dict[str, dict[str, Fixed]]

    def __add__(self, other: "Survey") -> "Survey":
        def join(_: Any, a: Any, b: Any) -> tuple[float, float, float]:
            share = other.n_rows / (self.n_rows + other.n_rows)
            return min(a[0], b[0]), a[1] + share * (b[1] - a[1]), max(a[2], b[2])

        return Survey(
            self.n_rows + other.n_rows,
            self.dropped + other.dropped,
            merge_by_key(self.factors, other.factors, _add_findings),
            merge_by_key(self.categories, other.categories, _same_categories),
            self.row_dependent | other.row_dependent,
            merge_by_key(self.spans, other.spans, join),
            merge_by_key(self.fixed, other.fixed, lambda _, a, b: still_fixed(a, b)),
        )


def survey(formula: BoundFormula, scope: Scope, frame: ModelFrame) -> Survey:
    """Look at the evaluated factors of one part."""
    factors, categories, dependent = {}, {}, set()
    for name, factor in formula.factors.items() if len(frame) else ():
        expression, values = factor.values, frame.columns[factor.values.key]
        if factor.is_categorical and getattr(values, "ndim", 1) > 1:
            raise ValueError(f"The term {name!r} has several columns, but C() takes one.")
        factors[name] = examine(values, factor.is_categorical, factor.levels)
        for variable in expression.variables:
            if _may_use_categories(expression, labels := frame.columns[variable]):
                categories[variable] = (labels.levels, labels.ordered)
        if scope.depends_on_other_rows(expression, frame):
            dependent.add(name)
    numeric = [
        formula.factors[name].values for name, each in factors.items() if isinstance(each, int)
    ]
    read = {key: frame.columns[key] for each in numeric for key in (*each.variables, each.key)}
    spans = {
        name: (float(x.min()), float(x.mean(dtype=np.float64)), float(x.max()))
        for name, x in read.items()
        if isinstance(x, np.ndarray) and x.ndim == 1
    }
    fixed = _find_fixed(formula, frame, factors) if len(frame) else {}
    return Survey(
        len(frame), frame.dropped, factors, categories, frozenset(dependent), spans, fixed
    )


def _find_fixed(
    formula: BoundFormula, frame: ModelFrame, found: dict[str, Any]
) -> dict[str, dict[str, Fixed]]:
    def values(name: str) -> Values:
        column = frame.columns[formula.factors[name].values.key]
        return column if isinstance(found[name], int) else as_labels(column)

    terms, written = formula.syntax.terms, set(formula.syntax.terms)
    # In a pair, a factor whose main effect is written leaves nothing to imply.
    crossed = dict.fromkeys(
        f for term in terms for f in term if len(term) > 2 or (f,) not in written
    )
    return {
        absorbed: {
            name: each for name in crossed if (each := find_fixed(values(absorbed), values(name)))
        }
        for absorbed in formula.absorbed
    }


def _may_use_categories(expression: Expression, values: Values) -> bool:
    """Operators see a Categorical's categories only if it is ordered; a function always can."""
    if expression.code is None or not isinstance(values, Labels) or not values.declared:
        return False
    return values.ordered or not expression.is_elementwise


def merge_by_key(
    first: dict[Any, Any], second: dict[Any, Any], merge: Any = None
) -> dict[Any, Any]:
    """Add, or else `merge`, the entries that both have. A partition without rows has none."""
    pairs = ((key, first[key], second[key]) for key in first.keys() & second.keys())
    return first | second | {key: merge(key, a, b) if merge else a + b for key, a, b in pairs}


def _add_findings(name: str, first: Any, second: Any) -> Any:
    if isinstance(first, LevelCounts) and isinstance(second, LevelCounts):
        return first + second
    if first != second:
        raise ValueError(
            f"The term {name!r} differs in type or width between partitions. Give its columns "
            "one type, with astype."
        )
    return first


def _same_categories(name: str, first: Any, second: Any) -> Any:
    if not first[0].equals(second[0]):
        raise ValueError(
            f"The formula computes with {name!r}, whose categories differ between "
            "partitions. Give it one pd.CategoricalDtype, or convert it to text."
        )
    return first
