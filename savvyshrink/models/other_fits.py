"""Reading other packages' fits. They are told apart by class name, so none is imported."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from savvyshrink.linalg.matrices import Array
from savvyshrink.results.margins import MarginalEffects

# The variances of statsmodels' time series models, and the switching models' probabilities.
TIME_SERIES_NUISANCE = re.compile(r"sigma2\b.*|(sqrt\.)?(var|cov)\..*|p\[\d+->\d+\].*")
# Their intercepts, where each regime or each series has one.
TIME_SERIES_INTERCEPT = re.compile(r"const\[\d+\]|intercept\..*")
# Another package's columns are known to this share of their size.
ROUNDING = 1e-9


@dataclass(frozen=True)
class OtherFit:
    """An estimate and its covariance, with what the package that made it says of them.

    Attributes
    ----------
    params, cov
        As the package gave them, labelled or not.
    names : tuple of str
        The names of unlabelled `params`, if they are known.
    response : str
    nobs : float, optional
    use_t : bool
    df_resid, df_tests : float
        The residual degrees of freedom, and those of t and F tests.
    nuisance : tuple of int
        The positions of variances and the like, which are left as they are.
    following : tuple of int
        The positions of what must move with the shrunk slopes, as an intercept does.
    constant : ndarray, optional
        Coefficients that give a constant column: the intercept, or a full set of dummies.
    """

    params: Any
    cov: Any
    names: tuple[str, ...] = ()
    response: str = "y"
    nobs: float | None = None
    use_t: bool = False
    df_resid: float = math.inf
    df_tests: float = math.inf
    nuisance: tuple[int, ...] = ()
    following: tuple[int, ...] = ()
    constant: Array | None = None


def read_fit(fitted: Any, cov: Any) -> OtherFit:
    """Read results, or a bare estimate. `cov` is a matrix, and replaces the results' own."""
    kinds = _kinds(fitted)
    if "FixestMulti" in kinds:
        raise TypeError("These are several pyfixest fits. Pass one, such as .fetch_model(0).")
    if "Feols" in kinds:
        return _pyfixest(fitted, cov)
    if hasattr(fitted, "margeff_cov"):
        return _marginal_effects(fitted, cov)
    if isinstance(fitted, pd.Series | pd.DataFrame) or not hasattr(fitted, "params"):
        if cov is None:
            raise ValueError("Pass a fitted model, or give the estimate's covariance as cov=.")
        return OtherFit(fitted, cov)
    return _statsmodels(fitted, cov) if hasattr(fitted, "cov_params") else _linear(fitted, cov)


def _pyfixest(fit: Any, cov: Any) -> OtherFit:
    # pyfixest has no public name for these, and its method vcov() changes the fit.
    use_t = not fit._method.startswith(("fepois", "feglm"))
    # Fixed effects take the constant's place, and a lean fit keeps no columns.
    has_columns = hasattr(fit, "_X") and not fit._has_fixef
    return OtherFit(
        fit.coef(),
        fit._vcov if cov is None else cov,
        response=fit._depvar,
        nobs=fit._N,
        use_t=use_t,
        df_resid=float(fit._df_t) if use_t else math.inf,
        df_tests=float(fit._df_t) if use_t else math.inf,
        constant=_constant(fit._X / np.sqrt(fit._weights).reshape(-1, 1)) if has_columns else None,
    )


def _linear(fit: Any, cov: Any) -> OtherFit:
    """linearmodels' results, or anything else with `params` and `cov`."""
    model: Any = getattr(fit, "model", None)
    dependent = getattr(model, "dependent", None)
    # Its panel models and its instrumental variables spell both of these differently.
    labels = getattr(dependent, "vars", None) or getattr(dependent, "cols", ["y"])
    use_t = bool(getattr(fit, "debiased", getattr(fit, "_debiased", False)))
    df = float(getattr(fit, "df_resid", math.inf))
    cov = fit.cov if cov is None else cov
    read = OtherFit(fit.params, cov, (), str(labels[0]), getattr(fit, "nobs", None), use_t, df, df)
    if hasattr(fit, "equations"):
        # A system has no public name for its equations' columns.
        starts = np.cumsum([0, *(x.shape[1] for x in model._x[:-1])]).tolist()
        return replace(read, following=_positions(map(_constant, model._x), starts))
    exog = getattr(model, "exog", None)
    x = getattr(exog, "dataframe", getattr(exog, "pandas", None))
    if x is None:
        return read
    # Absorbed columns have no coefficient, and endogenous ones are not among these.
    return replace(read, constant=_constant(x.reindex(columns=fit.params.index, fill_value=0.0)))


def _statsmodels(fit: Any, cov: Any) -> OtherFit:
    model: Any = getattr(fit, "model", None)
    df = float(getattr(fit, "df_resid", math.inf))
    names = tuple(getattr(model, "param_names", None) or getattr(model, "exog_names", None) or ())
    names = tuple(map(str, fit.params.index)) if isinstance(fit.params, pd.Series) else names
    read = OtherFit(
        fit.params,
        fit.cov_params() if cov is None else cov,
        names,
        response=str(getattr(model, "endog_names", "y")),
        nobs=getattr(fit, "nobs", None),
        use_t=bool(getattr(fit, "use_t", False)),
        df_resid=df,
        df_tests=float(getattr(fit, "df_resid_inference", df)),
    )
    if "MNLogit" in _kinds(model):
        return _multinomial(read, model)
    if "OrderedModel" in _kinds(model):
        return replace(read, following=tuple(range(model.k_vars, len(fit.params))))
    size = len(fit.params)
    constant, following = _intercepts(model, names, size)
    return replace(
        read, nuisance=_nuisance(model, names, size), following=following, constant=constant
    )


def _intercepts(
    model: Any, names: tuple[str, ...], size: int
) -> tuple[Array | None, tuple[int, ...]]:
    """The constant of the mean's equation, and the positions of any other equation's."""
    kinds, own = _kinds(model), _own_constant(model)
    if "TimeSeriesModel" in kinds:
        # Its columns' coefficients stand among those of trends and lags.
        first = next(iter(getattr(model.data.orig_exog, "columns", ())), None)
        constant = _placed(own, names.index(first), size) if first in names else None
        return constant, _matching(TIME_SERIES_INTERCEPT, names)
    # The equation for zeros comes first.
    if "HurdleCountModel" in kinds:
        return _placed(own, model.exog.shape[1] + model.k_extra1, size), _positions([own], [0])
    if "GenericZeroInflated" in kinds:
        zeros = _own_constant(model.model_infl)
        return _placed(own, model.k_inflate, size), _positions([zeros], [0])
    return _placed(own, 0, size), ()


def _own_constant(model: Any) -> Array | None:
    """statsmodels remembers a constant column's place even when its rows have been removed."""
    data: Any = getattr(model, "data", None)
    if getattr(data, "const_idx", None) is not None:
        return np.eye(1, data.const_idx + 1, data.const_idx)[0]
    is_implied = getattr(data, "k_constant", 0) and data.exog is not None
    return _constant(data.exog) if is_implied else None


def _constant(columns: Any) -> Array | None:
    """Coefficients with which these columns add up to a constant, if there are any."""
    x = np.asarray(columns, dtype=float)
    sizes = np.abs(x).max(axis=0)
    is_constant = np.ptp(x, axis=0) < ROUNDING * sizes
    if is_constant.any():
        return np.eye(1, len(sizes), int(is_constant.argmax()))[0]
    sizes[sizes == 0] = 1.0
    shares = np.linalg.lstsq(x / sizes, np.ones(len(x)))[0]
    constant = np.where(np.abs(shares) > ROUNDING, shares / sizes, 0.0)
    return constant if np.abs(x @ constant - 1).max() < ROUNDING else None


def _placed(constant: Array | None, start: int, size: int) -> Array | None:
    """An equation's constant among all the coefficients, of which its own begin at `start`."""
    return None if constant is None else np.pad(constant, (start, size - start - len(constant)))


def _positions(constants: Iterable[Array | None], starts: Iterable[int]) -> tuple[int, ...]:
    """The coefficients that make up several equations' constants."""
    return tuple(
        start + int(at)
        for constant, start in zip(constants, starts, strict=True)
        if constant is not None
        for at in np.flatnonzero(constant)
    )


def _nuisance(model: Any, names: tuple[str, ...], size: int) -> tuple[int, ...]:
    kinds = _kinds(model)
    if "TimeSeriesModel" in kinds:
        return _matching(TIME_SERIES_NUISANCE, names)
    if "HurdleCountModel" in kinds:
        dispersions = (model.k_extra1, model.k_extra2)
        ends = (model.exog.shape[1] + model.k_extra1, size)
        return tuple(end - 1 for end, count in zip(ends, dispersions, strict=True) if count)
    if kinds & {"CountModel", "MixedLM", "GenericLikelihoodModel"} and model.exog is not None:
        # What comes after the columns' coefficients.
        return tuple(range(model.exog.shape[1] + getattr(model, "k_inflate", 0), size))
    return ()


def _multinomial(read: OtherFit, model: Any) -> OtherFit:
    """One vector, outcome by outcome, in which each outcome has an intercept."""
    params = _by_outcome(read.params, model.exog_names, _outcomes(model)[1:])
    starts = range(0, len(params), len(model.exog_names))
    following = _positions([_own_constant(model)] * len(starts), starts)
    return replace(read, params=params, cov=np.asarray(read.cov), following=following)


def _marginal_effects(margins: Any, cov: Any) -> OtherFit:
    """What ``get_margeff()`` returns. statsmodels' tests are normal, whatever its fit's are."""
    model, rows = margins.results.model, margins.summary_frame().index
    cov = np.atleast_2d(margins.margeff_cov) if cov is None else cov
    known: dict[str, Any] = {"response": model.endog_names, "nobs": margins.results.nobs}
    if isinstance(margins, MarginalEffects):
        fit = margins.results
        known |= {"use_t": fit.use_t, "df_resid": fit.df_resid, "df_tests": fit.df_resid_inference}
    if "MNLogit" not in _kinds(model):
        return OtherFit(pd.Series(np.ravel(margins.margeff), rows), cov, **known)
    variables = list(rows.get_level_values("exog")[: len(margins.margeff)])
    params = _by_outcome(margins.margeff, variables, _outcomes(model))
    # Probabilities add up to one, so the effects on the other outcomes fix those on the first.
    return OtherFit(params, cov, following=tuple(range(len(variables))), **known)


def _by_outcome(values: Any, columns: list[str], outcomes: list[str]) -> pd.Series:
    names = [f"{column}[{outcome}]" for outcome in outcomes for column in columns]
    return pd.Series(np.ravel(np.asarray(values), order="F"), names)


def _outcomes(model: Any) -> list[str]:
    return [str(label) for _, label in sorted(model._ynames_map.items())]


def _matching(pattern: re.Pattern[str], names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(at for at, name in enumerate(names) if pattern.fullmatch(name))


def _kinds(value: Any) -> set[str]:
    return {kind.__name__ for kind in type(value).__mro__}
