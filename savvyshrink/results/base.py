"""Results that any shrunk estimate has: coefficients, inference, risk and a summary."""

import copy
import os
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, Self

import numpy as np
import pandas as pd
from scipy import sparse

from savvyshrink.errors import unknown
from savvyshrink.inference.risk import Risk
from savvyshrink.linalg.matrices import Array
from savvyshrink.lookup import loss_matrix
from savvyshrink.results import estimates, hypotheses, notes, summary
from savvyshrink.results.averages import Average, find_averages, listed_rows
from savvyshrink.results.coefficients import CoefficientResults
from savvyshrink.results.report import Panel, Report, count
from savvyshrink.terms import Term


class ShrinkageResults(CoefficientResults):
    """A shrunk estimate ``b + d``, its estimated risk, and the unshrunk fit's evidence.

    Vectors are labelled pandas objects if the input was labelled, and arrays otherwise.
    """

    baseline = "unshrunk"

    @property
    def method(self) -> str:
        """The method's short name."""
        return self.record.recipe.method.name

    @property
    def tuning(self) -> dict[str, Any]:
        """What the method chose, such as ``factor``, ``mu``, ``rho`` or ``alpha``.

        ``"terms"`` is a frame with a row for each term that has a prior: its levels, the prior's
        spread, and its effective degrees of freedom.
        """
        tuning = copy.deepcopy(dict(self.record.tuning))
        if "terms" in tuning:
            tuning["terms"] = pd.DataFrame(tuning["terms"]).set_index("term")
        return tuning

    @property
    def df_resid(self) -> float:
        """The unshrunk fit's residual degrees of freedom, which estimate the scale."""
        return self.record.df_resid

    @property
    def scale(self) -> float:
        """The noise variance or dispersion, from the unshrunk residuals."""
        return self.record.scale

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, ``rank + tr J``."""
        return self.record.risks().edf

    @property
    def llf(self) -> float:
        raise AttributeError("An estimate shrunk without its rows has no likelihood.")

    def predict(self, exog: Any = None) -> Any:
        raise NotImplementedError("A shrunk estimate has no design. Pass its params to its model.")

    def risk(self, loss: Any = "coef") -> Risk:
        """Estimate the expected loss ``(β̃ − β)'Q(β̃ − β)`` of this fit and of the unshrunk one.

        Parameters
        ----------
        loss : "coef", "prediction" or matrix
            Q: the identity, ``X'WX/n``, or any positive semi-definite matrix.
        """
        if not isinstance(loss, str):
            return self.record.risk(loss_matrix(loss, self._names))
        if loss not in notes.LOSS_NAMES:
            raise ValueError(unknown("loss", loss, notes.LOSS_NAMES))
        return getattr(self.record.risks(), loss)

    def summary_frame(
        self, alpha: float = 0.05, eform: bool = False, terms: Any = None
    ) -> pd.DataFrame:
        """The coefficient table as numbers, by default with every coefficient.

        Each row is a coefficient of `params`, and never one of the averages that `summary` shows.
        ``coef`` and ``std_err`` are the shrunk estimate and its error. ``unshrunk``,
        ``statistic``, ``pvalue``, ``lower`` and ``upper`` are the unshrunk fit's. If that has no
        interval for some coefficients, the posterior gives their error and interval, and a
        further column, ``posterior``, is true for them.

        Parameters
        ----------
        alpha, eform, terms
            As for `summary`.
        """
        dataset = self.model.dataset
        columns = np.arange(self._shown) if terms is None else estimates.choose(dataset, terms)[0]
        return self._as_asked(self._frame(columns, alpha, {}), "coef", eform)

    def summary(
        self, title: str | None = None, alpha: float = 0.05, eform: bool = False, terms: Any = None
    ) -> Report:
        """The header, the shrunk estimates beside the unshrunk evidence, the risk, and notes.

        Parameters
        ----------
        title : str, optional
        alpha : float
            One less the level of the intervals.
        eform : bool
            Exponentiate the coefficients and limits, to give rate or odds ratios.
        terms : str or list, optional
            The terms or columns to list, in order. By default all are shown, but a term with more
            than 20 columns, or a spline with 10 or more, takes one line. A coefficient that would
            describe only the reference level of such a term is averaged over its levels, unless
            the term is listed too.
        """
        fit, dataset, baseline = self.record, self.model.dataset, self.baseline
        in_words = notes.in_words(baseline)
        columns, folded = estimates.choose(dataset, terms)
        averages = find_averages(dataset, fit, columns)
        frame = self._as_asked(self._frame(columns, alpha, averages), "coef", eform)
        by_ratio = np.isin(columns, hypotheses.separated(self._evidence)) & frame["pvalue"].notna()
        by_ratio &= ~np.isin(columns, list(averages))
        by_posterior = frame.get("posterior", np.zeros(len(frame), dtype=bool))
        beside = baseline if fit.unshrunk and fit.covariance.exists else None
        tables = [summary.header(*self._header())]
        if len(frame):
            style = summary.Style(beside, self.is_posterior, self.use_t, alpha, eform)
            tables.append(summary.coefficients(frame, np.asarray(by_ratio | by_posterior), style))
        tables += [self._folded(folded)] if folded else []

        remarks = [
            *notes.on_marks(in_words, any(by_posterior), any(by_ratio)),
            *notes.on_intervals(self.is_posterior, bool(beside), in_words, folded),
            *([notes.AVERAGES] if averages else []),
            *self._notes(),
        ]
        if notes.can_estimate_risk(fit, dataset):
            risks = {loss: self.risk(loss) for loss in notes.LOSS_NAMES}
            tables.append(summary.risk_block(risks, baseline))
            remarks += notes.on_risk(fit, risks, in_words) if fit.unshrunk else []
        remarks += notes.on_shrinkage(fit, dataset, in_words)
        remarks += notes.on_errors(self._estimate, dataset, columns[np.asarray(by_posterior)])
        return Report(title or f"{type(self.model).__name__} Results", tables, remarks)

    def plot(
        self, ax: Any = None, alpha: float = 0.05, eform: bool = False, terms: Any = None
    ) -> Any:
        """Draw the coefficients and intervals that `summary` lists, and return the figure."""
        from savvyshrink import plots

        if not self._shown:
            raise ValueError("There are only absorbed effects to draw. Use plot_effects.")
        columns, folded = estimates.choose(self.model.dataset, terms)
        if folded and len(columns) <= 1:
            columns = np.arange(self._shown)  # Or there would be only the intercept to draw.
        if eform:
            self._check_eform()
        averages = find_averages(self.model.dataset, self.record, columns)
        frame = self._frame(columns, alpha, averages)
        if self.is_posterior:
            frame["posterior"] = True
        # A separated coefficient's Wald limits are only where the iteration happened to stop.
        is_open = np.isin(columns, hypotheses.separated(self._evidence))
        is_open = np.where(
            np.isin(columns, list(averages)),
            frame["pvalue"].isna() & frame["lower"].notna(),
            is_open,
        )
        is_open &= ~np.asarray(frame.get("posterior", False))
        frame.loc[is_open, ["lower", "upper"]] = -np.inf, np.inf
        names = {"method": self.method, "baseline": self._compared_with}
        return plots.coefficients(frame, **names, ratios=eform, ax=ax)

    def save(self, fname: str | os.PathLike[str] | BinaryIO, remove_data: bool = False) -> None:
        """Write the results atomically, for `savvyshrink.load`. These results do not change.

        With `remove_data`, the file holds no training row; all but per-row outputs still work.
        """
        model = self.model
        model = model.with_dataset(model.dataset.without_rows()) if remove_data else model
        model.write(fname, self)

    @classmethod
    def load(cls, fname: str | os.PathLike[str] | BinaryIO) -> Self:
        """As `savvyshrink.load`. Load only files that you trust."""
        # Only the package as a whole knows every kind of model.
        results = pkgutil.resolve_name("savvyshrink:load")(fname)
        if not isinstance(results, cls):
            raise TypeError(f"{fname} holds a {type(results).__name__}, not {cls.__name__}.")
        return results

    def remove_data(self) -> None:
        """Let go of the training rows, having worked out all that the summary needs of them."""
        self.record = self.record.evaluated()
        self.model = self.model.with_dataset(self.model.dataset.without_rows())

    def __reduce__(self) -> tuple[Any, ...]:
        return self.model.pickled(self)

    def __copy__(self) -> Self:
        return type(self)(self.model, self.record, self.is_posterior)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Nothing that the copies share can be changed.
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: method={self.method!r}, {self._shown} coefficients>"

    def _check_eform(self) -> None:
        """Raise unless exponentiated coefficients are ratios."""

    def _as_asked(self, frame: pd.DataFrame, estimate: str, eform: bool) -> pd.DataFrame:
        if not eform:
            return frame
        self._check_eform()
        return estimates.exponentiate(frame, estimate)

    @property
    def _compared_with(self) -> str:
        return self.baseline if self.record.unshrunk else self.method

    def _frame(self, columns: Array, alpha: float, averages: Mapping[int, Average]) -> pd.DataFrame:
        fit, evidence = self.record, self._evidence
        labels, rows = listed_rows(self.model.dataset, columns, averages)
        plain = self.unshrunk.record if fit.covariance.exists else fit
        statistics = hypotheses.statistics(evidence, self._shown)[columns]
        unshrunk = hypotheses.where_known(rows @ plain.params, rows, plain.covariance)
        if len(at := np.flatnonzero(np.isin(columns, list(averages)))):
            # Levels may be separated either way, so an infinite average has no sign, nor a test.
            unshrunk[at[np.isinf(unshrunk[at])]] = np.nan
            errors = np.sqrt(evidence.covariance.variances(rows[at]))
            is_tested = evidence.covariance.determined(rows[at])
            centres = np.where(is_tested, rows[at] @ evidence.params, np.nan)
            statistics[at] = hypotheses.studentise(centres, errors)
        table = {
            "coef": rows @ fit.params,
            "unshrunk": unshrunk,
            "statistic": statistics,
            "pvalue": self._tail(statistics),
        }
        spread = self._spread(columns, alpha, at, rows)
        is_silent = ~np.isfinite(table["unshrunk"])
        if fit.posterior and not self.is_posterior and is_silent.any():
            other = self.posterior._spread(columns, alpha, at, rows)
            is_silent &= np.isfinite(other["std_err"])
            spread = {name: np.where(is_silent, other[name], spread[name]) for name in spread}
            spread |= {"posterior": is_silent} if is_silent.any() else {}
        frame = pd.DataFrame(table | spread, labels)
        frame.insert(2, "std_err", frame.pop("std_err"))
        return frame

    def _spread(
        self, columns: Array, alpha: float, averaged: Array, rows: sparse.csr_array
    ) -> dict[str, Array]:
        """The columns' errors and limits, but at the places `averaged` those of the `rows`."""
        limits = self._limits(alpha)[columns]
        errors = np.sqrt(self._covariance.diagonal(self._shown)[columns])
        if len(averaged):
            rows, evidence = rows[averaged], self._evidence
            margin = self._critical(alpha) * np.sqrt(evidence.covariance.variances(rows))
            limits[averaged] = (rows @ evidence.params)[:, None] + np.outer(margin, [-1, 1])
            errors[averaged] = np.sqrt(self._covariance.variances(rows))
        return {"std_err": errors, "lower": limits[:, 0], "upper": limits[:, 1]}

    def _folded(self, terms: Sequence[Term]) -> Panel:
        fit = self._evidence
        tests = [(term.name, hypotheses.term_test(fit, term)) for term in terms]
        table = hypotheses.wald_table(tests, fit, self.use_t).table
        table["levels"] = [term.n_cells for term in terms]
        priors = self.tuning.get("terms", pd.DataFrame()).reindex(columns=["spread", "edf"])
        return summary.folded_terms(table.join(priors), self.use_t)

    def _header(self) -> tuple[dict[str, str], dict[str, str]]:
        left = {"Method": summary.describe_method(self.record), "Covariance Type": "known"}
        return left, {
            "No. Coefficients": count(self._shown),
            "Effective Df": f"{self.edf:.2f}",
        }

    def _notes(self) -> Iterator[str]:
        return notes.on_data(self.record, self.model.dataset, notes.in_words(self.baseline))
