"""Several methods' fits of one model, side by side."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.errors import listing, unknown
from savvyshrink.estimators.table import ML, OLS, find_method
from savvyshrink.results.averages import Average, find_averages, listed_rows
from savvyshrink.results.estimates import choose
from savvyshrink.results.notes import AVERAGES, NO_CLUSTERED_RISK, can_estimate_risk
from savvyshrink.results.regression import RegressionResults
from savvyshrink.results.report import Panel, Report, number
from savvyshrink.terms import Term

_STATISTICS: dict[str, Callable[[RegressionResults], float]] = {
    "SURE (coef)": lambda results: results.risk("coef").sure,
    "SURE (prediction)": lambda results: results.risk("prediction").sure,
    "edf": lambda results: results.edf,
    "AIC": lambda results: results.aic,
    "deviance": lambda results: results.deviance,
}
_CRITERIA = {
    "prediction": "SURE (prediction)",
    "coef": "SURE (coef)",
    "aic": "AIC",
    "deviance": "deviance",
}


class Comparison:
    """What `compare` returns. ``table["GSR"]`` is that method's results.

    Attributes
    ----------
    fits : dict
        The results of each method that worked.
    failures : dict
        Why each other method did not.
    """

    def __init__(self, outcomes: Mapping[str, RegressionResults | str]) -> None:
        self._methods = list(outcomes)
        self.fits = {name: fit for name, fit in outcomes.items() if not isinstance(fit, str)}
        self.failures = {name: why for name, why in outcomes.items() if isinstance(why, str)}

    def __getitem__(self, method: str) -> RegressionResults:
        name = find_method(method, ML if ML.name in self._methods else OLS).name
        if name in self.failures:
            raise KeyError(f"{name} gave no fit: {self.failures[name]}")
        if name not in self.fits:
            raise KeyError(f"{name} was not among the methods compared.")
        return self.fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    def best(self, criterion: str = "prediction") -> RegressionResults:
        """The fit with the lowest "prediction" or "coef" SURE, "aic" or "deviance".

        Having won a contest, its SURE is optimistic. Fits that did not converge are passed over,
        unless none did.
        """
        if str(criterion).lower() not in _CRITERIA:
            raise ValueError(unknown("criterion", criterion, _CRITERIA))
        statistic = _STATISTICS[_CRITERIA[criterion.lower()]]
        fits = [fit for fit in self.fits.values() if _converged(fit)] or list(self.fits.values())
        values = np.array([statistic(fit) for fit in fits])
        if np.isnan(values).all():
            raise ValueError(f"No method has a value of {criterion!r}. The summary says why.")
        return fits[np.nanargmin(values)]

    def to_frame(self) -> pd.DataFrame:
        """A column for each method: its coefficients, then both SUREs, edf, AIC and deviance."""
        columns = {
            name: [*np.asarray(fit.params), *(statistic(fit) for statistic in _STATISTICS.values())]
            for name, fit in self.fits.items()
        }
        names = next((fit.model.dataset.names for fit in self.fits.values()), ())
        return pd.DataFrame(columns, [*names, *_STATISTICS]).reindex(columns=self._methods)

    def summary(self, terms: Any = None) -> Report:
        """The table, with the reason for each method that has no fit.

        `terms` names the terms or columns to list. By default, large terms are left out.
        """
        frame, folded, averages = self.to_frame(), list[Term](), dict[int, Average]()
        if self.fits:
            first = next(iter(self.fits.values()))
            dataset = first.model.dataset
            columns, folded = choose(dataset, terms)
            averages = find_averages(dataset, first.record, columns)
            labels, contrasts = listed_rows(dataset, columns, averages)
            listed = {name: contrasts @ fit.record.params for name, fit in self.fits.items()}
            frame = pd.concat([pd.DataFrame(listed, labels), frame.iloc[-len(_STATISTICS) :]])
            frame = frame[self._methods]
        rows = [
            [str(label), *("-" if np.isnan(value) else number(value) for value in values)]
            for label, values in zip(frame.index, frame.to_numpy(dtype=float).tolist(), strict=True)
        ]
        rows.insert(-len(_STATISTICS), [""] * (len(self._methods) + 1))
        notes = [f"{name}: {reason}" for name, reason in self.failures.items()]
        notes += [
            f"{name} did not converge ({fit.record.iteration.stop_reason})."
            for name, fit in self.fits.items()
            if fit.record.iteration and not _converged(fit)
        ]
        if any(not can_estimate_risk(f.record, f.model.dataset) for f in self.fits.values()):
            notes.append(NO_CLUSTERED_RISK)
        if folded:
            large = listing(term.name for term in folded)
            notes.append(f"Too large to list: {large}. Use to_frame(), or terms= in summary().")
        notes += [AVERAGES] if averages else []
        notes.append("The SURE of a method chosen for having the lowest is optimistic.")
        table = Panel([["", *self._methods], *rows], "l" + "r" * len(self._methods))
        return Report("Comparison of Shrinkage Methods", [table], notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw each method's SURE relative to the unshrunk fit's risk, and return the figure."""
        from savvyshrink import plots

        ratios = {
            loss: {name: fit.risk(loss).ratio for name, fit in self.fits.items()}
            for loss in ("coef", "prediction")
        }
        baseline = next((fit.baseline for fit in self.fits.values()), OLS.name)
        return plots.risks(pd.DataFrame(ratios), baseline=baseline, ax=ax)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _converged(results: RegressionResults) -> bool:
    return getattr(results, "converged", True)
