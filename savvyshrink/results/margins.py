"""Marginal effects of a GLM's columns on its mean, as statsmodels defines them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.data import Dataset
from savvyshrink.errors import unknown
from savvyshrink.inference.covariance import Covariance
from savvyshrink.linalg.matrices import Array, to_dense
from savvyshrink.results import hypotheses, notes, summary
from savvyshrink.results.predictor import Predictor
from savvyshrink.results.record import Fit
from savvyshrink.results.report import Panel, Report, number
from savvyshrink.results.slopes import Dummies, Effect, describe_columns, effects_at, mean_effects
from savvyshrink.rows.table import Block, sum_blocks

TITLES = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
PLACES = ("overall", "mean", "median", "zero", "all")
# The effects' Jacobian is written out, with a row for each shown column.
MAX_CELLS = 25_000_000


@dataclass(frozen=True)
class _Estimates:
    values: Array
    cov: Array

    @property
    def errors(self) -> Array:
        return np.sqrt(self.cov.diagonal())


class MarginalEffects:
    """What ``get_margeff`` returns, with the attributes of statsmodels' ``DiscreteMargins``.

    As for coefficients, `margeff` and its errors are those of the printed estimate, and the tests
    and intervals are those of the unshrunk fit. A separated column has the likelihood ratio's test,
    and the posterior's error and interval if there is one.

    Attributes
    ----------
    margeff : ndarray
        One effect for each column that is not constant; with ``at="all"``, one row for each row.
    """

    def __init__(
        self, results: Any, at: str, method: str, atexog: Any, dummy: bool, count: bool
    ) -> None:
        at, method = _check(str(at).lower(), str(method).lower(), dummy or count)
        self.results, self.margeff_options = results, {"at": at, "method": method}
        dataset, family = results.model.dataset, results.model.irls_family
        rows, shown = dataset.require_rows("get_margeff"), len(dataset.names)
        if shown * dataset.width > MAX_CELLS:
            raise ValueError(
                f"{shown:,} columns are too many for get_margeff. Use effects() for a factor with "
                "many levels, or absorb= it."
            )
        columns = describe_columns(rows, shown)
        self._varying = np.flatnonzero(columns.varies)
        self._names = [dataset.names[at] for at in self._varying]
        is_dummy, is_count = columns.is_dummy & dummy, columns.is_count & count
        factors = _dummies(Predictor(dataset, results.record)) if dummy else []
        effect = Effect(family, method, is_dummy, is_count, factors, _fixed_values(atexog, dataset))
        if at == "all":
            params, varying = results.record.params, self._varying
            each = dataset.evaluate(lambda b: effect.of_rows(b, params)[:, varying], self._names)
            self.margeff = each.to_numpy() if isinstance(each, pd.DataFrame) else each
            return
        average = partial(mean_effects, rows)
        if at != "overall":
            point = columns.means.copy()
            if at == "median":
                point[:shown] = _medians(dataset)
            elif at == "zero":
                point[self._varying] = 0.0
            average = partial(effects_at, point, columns.mean_offset)

        def estimates(fit: Fit) -> _Estimates:
            values, jacobian = average(effect, fit.params)
            with np.errstate(over="ignore", invalid="ignore"):  # Separation can make it infinite.
                cov = _delta_method(fit.covariance, dataset, jacobian, self._varying)
            return _Estimates(values[self._varying], cov)

        own, evidence = results._estimate, results._evidence
        self._own = estimates(replace(own, covariance=results._covariance))
        self._is_shrunk = evidence is not own
        found = estimates(evidence) if self._is_shrunk else self._own
        self.margeff, self._centres, self._errors = self._own.values, found.values, found.errors
        self._statistics = hypotheses.studentise(found.values, found.errors)
        # Where ML is infinite, the delta method finds no slope, and so no error. An effect is zero
        # just when its coefficient is, so the coefficient's test stands in.
        silent = np.isin(self._varying, evidence.iteration.separated)
        self._silent, self._own_errors = silent, self._own.errors
        if silent.any():
            stand_in = estimates(results.posterior._estimate) if own.posterior else None
            self._centres = np.where(silent, self.margeff, self._centres)
            self._errors = np.where(silent, stand_in.errors if stand_in else np.nan, self._errors)
            if stand_in:
                self._own_errors = np.where(silent, stand_in.errors, self._own_errors)
            signed = np.copysign(np.asarray(results.tvalues)[self._varying], self.margeff)
            self._statistics = np.where(silent, signed, self._statistics)

    @property
    def margeff_cov(self) -> Array:
        """The effects' covariance, by the delta method."""
        self._require_errors()
        return self._own.cov

    @property
    def margeff_se(self) -> Array:
        """Their standard errors."""
        self._require_errors()
        return self._own_errors

    @property
    def tvalues(self) -> Array:
        """The unshrunk effects over their standard errors."""
        self._require_errors()
        return self._statistics

    @property
    def pvalues(self) -> Array:
        """Two-sided, from Student's t if the results' `use_t` is set, else the normal."""
        return self.results._tail(self.tvalues)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Lower and upper limits, as two columns."""
        self._require_errors()
        margin = self.results._critical(alpha) * self._errors
        return self._centres[:, None] + np.outer(margin, [-1, 1])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table, under statsmodels' column names, which say z even for a t test."""
        title = TITLES[self.margeff_options["method"]]
        names = title, "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."
        values = self.margeff, self.margeff_se, self.tvalues, self.pvalues, *self.conf_int(alpha).T
        frame = pd.DataFrame(dict(zip(names, values, strict=True)), self._names)
        return frame.rename_axis(columns=self._unit and f"per {self._unit}")

    def summary(self, alpha: float = 0.05) -> Report:
        """The table, to print."""
        frame, options = self.summary_frame(alpha), self.margeff_options
        letter = "t" if self.results.use_t else "z"
        titles = [
            frame.columns[0],
            "std err",
            letter,
            f"P>|{letter}|",
            f"[{alpha / 2:g}",
            f"{1 - alpha / 2:g}]",
        ]
        formats = number, number, "{:.3f}".format, "{:.3f}".format, number, number
        rows = [
            [name, *(show(value) for show, value in zip(formats, values, strict=True))]
            for name, values in zip(self._names, frame.to_numpy().tolist(), strict=True)
        ]
        groups = ["", *["Shrunk"] * 2, *["Unshrunk (ML)"] * 4] if self._is_shrunk else []
        left = {"Dep. Variable": self.results.model.dataset.response, "Fit": self.results.method}
        left |= self._describe_offset()
        header = summary.header(left, {"Method": options["method"], "At": options["at"]})
        rows = [["", *titles], *rows]
        if self._silent.any():
            marks = ["", *np.where(self._silent, "[1]", "")]
            rows = [[*row, mark] for row, mark in zip(rows, marks, strict=True)]
            groups += [""] * bool(groups)
        table = Panel(rows, "l" + "r" * (len(rows[0]) - 1), groups=groups)
        by_posterior = any(self._silent) and self.results.record.posterior is not None
        remarks = notes.on_marks("ML", by_posterior, any(self._silent & ~np.isnan(self.tvalues)))
        return Report("Marginal Effects", [header, table], list(remarks))

    @property
    def _unit(self) -> str | None:
        """What the effects are per, where a log link makes the offset a unit of the mean."""
        model = self.results.model
        given = model.dataset.offset_columns if model.irls_family.has_log_link else {}
        forms = {"exposure": "{}", "offset": "exp({})"}
        parts = [form.format(given[key] or key) for key, form in forms.items() if key in given]
        return f"unit of {' * '.join(parts)}" if parts else None

    def _describe_offset(self) -> dict[str, str]:
        if self._unit or not self.results.model.dataset.offset_columns:
            return {"Effects per": self._unit} if self._unit else {}
        return {"Offset": "each row's" if self.margeff_options["at"] == "overall" else "its mean"}

    def _require_errors(self) -> None:
        if self.margeff_options["at"] == "all":
            raise ValueError("With at='all' there is only margeff. Use at='overall' for errors.")


def _check(at: str, method: str, is_discrete: bool) -> tuple[str, str]:
    if at not in PLACES:
        raise ValueError(unknown("value of at:", at, PLACES))
    if method not in TITLES:
        raise ValueError(unknown("method", method, TITLES))
    if is_discrete and method.endswith("ex"):
        raise ValueError(
            "A step in a dummy or a count has no elasticity. With dummy= or count=, use "
            "method='dydx' or 'eydx'."
        )
    return at, method


def _dummies(predictor: Predictor) -> list[Dummies]:
    """The factors whose main effects are listed, and are coded by plain dummies."""
    terms = (term for term in predictor.dataset.formula_terms if not term.absorbed)
    return [Dummies.of(predictor, t) for t in terms if t.levels is not None and t.is_one_hot]


def _delta_method(
    covariance: Covariance, dataset: Dataset, jacobian: Array, columns: Array
) -> Array:
    """The covariance of these columns' effects.

    Through the mean, each effect leans a little on every level, even on one that is a whole cluster
    and so has no robust error. That takes away the error of the level's own effect, and no other.
    """
    levels = getattr(covariance.gram, "levels", ())
    if sum(term.columns.start in levels for term in dataset.terms if term.absorbed) > 1:
        # Absorbed effects that were found by iteration have no covariance at all.
        return covariance.matrix(jacobian[columns])
    matrix = replace(covariance, blind=None).matrix(jacobian[columns])
    lacking = covariance.uninformed[columns]
    return np.where(lacking | lacking[:, None], np.nan, matrix)


def _medians(dataset: Dataset) -> Array:
    """Each shown column's median, with repeated rows counted as often as they occur."""
    shown = len(dataset.names)

    def repeated(block: Block) -> list[Array]:
        x = to_dense(block.x, shown)
        return [x if block.counts is None else x.repeat(np.rint(block.counts).astype(int), axis=0)]

    return np.median(np.vstack(sum_blocks(dataset.require_rows("A median"), repeated)), axis=0)


def _fixed_values(atexog: Any, dataset: Dataset) -> dict[int, float]:
    """The value that `atexog` gives to each of the columns that it names, by position."""
    names = list(dataset.names)
    if not isinstance(atexog, Mapping | pd.Series | None):
        if np.size(atexog) != len(names):
            raise ValueError(
                f"atexog must have one value for each of the {len(names)} columns, or be a dict "
                "from some columns' names or positions to their values."
            )
        atexog = dict(enumerate(np.ravel(atexog)))
    positions = {name: at for at, name in enumerate(names)} | {at: at for at in range(len(names))}
    given = {} if atexog is None else dict(atexog.items())
    for key in given.keys() - positions.keys():
        raise ValueError(unknown("column in atexog:", key, names))
    return {positions[key]: float(value) for key, value in given.items()}
