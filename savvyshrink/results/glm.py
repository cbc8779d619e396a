"""Results of a generalised linear model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from statsmodels.genmod.families import links

from savvyshrink.data.dataset import UnseenChoice
from savvyshrink.errors import unknown
from savvyshrink.families.family import Family, linear_predictor
from savvyshrink.irls.iteration import Iteration
from savvyshrink.linalg.matrices import Array
from savvyshrink.results.glm_notes import describe_scale, glm_notes
from savvyshrink.results.margins import MarginalEffects
from savvyshrink.results.prediction import Prediction, describe_link
from savvyshrink.results.regression import RegressionResults
from savvyshrink.rows.table import Block

# The links under which exp(coef) is a ratio: of means, odds or hazards.
RATIO_LINKS = links.Log, links.Logit, links.CLogLog


class ShrinkageGLMResults(RegressionResults):
    """What `ShrinkageGLM.fit` returns."""

    baseline = "ML"

    @property
    def family(self) -> Any:
        """The statsmodels family."""
        return self.model.family

    @property
    def stop_reason(self) -> str:
        """Why the iteration ended.

        "tolerance" and "no_descent" (the published estimators' own rule: no shortened step lowers
        the deviance) are convergence. "maxiter", "boundary", "stalled" and "separation" are not.
        """
        return self._iteration.stop_reason

    @property
    def converged(self) -> bool:
        """Whether the iteration ended by its method's own rule."""
        return self.stop_reason in ("tolerance", "no_descent")

    @property
    def fit_history(self) -> dict[str, Any]:
        """The number of steps, and the deviance after and length of each."""
        deviances, lengths = self._iteration.deviances, self._iteration.step_lengths
        return {
            "iteration": len(lengths),
            "deviance": list(deviances),
            "step_length": list(lengths),
        }

    @property
    def deviance(self) -> float:
        """The deviance at `params`."""
        return self._iteration.deviances[-1]

    @property
    def pearson_chi2(self) -> float:
        """The weighted sum of ``(y − μ)²/Var(μ)``."""
        return self._goodness.pearson_chi2

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Cox and Snell's ``1 − exp(2(llnull − llf)/n)``, or for "mcf" ``1 − llf/llnull``."""
        if kind.lower().startswith("mcf"):
            return 1 - self.llf / self.llnull
        if kind.lower().startswith(("cs", "cox", "lr")):
            with np.errstate(over="ignore"):
                return float(-np.expm1(2 * (self.llnull - self.llf) / self.nobs))
        raise ValueError(unknown("kind", kind, ("cs", "mcf")))

    @property
    def aic(self) -> float:
        """``−2 llf + 2 edf``, where an estimated alpha counts as one more."""
        return super().aic + 2 * (self._iteration.alpha is not None)

    @property
    def bic(self) -> float:
        """``−2 llf + log(n) edf``, where an estimated alpha counts as one more."""
        return super().bic + float(np.log(self.nobs)) * (self._iteration.alpha is not None)

    @property
    def resid_response(self) -> Any:
        """``y − μ``; for a two-column response, in successes."""
        return self._residuals(lambda _, b, mu: (b.y - mu) * (1 if b.trials is None else b.trials))

    bic_llf = bic
    resid, mu = resid_response, RegressionResults.fittedvalues

    @property
    def resid_pearson(self) -> Any:
        """``(y − μ) √(w / Var(μ))``."""
        return self._residuals(
            lambda f, b, mu: (b.y - mu) * np.sqrt(b.own_weights / f.variance(mu))
        )

    @property
    def resid_deviance(self) -> Any:
        """The signed root of each row's deviance."""
        return self._residuals(lambda f, b, mu: f.source.resid_dev(b.y, mu, b.own_weights))

    @property
    def resid_working(self) -> Any:
        """``(y − μ) dη/dμ``."""
        return self._residuals(lambda f, b, mu: (b.y - mu) * f.link.deriv(mu))

    @property
    def resid_anscombe(self) -> Any:
        """Anscombe's residuals, scaled by the dispersion."""
        scale = self.scale
        return self._residuals(
            lambda f, b, mu: f.source.resid_anscombe(b.y, mu, b.own_weights, scale)
        )

    def predict(
        self,
        exog: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
        unseen: UnseenChoice = "raise",
    ) -> Any:
        """Predict each row of `exog`, or of the training data.

        Parameters
        ----------
        exog : frame or array, optional
            Rows with missing values give NaN.
        offset, exposure : column name, Series or array, optional
            Read from `exog` if the model named a column. Required if it was given values.
        which : "mean" or "linear"
        unseen : "raise", "average" or "nan", or a dict of them
            What a level that the fit has not seen gives: an error, the average of the factor's
            levels in the linear predictor, or NaN. A dict, such as ``{"postcode": "average"}``,
            covers only the factors or columns that it names.
        """
        transform = np.asarray if _is_link(which) else self.model.irls_family.predict
        return self._predict(transform, exog, unseen, offset=offset, exposure=exposure)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
        unseen: UnseenChoice = "raise",
    ) -> Prediction:
        """As `predict`, with intervals. The mean's are the linear predictor's, transformed."""
        describe = (
            describe_link if _is_link(which) else partial(_describe_mean, self.model.irls_family)
        )
        return self._prediction(describe, exog, unseen, offset=offset, exposure=exposure)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: Any = None,
        dummy: bool = False,
        count: bool = False,
    ) -> MarginalEffects:
        """The effect of each column on the mean, ``∂μ/∂x_j = β_j dμ/dη``.

        Under a log link, effects are for one unit of exposure and no offset, as the table says.

        Parameters
        ----------
        at : "overall", "mean", "median", "zero" or "all"
            Average over the rows, evaluate at one point, or give each row's effects.
        method : "dydx", "eyex", "dyex" or "eydx"
            An "e" takes the log of the mean (y) or of the column (x).
        atexog : dict or array, optional
            Values to hold some columns at, by name or position, or one value for every column.
        dummy : bool
            For a column of 0s and 1s, give the change from 0 to 1. For a level of a formula's
            factor, give the change from the reference level, in all the terms that hold it.
        count : bool
            For any other column of counts, give half the change from x − 1 to x + 1.
        """
        return MarginalEffects(self, at, method, atexog, dummy, count)

    def _check_eform(self) -> None:
        link = type(self.model.irls_family.link)
        if link not in RATIO_LINKS:
            raise ValueError(
                f"Under the {link.__name__} link, exp(coef) is not a ratio of means or odds. Leave "
                "out eform, or fit with link='log' (or link='logit' for probabilities)."
            )

    @property
    def _iteration(self) -> Iteration:
        assert self.record.iteration
        return self.record.iteration

    def _residuals(self, residual: Callable[[Family, Block, Array], Array]) -> Any:
        params, family = self.record.params, self.model.irls_family

        def evaluate(block: Block) -> Array:
            # statsmodels takes logs of zero in branches that it then discards.
            with np.errstate(all="ignore"):
                return residual(family, block, family.mean(linear_predictor(block, params)))

        return self._per_row(evaluate)

    def _header(self) -> tuple[dict[str, str], dict[str, str]]:
        family = self.model.irls_family
        left = self._describe(
            **{"Model Family": family.label, "Link Function": type(family.link).__name__}
        )
        return left, {
            "Scale": describe_scale(self.record),
            "Deviance": f"{self.deviance:.6g}",
            "Null Deviance": f"{self.null_deviance:.6g}",
            "Pearson chi2": f"{self.pearson_chi2:.6g}",
            "Pseudo R-squ. (CS)": f"{self.pseudo_rsquared():.4f}",
            **self._criteria(),
            "No. Iterations": f"{len(self._iteration.deviances)} ({self.stop_reason})",
        }

    def _notes(self) -> Iterator[str]:
        yield from glm_notes(self.record, self.model.irls_family)
        yield from super()._notes()


def _is_link(which: str) -> bool:
    if which not in ("mean", "linear", "link"):
        raise ValueError(unknown("value of which:", which, ("mean", "linear")))
    return which != "mean"


def _describe_mean(
    family: Family, eta: Array, variance: Array, noise: Array, critical: float
) -> dict[str, Array]:
    on_link = describe_link(eta, variance, noise, critical)
    ends = [family.clipped_inverse(on_link[f"mean_ci_{end}"]) for end in ("lower", "upper")]
    mu = family.predict(eta)
    with np.errstate(all="ignore"):
        errors = np.abs(family.slope(eta, mu)) * on_link["mean_se"]
    limits = {"mean_ci_lower": np.minimum(*ends), "mean_ci_upper": np.maximum(*ends)}
    columns = {"mean": mu, "mean_se": errors, **limits}
    return {name: np.where(np.isnan(mu), np.nan, values) for name, values in columns.items()}
