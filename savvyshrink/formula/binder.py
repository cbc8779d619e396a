"""Deciding what each name in a formula stands for: a column, the caller's value, or patsy's."""

import ast
import builtins
import unicodedata
from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from savvyshrink.data.columns import is_a
from savvyshrink.data.levels import as_levels
from savvyshrink.data.source import snapshot
from savvyshrink.errors import unknown
from savvyshrink.formula.expressions import (
    Expression,
    Scope,
    blaming,
    reference,
    references,
    space_of,
)
from savvyshrink.formula.operators import OPERATORS
from savvyshrink.formula.splines import FOR_MGCV
from savvyshrink.formula.syntax import called, parse_factor
from savvyshrink.formula.transforms import SPLINES, StatefulCall, transform_class

PATSY_NAMES = {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
SEQUENCES = (list, tuple, range, np.ndarray, pd.Index, pd.api.extensions.ExtensionArray)
SAFE_OPERATORS = {ast.Mult: "multiply", ast.Pow: "power", ast.BitXor: "xor"}
SAFE_FUNCTIONS = {np.multiply: "multiply", np.power: "power", np.square: "power", pow: "power"}
SAFE_METHODS = {"mul": "multiply", "multiply": "multiply", "pow": "power"}
# What the functions of R and its packages are called here.
FROM_R = {name: f"np.{name}" for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")} | {
    "factor": "C",
    "poly": "I(x**2) or bs",
    "offset": "the offset= argument",
    **dict.fromkeys(("s", "ti", "t2"), FOR_MGCV),
    "ns": "cr",
    "i": "C",
    "fe": "the absorb= argument",
    "cbind": "'successes + failures ~ ...'",
}
# These take a table of values, which is not per-row data whatever its length.
LOOKUP_METHODS = ("map", "isin", "replace", "get")
LOOKUP_FUNCTIONS = ("isin", "cut", "digitize", "interp", "bs", "cr", "cc")
# Each summary, and the number of arguments it takes after the column.
SUMMARIES = dict.fromkeys(("mean", "median", "std", "var", "min", "max", "sum", "len"), 0) | {
    "quantile": 1,
    "percentile": 1,
}


@dataclass(frozen=True)
class Factor:
    """A factor's values. Under ``C()`` it `is_categorical`, and they are its first argument."""

    values: Expression
    is_categorical: bool = False
    contrast: Any = None
    levels: pd.Index | None = None


class Binder(ast.NodeTransformer):
    """Rewrites factors, and collects what they take from outside the data."""

    def __init__(self, columns: Any, n_rows: int | None, env: patsy.EvalEnvironment) -> None:
        self.constants: dict[str, Any] = {}
        self.outside: dict[Hashable, Any] = {}
        self.calls: dict[str, StatefulCall] = {}
        self._columns, self._n_rows, self._caller = columns, n_rows, env.namespace
        self._known: dict[str, Any] = {}
        self._term = ""
        self._holders: set[str] = set()
        self._in_lookup = False

    def bind(self, name: str) -> Factor:
        """Bind one factor."""
        if name.isidentifier() and name in self._columns:
            return Factor(Expression(name, None, (name,)))
        self._term = name
        tree = parse_factor(name)
        # In ``df.x`` the frame only holds a column, and is not itself a variable.
        parts = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute | ast.Subscript))
        self._holders = {ast.unparse(node.value) for node in parts}
        if not (isinstance(tree, ast.Call) and called(tree) == "C" and tree.args):
            return Factor(self._per_row(tree))
        values = self._per_row(tree.args[0])
        return Factor(values, True, *self._categorical_options(tree))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._variable(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        text = ast.unparse(node)
        if text in self._columns and text.partition(".")[0] not in self._columns:
            return reference("column", text)
        return self._fold(text, self.generic_visit(node))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        text = ast.unparse(node)
        node.slice = self.visit(node.slice)
        node.value = self._visit_table(node.value, bool(references(node.slice, "column")))
        return self._fold(text, node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        safe = SAFE_OPERATORS.get(type(node.op))
        if safe and references(node, "column"):
            return ast.Call(ast.Name(safe), [node.left, node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        text, name, is_bare = ast.unparse(node), called(node), isinstance(node.func, ast.Name)
        if is_bare and name == "Q" and len(node.args) == 1:
            return self._variable(self._evaluate(self.visit(node.args[0])))
        if is_bare and name == "C":
            raise ValueError(f"In the term {self._term!r}, C() must be outermost, as in C(x, ...).")
        node.func = self._function(str(name)) if is_bare else self.visit(node.func)
        is_method = bool(references(node.func, "column"))
        function = self._constant_at(node.func)
        if transform_class(function) in SPLINES and self._is_from_mgcv(node, function):
            raise ValueError(f"The term {self._term!r} has mgcv's arguments. Use {FOR_MGCV}.")
        self._visit_arguments(node, name, is_method)
        if transform := transform_class(function):
            keywords = [None if k.arg is None else ast.Constant(k.arg) for k in node.keywords]
            kwargs = ast.Dict(list(keywords), [keyword.value for keyword in node.keywords])
            arguments = ast.Tuple([ast.List(node.args), kwargs])
            node.func = self._learn(text, transform, arguments, node.args)
        elif summarised := self._summarised(node, name, is_method):
            return ast.Call(self._learn(text, None, node, [summarised]), [], [])
        elif safe := _without_overflow(node, function, is_method):
            node = safe
        elif function is patsy.builtins.I and len(node.args) == 1:
            return node.args[0]
        return self._fold(text, node)

    def visit_Lambda(self, node: ast.expr) -> ast.expr:
        raise ValueError(
            f"The term {self._term!r} holds a lambda or a comprehension. Define a function, and "
            "call it in the formula."
        )

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Lambda

    def _per_row(self, tree: ast.expr) -> Expression:
        text = ast.unparse(tree)
        expression = self._expression(self._fold(text, self.visit(tree)))
        if expression.variables:
            return expression
        raise ValueError(
            f"{unknown('column', text, self._columns)} The term {self._term!r} must have one "
            "value for each row of the data."
        )

    def _expression(self, node: ast.expr) -> Expression:
        self.constants |= {name: self._known[name] for name in references(node, "constant")}
        stages = [self.calls[name].stage + 1 for name in references(node, "learned")]
        return Expression(
            self._term,
            None if space_of(node) == "column" else ast.unparse(node),
            references(node, "column"),
            max(stages, default=0),
            self._is_elementwise(node),
        )

    def _variable(self, name: Any) -> ast.expr:
        if name in self._columns:
            return reference("column", name)
        # Python normalises identifiers, so that the micro sign in a name becomes a Greek mu.
        for column in self._columns:
            if unicodedata.normalize("NFKC", str(column)) == name:
                return reference("column", column)
        for namespace in (self._caller, PATSY_NAMES, vars(builtins)):
            if name in namespace:
                return self._admit(name, namespace[name])
        where = "" if name == self._term else f" It is in {self._term!r}."
        raise ValueError(unknown("column", name, self._columns) + where)

    def _function(self, name: str) -> ast.expr:
        """A name that is called is never a column, nor a caller's number such as ``C = 1``."""
        functions = ChainMap(self._patsy_names(), self._caller, vars(builtins))
        if not callable(functions.get(name)):
            advice = f"Use {FROM_R[name]}" if name in FROM_R else "Import or define it"
            raise ValueError(f"Unknown function {name!r} in the term {self._term!r}. {advice}.")
        self._known[name] = functions[name]
        return reference("constant", name)

    def _is_from_mgcv(self, spline: ast.Call, function: Any) -> bool:
        """Whether a spline has one of mgcv's options, or a second variable in place of `df`."""
        others = [] if function is patsy.te else spline.args[1:2]
        return any(keyword.arg in ("k", "bs", "by") for keyword in spline.keywords) or any(
            ast.unparse(each) in self._columns for each in others
        )

    def _patsy_names(self) -> dict[str, Any]:
        """patsy's names, less those that the caller has replaced with a function."""
        return {
            name: value
            for name, value in PATSY_NAMES.items()
            if name in ("C", "I", "Q") or not callable(self._caller.get(name))
        }

    def _categorical_options(self, call: ast.Call) -> tuple[Any, pd.Index | None]:
        """The contrast and levels of ``C()``. They are needed once, so none of it is kept."""

        def options(contrast: Any = None, levels: Any = None) -> tuple[Any, Any]:
            return contrast, None if levels is None else as_levels(list(levels))

        code = ast.unparse(ast.Call(ast.Name("C"), call.args[1:], call.keywords))
        names = ChainMap({"C": options}, self._patsy_names(), self._columns, self._caller)
        with blaming(self._term):
            return eval(code, {}, names)

    def _visit_arguments(self, node: ast.Call, name: str | None, is_method: bool) -> None:
        has_table = name in (LOOKUP_METHODS if is_method else LOOKUP_FUNCTIONS)
        node.args = [
            self._visit_table(argument, has_table and (is_method or position > 0))
            for position, argument in enumerate(node.args)
        ]
        node.keywords = [self._visit_table(keyword, has_table) for keyword in node.keywords]

    def _visit_table(self, node: ast.AST, is_table: bool) -> Any:
        """Visit a node that may be a table to look values up in."""
        outer, self._in_lookup = self._in_lookup, self._in_lookup or is_table
        visited = self.visit(node)
        self._in_lookup = outer
        return visited

    def _summarised(self, node: ast.Call, name: str | None, is_method: bool) -> ast.expr | None:
        """The column in a call such as ``x.mean()`` or ``np.std(x)``."""
        receiver = [node.func.value] if is_method and isinstance(node.func, ast.Attribute) else []
        arguments = receiver + node.args
        is_summary = (
            name in SUMMARIES
            and len(arguments) == SUMMARIES[name] + 1
            and all(keyword.arg != "axis" for keyword in node.keywords)
            and (is_method or _is_standard(self._constant_at(node.func)))
            and bool(references(arguments[0], "column"))
            and self._is_elementwise(arguments[0])
        )
        return arguments[0] if is_summary else None

    def _learn(
        self, name: str, transform: type | None, node: ast.expr, arguments: list[ast.expr]
    ) -> ast.expr:
        whole = self._expression(node)
        inputs = tuple(each for each in map(self._expression, arguments) if each.variables)
        call = StatefulCall(name, self._term, transform, str(whole.code), inputs, whole.stage)
        self.calls.setdefault(name, call)
        return reference("learned", name)

    def _fold(self, text: str, node: Any) -> ast.expr:
        """Evaluate now what reads no column, so that of ``config.power`` only the power is kept."""
        if space_of(node) or references(node, "column") or references(node, "learned"):
            return node
        return self._admit(text, self._evaluate(node))

    def _evaluate(self, node: ast.expr) -> Any:
        with blaming(self._term):
            return Scope(self._known).run(ast.unparse(node))

    def _admit(self, name: str, value: Any) -> ast.expr:
        """Take one of the caller's values, safe from later edits, as a column or a constant."""
        is_whole_frame = isinstance(value, pd.DataFrame) and name not in self._holders
        if not self._in_lookup and (is_whole_frame or self._has_a_value_per_row(value)):
            self.outside[name] = snapshot(value)
            return reference("column", name)
        is_mutable = isinstance(value, list | dict | set | np.ndarray | pd.Series)
        self._known[name] = value.copy() if is_mutable else snapshot(value)
        return reference("constant", name)

    def _has_a_value_per_row(self, value: Any) -> bool:
        if isinstance(value, pd.Series) or is_a(value, "dask.dataframe", "Series"):
            return True
        is_sequence = isinstance(value, SEQUENCES) or is_a(value, "polars", "Series")
        return is_sequence and getattr(value, "ndim", 1) > 0 and len(value) == self._n_rows

    def _constant_at(self, node: ast.expr) -> Any:
        return (
            self._known[references(node, "constant")[0]] if space_of(node) == "constant" else None
        )

    def _is_elementwise(self, node: ast.AST) -> bool:
        if space_of(node):
            return True
        if isinstance(node, ast.Attribute | ast.Subscript | ast.MatMult | ast.List | ast.Tuple):
            return not references(node, "column") and not isinstance(node, ast.MatMult)
        if isinstance(node, ast.Call):
            function = self._constant_at(node.func)
            is_ours = space_of(node.func) == "learned" or getattr(node.func, "id", "") in OPERATORS
            if not (is_ours or isinstance(function, np.ufunc) or function is np.where):
                return False
        return all(map(self._is_elementwise, ast.iter_child_nodes(node)))


def _without_overflow(node: ast.Call, function: Any, is_method: bool) -> ast.Call | None:
    """A call for a product or a power, as one of the operators that are safe on integers."""
    if node.keywords or len(node.args) > 2:
        return None
    if is_method and isinstance(node.func, ast.Attribute) and node.func.attr in SAFE_METHODS:
        return ast.Call(ast.Name(SAFE_METHODS[node.func.attr]), [node.func.value, *node.args], [])
    safe = next((name for known, name in SAFE_FUNCTIONS.items() if function is known), None)
    return ast.Call(ast.Name(safe), node.args, []) if safe else None


def _is_standard(function: Any) -> bool:
    """Whether a function is NumPy's or Python's own, and so does what its name says."""
    return getattr(function, "__module__", None) in ("numpy", "builtins")
