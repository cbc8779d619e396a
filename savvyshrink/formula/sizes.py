"""How wide a formula's smooths will be, found before any basis is made."""

import ast
import math
from typing import Any

import numpy as np

from savvyshrink.data.frame import ModelFrame
from savvyshrink.data.levels import examine
from savvyshrink.data.limits import check_smooth, check_terms
from savvyshrink.formula.binding import BoundFormula
from savvyshrink.formula.expressions import blaming
from savvyshrink.formula.splines import learn_te
from savvyshrink.formula.syntax import parse_factor
from savvyshrink.formula.transforms import SPLINES


def refuse_wide_smooths(
    formula: BoundFormula, summaries: dict[str, Any], frame: ModelFrame
) -> None:
    """Hold the least that the terms with smooths can come to against the limits.

    `summaries` are those that the calls of one stage took of this part of the rows.
    """
    smooths = _smooth_widths(formula, summaries)
    if not smooths:
        return

    def spelled(name: str) -> str:
        return ast.unparse(parse_factor(name)) if formula.factors[name].values.code else name

    def width(name: str) -> int:
        factor = formula.factors[name]
        if factor.values.key not in frame.columns:
            return smooths.get(spelled(name), 1)
        found = examine(frame.columns[factor.values.key], factor.is_categorical)
        return found if isinstance(found, int) else len(found.labels) - 1

    terms = [term for term in formula.syntax.terms if smooths.keys() & map(spelled, term)]
    check_terms(len(frame), {":".join(term): math.prod(map(width, term)) for term in terms}, [])


def _smooth_widths(formula: BoundFormula, summaries: dict[str, Any]) -> dict[str, int]:
    """By call. Inner calls come first, so a tensor product is sized before its margins exist."""
    widths: dict[str, int] = {}
    for call in (call for call in formula.calls if call.transform in SPLINES):
        is_tensor = SPLINES[call.transform] is learn_te
        if call.name in summaries:
            ((args, kwargs),) = summaries[call.name]
            with blaming(call.term):
                widths[call.name] = (_tensor_width if is_tensor else _width)(*args, **kwargs)
        else:
            tree: Any = parse_factor(call.name)
            margins = tree.args if is_tensor else ()
            widths[call.name] = math.prod(widths.get(ast.unparse(each), 1) for each in margins)
        check_smooth(call.term, widths[call.name])
    return widths


def _width(x: Any, df: Any = None, knots: Any = (), *_: Any, degree: Any = 0, **__: Any) -> int:
    return int(df or np.size(knots) + degree)


def _tensor_width(*bases: Any, **_: Any) -> int:
    return math.prod(math.prod(np.shape(each)[1:]) for each in bases)
