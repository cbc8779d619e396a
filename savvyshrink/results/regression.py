"""What the results of linear models and GLMs share: measures of fit, and per-row outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from savvyshrink.data.dataset import Unseen, UnseenChoice
from savvyshrink.errors import ShrinkageWarning, warn
from savvyshrink.linalg.matrices import Array
from savvyshrink.results import effects, foreign, summary
from savvyshrink.results.base import ShrinkageResults
from savvyshrink.results.collinearity import Dependencies
from savvyshrink.results.focus import find_focus
from savvyshrink.results.prediction import COLUMNS, Describe, Prediction, lacks_errors
from savvyshrink.results.predictor import Predictor
from savvyshrink.results.record import Goodness
from savvyshrink.results.report import count
from savvyshrink.results.unseen import Averaging, Margins, Spreads, moved
from savvyshrink.rows.table import Block
from savvyshrink.terms import Margin

_NO_MARGINS: Margins = {}


class RegressionResults(ShrinkageResults):
    """Results of a model with a response. Criteria count `edf`, not the number of columns."""

    @property
    def nobs(self) -> float:
        """The number of rows used, counting frequency weights."""
        return self.record.nobs

    @property
    def k_constant(self) -> int:
        """1 if the columns span a constant, else 0."""
        return int(self.record.constant is not None)

    @property
    def df_model(self) -> float:
        """The rank of the design, less its constant."""
        return float(self.record.covariance.gram.rank - self.k_constant)

    @property
    def deviance(self) -> float:
        """The deviance; in a linear model, the weighted residual sum of squares."""
        return self._goodness.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of a constant fit with the same weights and offset."""
        return self._goodness.null_deviance

    @property
    def rsquared(self) -> float:
        """``1 − deviance / null_deviance``; 1 for an exact fit to a constant response."""
        if self.null_deviance == 0:
            return 1.0 if self.deviance == 0 else -np.inf
        return 1 - self.deviance / self.null_deviance

    @property
    def rsquared_adj(self) -> float:
        """``1 − (1 − R²)(n − 1)/(n − edf)``, with n for n − 1 if there is no constant."""
        if self.nobs <= self.edf:
            return np.nan
        return 1 - (1 - self.rsquared) * (self.nobs - self.k_constant) / (self.nobs - self.edf)

    @property
    def llf(self) -> float:
        """The log-likelihood at `params`."""
        return self._goodness.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the constant fit."""
        return self._goodness.llnull

    @property
    def aic(self) -> float:
        """``−2 llf + 2 edf``."""
        return 2 * (self.edf - self.llf)

    @property
    def bic(self) -> float:
        """``−2 llf + log(n) edf``."""
        return float(np.log(self.nobs) * self.edf - 2 * self.llf)

    @property
    def fittedvalues(self) -> Any:
        """The fitted mean of each training row."""
        return self.predict()

    @foreign.hidden_from_anova
    def effects(
        self, term: str, base: Any = None, eform: bool = False, alpha: float = 0.05, at: Any = None
    ) -> pd.DataFrame:
        """The effect of each level of a factor, or of a number along a grid.

        An effect is a difference in the linear predictor, with all other factors averaged over
        their levels and all other numbers at their means. It does not depend on any coding.

        Parameters
        ----------
        term : str
            A factor, a number or an interaction. A cell's effect includes its factors' main
            effects, and a factor times a number gives each level's slope.
        base : level, tuple of levels or number, optional
            Where the effect is zero. By default, effects are measured from the equal-weight
            average of the levels, and a curve from its mean over the training rows.
        eform : bool
            Exponentiate, to give relativities or odds ratios.
        alpha : float
            One less the level of the intervals.
        at : array, optional
            The points of a curve. By default, 100 across the training range.

        Returns
        -------
        DataFrame
            ``effect``, ``std_err``, ``lower``, ``upper`` and ``unshrunk``, with the posterior's
            errors if the method has one. Levels also have ``nobs`` and ``credibility``, and in a
            GLM ``exposure``, ``observed``, ``expected`` and ``expected_at_average``. The last is
            without the level's own effect, so ``observed`` over it is the standardised ratio.
        """
        predictor, source = self._predictor, self._with_prior
        focus, critical = find_focus(predictor, term), source._critical(alpha)
        table = effects.tabulate(predictor, focus, source._estimate, critical, base, at)
        return self._as_asked(table, "effect", eform)

    def plot_effects(
        self,
        term: str,
        base: Any = None,
        eform: bool = False,
        alpha: float = 0.05,
        at: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw `effects`, and return the figure.

        A number gets its curve and band, and a factor its levels in rank order. They keep their
        own order if they are ordered, dates, or numbers of which some are negative. So do up to 40
        that are any numbers, or those of a GLM that has an exposure or `eform` set. A GLM then
        shows their exposure as bars.
        """
        from savvyshrink import plots
        from savvyshrink.plots.effects import MOST_NAMED

        if eform:
            self._check_eform()
        table = self.effects(term, base, alpha=alpha, at=at)
        focus = find_focus(self._predictor, term)
        is_tariff = "exposure" in table and (eform or bool(self.model.dataset.offset_columns))
        has_order = all(map(_has_order, focus.factors))
        if len(table) <= MOST_NAMED:
            has_order = is_tariff or any(_has_order(m) or _is_numbered(m) for m in focus.factors)
        draw = plots.curve if focus.variables else plots.profile if has_order else plots.caterpillar
        return draw(table, method=self.method, baseline=self._compared_with, ratios=eform, ax=ax)

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self.model.dataset, self.record)

    @property
    def _with_prior(self) -> Self:
        """For errors that hold on average over levels: the posterior, if there is one."""
        return self.posterior if self.record.posterior else self

    @property
    def _goodness(self) -> Goodness:
        assert self.record.goodness
        return self.record.goodness()

    def _per_row(
        self,
        evaluate: Callable[..., Array],
        exog: Any = None,
        columns: Sequence[str] | None = None,
        reading: Mapping[str, Any] | None = None,
        **sides: Any,
    ) -> Any:
        """Evaluate new rows, or the training rows if there are none."""
        if exog is not None:
            return self.model.dataset.evaluate_new(
                exog, evaluate, columns, **(reading or {}), **sides
            )
        for name, value in sides.items():
            if value is not None:
                raise ValueError(f"{name} goes with new data. Pass the rows to predict, too.")
        return self.model.dataset.evaluate(evaluate, columns)

    def _reading(self, exog: Any, given: UnseenChoice) -> tuple[dict[str, Any], Averaging | None]:
        """The options with which to read new rows, and what fills in levels that have no column."""
        fit, terms = self.record, self.model.dataset.formula_terms
        # A prior on the levels also speaks for a Categorical's categories that have no rows.
        has_declared = any(m.positions is not None for term in terms for m in term.margins)
        unseen = replace(
            Unseen.read(given, terms),
            fills_declared=fit.recipe.method.pools and has_declared,
            carried=fit.carried.levels if fit.carried else {},
        )
        if exog is None:
            return {}, None
        averaging = Averaging.of(self._predictor) if unseen.is_filled else None
        dependencies = Dependencies.of(self.model.dataset, fit, averaging)
        return {"unseen": unseen, "check": dependencies and dependencies.check}, averaging

    def _predict(
        self, transform: Callable[[Array], Array], exog: Any, given: UnseenChoice, **sides: Any
    ) -> Any:
        params, (reading, averaging) = self.record.params, self._reading(exog, given)

        def evaluate(block: Block, margins: Margins = _NO_MARGINS) -> Array:
            return transform(moved(block, params, averaging.moves(margins) if averaging else ()))

        return self._per_row(evaluate, exog, None, reading, **sides)

    def _prediction(
        self, describe: Describe, exog: Any, given: UnseenChoice, **sides: Any
    ) -> Prediction:
        params, scale, covariance = self.record.params, self.scale, self._covariance
        variance = covariance.of_rows()
        reading, averaging = self._reading(exog, given)
        spreads = averaging and Spreads.of(self._predictor)
        for_new = self._with_prior._covariance if averaging else covariance

        def evaluate(block: Block, margins: Margins = _NO_MARGINS) -> Array:
            moves = list(averaging.moves(margins)) if averaging else []
            variances = variance(block.x)
            for move in moves:
                variances[move.rows] = move.variances(block.x, for_new)
            variances += spreads.of_rows(margins) if spreads else 0.0
            noise = scale / (np.ones(len(block.y)) if block.weights is None else block.weights)
            return np.column_stack([moved(block, params, moves), variances, noise])

        rows = self._per_row(evaluate, exog, COLUMNS, reading, **sides)
        is_blind = covariance.meat and covariance.blind is not None
        if is_blind and self.record.posterior and not self.is_posterior and lacks_errors(rows):
            warn(
                f"Some predictions have no {self.cov_type} error, as when they rest on a level "
                "that is one cluster or one row. Use res.posterior.get_prediction instead.",
                ShrinkageWarning,
            )
        df = max(self.df_resid, (self if self.df_resid else self._with_prior).df_resid_inference)
        return Prediction(rows, describe, self.use_t, df)

    def _describe(self, **family: str) -> dict[str, str]:
        """The left side of the summary's header."""
        return {
            "Dep. Variable": self.model.dataset.response,
            **family,
            "Method": summary.describe_method(self.record),
            "No. Observations": count(self.nobs),
            "Df Residuals": count(self.df_resid),
            "Df Model": count(self.df_model),
            "Effective Df": f"{self.edf:.2f}",
            "Covariance Type": self.cov_type,
        }

    def _criteria(self) -> dict[str, str]:
        values = {"Log-Likelihood": self.llf, "AIC": self.aic, "BIC": self.bic}
        return {label: f"{value:.2f}" for label, value in values.items()}


def _has_order(factor: Margin) -> bool:
    in_time = pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex
    # Many numbers are likely to be ids, but no id is negative, as the times before an event are.
    is_scale = _is_numbered(factor) and np.asarray(factor.levels).min() < 0
    return factor.kind == "ordered" or isinstance(factor.levels, in_time) or bool(is_scale)


def _is_numbered(factor: Margin) -> bool:
    return pd.api.types.is_any_real_numeric_dtype(factor.levels)
