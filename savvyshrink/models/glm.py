"""The generalised linear model."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import patsy

from savvyshrink.data import Dataset, Extras, from_arrays
from savvyshrink.errors import ConvergenceWarning, SeparationWarning, warn
from savvyshrink.estimators.apply import Recipe
from savvyshrink.estimators.table import ML
from savvyshrink.families.family import Family
from savvyshrink.formula import from_formula
from savvyshrink.inference.cov_types import CovType
from savvyshrink.irls.loop import Control
from savvyshrink.lookup import per_column
from savvyshrink.models.glm_fitting import GLMFitter
from savvyshrink.models.options import refuse_unknown
from savvyshrink.models.regression import RegressionModel, Settings
from savvyshrink.results.glm import ShrinkageGLMResults
from savvyshrink.results.glm_notes import describe_failure, describe_separation
from savvyshrink.results.record import Fit


@dataclass(frozen=True)
class GLMSettings(Settings):
    """Those of a linear fit, and those of the iteration."""

    start_params: Any = None
    maxiter: int = 100
    tol: float = 1e-8
    scale: float | str | None = None
    progress: bool = False


class ShrinkageGLM(RegressionModel):
    """The model ``g(μ) = Xβ + offset + log(exposure)``, with ``Var(y) = φ V(μ)/w``.

    Parameters
    ----------
    endog : array, Series or frame
        For a binomial: 0/1, two labels, proportions, or columns of successes and failures.
    exog : array or frame
        As in statsmodels, no intercept is added.
    family : statsmodels family or str
        "gaussian" (the default), "poisson", "binomial", "gamma", "inverse_gaussian",
        "negative_binomial", whose alpha is estimated, or "tweedie" (variance power 1.5). A
        statsmodels family keeps its own alpha or power.
    offset, exposure : array or Series, optional
        Exposure needs the log link.
    freq_weights : array or Series, optional
        The same as repeating the rows.
    var_weights : array or Series, optional
        w; for a binomial proportion, its number of trials. Where φ is estimated, only their
        ratios matter.
    missing : "raise" or "drop"
    link : statsmodels link or str, optional
        "identity", "log", "logit", "probit", "cloglog", "loglog", "logc", "cauchy", "inverse",
        "inverse_squared" or "sqrt". By default the family's own, as in statsmodels.
    """

    settings_class = GLMSettings
    kind, results_class, unshrunk_method = "glm", ShrinkageGLMResults, ML

    def __init__(
        self,
        endog: Any,
        exog: Any,
        family: Any = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "raise",
        *,
        link: Any = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown(unknown, ShrinkageGLM)
        self.irls_family = Family.of(family, link)
        extras = _extras(self.irls_family, offset, exposure, freq_weights, var_weights)
        support = self.irls_family.support
        self.dataset = from_arrays(endog, exog, support=support, extras=extras, missing=missing)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        *,
        family: Any = None,
        link: Any = None,
        absorb: str | Sequence[str] | None = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "drop",
        eval_env: int | patsy.EvalEnvironment = 0,
        **unknown: Any,
    ) -> Self:
        """Make the model from a patsy formula.

        The arguments are the class's and those of `ShrinkageOLS.from_formula`. Offset, exposure
        and weights may be column names; `predict` then reads the first two from the new data.
        """
        refuse_unknown(unknown, cls.from_formula)
        env, chosen = patsy.EvalEnvironment.capture(eval_env, 1), Family.of(family, link)
        extras = _extras(chosen, offset, exposure, freq_weights, var_weights)
        dataset = from_formula(
            formula,
            data,
            env=env,
            support=chosen.support,
            extras=extras,
            subset=subset,
            absorb=absorb,
            missing=missing,
        )
        return cls._of(dataset, irls_family=chosen)

    @property
    def family(self) -> Any:
        """A copy of the statsmodels family."""
        return copy.deepcopy(self.irls_family.source)

    def fit(
        self,
        method: str = "auto",
        *,
        keep: Any = None,
        free: Any = None,
        target: Any = None,
        restrictions: Any = None,
        standardize: bool = False,
        start_params: Any = None,
        maxiter: int = 100,
        tol: float = 1e-8,
        scale: float | str | None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        progress: bool = True,
        **options: Any,
    ) -> ShrinkageGLMResults:
        """Estimate β by IRLS, with the method applied to each step's least-squares problem.

        Parameters
        ----------
        method : str
            "ML", "Firth" (for binomial and Poisson models), or any of `ShrinkageOLS.fit`'s but
            "POET".
        start_params : Series or array, optional
            The published estimators' results depend on the start; those of "auto", "RR", "JS",
            "Firth" and "ML" do not.
        maxiter : int
        tol : float
            A change in deviance under about this share of it counts as none.
        scale : "X2", "dev" or float, optional
            The dispersion φ: Pearson's estimate, the deviance's, or a known value. By default
            "auto", "RR" and "JS" use 1 for 0/1 or two-column trials, and otherwise estimate it.
            The other methods follow statsmodels: 1 for the binomial, Poisson and negative
            binomial families, and else Pearson's.
        progress : bool
            Show a bar when a fit is slow and someone is watching.
        keep, free, target, restrictions, standardize, cov_type, cov_kwds, use_t, **options
            As for `ShrinkageOLS.fit`. Tests use the normal distribution by default, but
            Student's t where "auto", "RR" or "JS" estimates φ.
        """
        settings = GLMSettings(
            cov_type, cov_kwds, use_t, start_params, maxiter, tol, scale, progress
        )
        aims = {"keep": keep, "free": free, "target": target, "restrictions": restrictions}
        return self._fit(method, settings, options, standardize=standardize, **aims)

    def with_dataset(self, dataset: Dataset) -> Self:
        return self._of(dataset, irls_family=self.irls_family)

    def _fitter(self, settings: GLMSettings, recipes: Sequence[Recipe]) -> tuple[Self, GLMFitter]:
        cov = CovType.of(settings.cov_type, settings.cov_kwds, settings.use_t, t_by_default=False)
        model = self._for_clusters(cov)
        start = settings.start_params
        start = None if start is None else per_column(start, model.dataset.names, "start_params")
        control = Control(start, settings.maxiter, settings.tol, settings.progress)
        given = control, cov, settings.scale, settings.use_t
        return model, GLMFitter(model.dataset, self.irls_family, *given)

    def _results(self, record: Fit) -> ShrinkageGLMResults:
        results, iteration = super()._results(record), record.iteration
        assert iteration
        if iteration.alpha is not None:
            family = self.irls_family.with_alpha(iteration.alpha)
            results.model = self._of(self.dataset, irls_family=family)
        if failure := describe_failure(iteration):
            warn(failure, ConvergenceWarning)
        if iteration.separating:
            warn(describe_separation(iteration, record.recipe.method.name), SeparationWarning)
        return results


def _extras(
    family: Family, offset: Any, exposure: Any, freq_weights: Any, var_weights: Any
) -> Extras:
    if exposure is not None and not family.has_log_link:
        raise ValueError("exposure needs the log link. With another link, pass offset instead.")
    return Extras(var_weights, freq_weights, offset, exposure, weights_name="var_weights")
