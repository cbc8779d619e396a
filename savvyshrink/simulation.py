"""The simulated designs of the savvySh vignette, and a way to score methods on them."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
from scipy import linalg, stats

Seed = int | np.random.Generator | None

NOISE_SD = 5.0
# A t variable has variance ν/(ν − 2), so this ν matches the variance of the normal noise.
STUDENT_DF = 50 / 24
NEIGHBOUR_CORRELATION = 0.75
ALLELE_FREQUENCY = 0.01
LATENT_FACTORS = 5
LATENT_NOISE_SD = 1e-3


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
