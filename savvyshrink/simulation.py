"""The simulated designs of the savvySh vignette, and a way to score methods on them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

from savvyshrink.errors import unknown
from savvyshrink.models.linear import ShrinkageOLS
from savvyshrink.progress import track
from savvyshrink.results.linear import ShrinkageOLSResults

Seed = int | np.random.Generator | None

NOISE_SD = 5.0
# A t variable has variance ν/(ν − 2), so this ν matches the variance of the normal noise.
STUDENT_DF = 50 / 24
NEIGHBOUR_CORRELATION = 0.75
ALLELE_FREQUENCY = 0.01
LATENT_FACTORS = 5
LATENT_NOISE_SD = 1e-3

SCORES = ["l2", "risk", "sure", "coverage"]


@dataclass(frozen=True, eq=False)
class Sample:
    """One simulated data set, ready for ``ShrinkageOLS(sample.y, sample.X)``.

    Attributes
    ----------
    y : Series
        The response, ``X @ truth`` plus noise.
    X : DataFrame
        The design: ``Intercept``, if there is one, then ``x1`` to ``xp``.
    truth : Series
        The true coefficients, labelled like the columns of `X`.
    """

    y: pd.Series
    X: pd.DataFrame
    truth: pd.Series


def gaussian(n: int = 1000, p: int = 10, *, intercept: bool = True, seed: Seed = 0) -> Sample:
    """Draw normal covariates with correlation ``0.75^|i − j|``, and normal noise with σ = 5.

    The true coefficients alternate and grow: 1, −1, 2, −2, …

    Parameters
    ----------
    n, p : int
        The numbers of rows and of covariates.
    intercept : bool
        Whether the design starts with a constant column.
    seed : int, Generator or None
        Passed to `numpy.random.default_rng`. The same integer gives the same sample.

    Returns
    -------
    Sample
    """
    rng = _start(seed, n=n, p=p)
    X = _design(_correlated_normals(n, p, rng), intercept)
    return _sample(X, _alternating(X.shape[1]), rng.normal(0, NOISE_SD, n))


def student(n: int = 1000, p: int = 10, *, intercept: bool = True, seed: Seed = 0) -> Sample:
    """Draw as `gaussian` does, but with t noise on 50/24 degrees of freedom.

    The noise has variance 25 and no third moment, so averages over draws settle very slowly.
    """
    rng = _start(seed, n=n, p=p)
    X = _design(_correlated_normals(n, p, rng), intercept)
    return _sample(X, _alternating(X.shape[1]), rng.standard_t(STUDENT_DF, n))


def copula(n: int = 1000, p: int = 10, *, intercept: bool = True, seed: Seed = 0) -> Sample:
    """Draw as `gaussian` does, but map the covariates to Binomial(2, 0.01), like rare alleles.

    The true intercept is 0, and each sample draws its slopes uniformly from (0.01, 0.3).
    """
    rng = _start(seed, n=n, p=p)
    cuts = stats.norm.ppf(stats.binom.cdf([0, 1], 2, ALLELE_FREQUENCY))
    X = _design(np.digitize(_correlated_normals(n, p, rng), cuts), intercept)
    slopes = rng.uniform(0.01, 0.3, p)
    return _sample(X, np.r_[0.0, slopes] if intercept else slopes, rng.normal(0, NOISE_SD, n))


def latent(n: int = 1000, p: int = 10, *, intercept: bool = True, seed: Seed = 0) -> Sample:
    """Draw as `gaussian` does, but with covariates that are nearly collinear.

    They are five normal factors times normal loadings, plus noise of variance 1e-6.
    """
    rng = _start(seed, n=n, p=p)
    common = rng.normal(size=(n, LATENT_FACTORS)) @ rng.normal(size=(LATENT_FACTORS, p))
    X = _design(common + rng.normal(0, LATENT_NOISE_SD, (n, p)), intercept)
    return _sample(X, _alternating(X.shape[1]), rng.normal(0, NOISE_SD, n))


DESIGNS: dict[str, Callable[..., Sample]] = {
    "gaussian": gaussian,
    "student": student,
    "copula": copula,
    "latent": latent,
}


def simulate(
    design: str | Callable[..., Sample],
    methods: Iterable[str] | Mapping[str, Mapping[str, Any]] = ("OLS", "auto"),
    *,
    draws: int = 100,
    seed: Seed = 0,
    progress: bool = True,
    **fit_options: Any,
) -> pd.DataFrame:
    """Fit each method to the same repeated draws, and score it against the true coefficients.

    Parameters
    ----------
    design : str or callable
        "gaussian", "student", "copula" or "latent"; or any function that takes ``seed=`` and
        returns a `Sample`, such as ``functools.partial(gaussian, n=50)``.
    methods : list of str, or dict
        Method names; or labels, each with its own arguments for `ShrinkageOLS.fit`. Unless
        these include ``method``, the label is the method.
    draws : int
        The number of samples.
    seed : int, Generator or None
        The same integer gives the same samples, whatever the methods.
    progress : bool
        Show a bar when the run is slow and someone is watching.
    **fit_options
        Passed to every fit.

    Returns
    -------
    DataFrame
        One row per method, with the means over draws of

        - ``l2``: the error ``‖β̃ − β‖``;
        - ``risk``: its square, whose mean is the true coefficient risk;
        - ``sure``: each fit's own estimate of that risk;
        - ``coverage``: the share of 95% intervals that hold their true coefficient.

        A score that some fit cannot give, as when there are more columns than rows, is NaN.
    """
    draw, fits = _find_design(design), _arguments_by_label(methods)
    rng = _start(seed, draws=draws)
    totals = np.zeros((len(fits), len(SCORES)))
    for _ in track(range(draws), "Simulating", progress):
        sample = draw(seed=rng)
        model = ShrinkageOLS(sample.y, sample.X)
        totals += [_score(model.fit(**fit_options | own), sample.truth) for own in fits.values()]
    return pd.DataFrame(totals / draws, pd.Index(list(fits), name="method"), SCORES)


def _find_design(design: str | Callable[..., Sample]) -> Callable[..., Sample]:
    if callable(design):
        return design
    if not isinstance(design, str):
        raise TypeError(f"design must be a name or a function, not a {type(design).__name__}.")
    if design.lower() not in DESIGNS:
        raise ValueError(unknown("design", design, DESIGNS))
    return DESIGNS[design.lower()]


def _arguments_by_label(
    methods: Iterable[str] | Mapping[str, Mapping[str, Any]],
) -> dict[str, dict[str, Any]]:
    if not isinstance(methods, Mapping):
        methods = {name: {} for name in ([methods] if isinstance(methods, str) else methods)}
    if not methods:
        raise ValueError("methods is empty. Name at least one.")
    return {label: {"method": label, **own} for label, own in methods.items()}


def _score(results: ShrinkageOLSResults, truth: pd.Series) -> list[float]:
    """Score one fit, in the order of SCORES."""
    squared_error = np.sum((results.params - truth).to_numpy() ** 2)
    lower, upper = results.conf_int().sub(truth, axis=0).to_numpy().T
    covered = np.where(np.isnan(lower), np.nan, (lower <= 0) & (upper >= 0))
    return [np.sqrt(squared_error), squared_error, results.risk().sure, covered.mean()]


def _start(seed: Seed, **counts: int) -> np.random.Generator:
    """Check the sizes of a job, and return its source of random numbers."""
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} must be a positive integer, not {count!r}.")
    return np.random.default_rng(seed)


def _correlated_normals(n: int, p: int, rng: np.random.Generator) -> np.ndarray:
    correlation = linalg.toeplitz(NEIGHBOUR_CORRELATION ** np.arange(p))
    # Unlike the default SVD, a Cholesky factor has no signs that vary between machines.
    return rng.multivariate_normal(np.zeros(p), correlation, size=n, method="cholesky")


def _alternating(count: int) -> np.ndarray:
    position = np.arange(count)
    return (position // 2 + 1) * (-1.0) ** position


def _design(covariates: np.ndarray, intercept: bool) -> pd.DataFrame:
    names = [f"x{j + 1}" for j in range(covariates.shape[1])]
    X = pd.DataFrame(covariates, columns=names, dtype=float)
    if intercept:
        X.insert(0, "Intercept", 1.0)
    return X


def _sample(X: pd.DataFrame, truth: np.ndarray, noise: np.ndarray) -> Sample:
    y = (X @ truth + noise).rename("y")
    return Sample(y, X, pd.Series(truth, index=X.columns, name="truth"))
