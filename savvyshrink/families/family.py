"""What IRLS needs of a statsmodels family and link."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from savvyshrink.errors import ShrinkageWarning, warn
from savvyshrink.families import tails
from savvyshrink.families.names import read_family
from savvyshrink.families.support import Support
from savvyshrink.linalg.matrices import Array
from savvyshrink.rows.table import Block

EPS = float(np.finfo(float).eps)
# A mean between this and its reciprocal still has a cube.
TINY_MEAN = 1e-100


@dataclass(frozen=True)
class Family:
    """A private copy of a statsmodels family, with the limits that statsmodels leaves unchecked.

    `estimates_alpha` marks a negative binomial whose alpha each fit finds for itself.
    """

    source: families.Family
    estimates_alpha: bool = False

    @classmethod
    def of(cls, family: Any, link: Any = None) -> "Family":
        """From a statsmodels family or its name, and a link or its name."""
        source = read_family(family, link)
        is_named = isinstance(family, str)
        return cls(source, is_named and isinstance(source, families.NegativeBinomial))

    def with_alpha(self, alpha: float) -> "Family":
        """This negative binomial, with the variance ``μ + alpha μ²``."""
        return replace(self, source=families.NegativeBinomial(self.link, alpha, check_link=False))

    @property
    def alpha(self) -> float:
        """The negative binomial's, or else zero."""
        return getattr(self.source, "alpha", 0.0)

    @property
    def name(self) -> str:
        return type(self.source).__name__

    @property
    def label(self) -> str:
        """The name, with the negative binomial's alpha or the Tweedie power."""
        parameter = getattr(self.source, "alpha", getattr(self.source, "var_power", None))
        return self.name if parameter is None else f"{self.name}({parameter:g})"

    @cached_property
    def link(self) -> links.Link:
        return self.source.link

    @cached_property
    def has_log_link(self) -> bool:
        return isinstance(self.link, links.Log)

    @cached_property
    def support(self) -> Support:
        if isinstance(self.source, families.Binomial):
            return Support(self.name, 0.0, 1.0)
        if self.variance_power == 0:
            return Support(self.name)
        return Support(self.name, 0.0, includes_low=self.variance_power < 2)

    @property
    def has_unit_dispersion(self) -> bool:
        return isinstance(
            self.source, families.Binomial | families.Poisson | families.NegativeBinomial
        )

    @property
    def is_linear(self) -> bool:
        return self.variance_power == 0 and getattr(self.link, "power", None) == 1

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected."""
        if self.support.is_binomial:
            return type(self.link) is links.Logit
        power = 0 if self.has_log_link else getattr(self.link, "power", None)
        counts = isinstance(self.source, families.NegativeBinomial)
        return power == 1 - self.variance_power and not counts

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The open interval of linear predictors that give a valid mean."""
        link, support = self.link, self.support
        if isinstance(link, links.Power):
            if support.low < 0 and abs(link.power) == 1:
                return -math.inf, math.inf
            if support.is_binomial:
                return (0.0, 1.0) if link.power > 0 else (1.0, math.inf)
            return 0.0, math.inf
        capped = support.is_binomial and isinstance(link, links.Log)
        if capped or isinstance(link, links.LogC | links.NegativeBinomial):
            return -math.inf, 0.0
        return -math.inf, math.inf

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors give no valid mean."""
        return self.bounds != (-math.inf, math.inf)

    @property
    def has_pole(self) -> bool:
        """Whether the mean jumps from +∞ to −∞ between valid linear predictors."""
        return not self.is_bounded and getattr(self.link, "power", None) == -1

    @cached_property
    def unreachable(self) -> tuple[float, ...]:
        """The responses that the mean approaches only as the linear predictor grows for ever."""
        if self.support.low < 0 or not self.support.includes_low:
            return ()
        if isinstance(self.link, links.Power):
            return ()
        if isinstance(self.link, links.LogC):
            return (1.0,)
        return (0.0, 1.0) if self.support.is_binomial and self.bounds[1] > 0 else (0.0,)

    @property
    def is_unitless(self) -> bool:
        """Whether the linear predictor is a log, a logit or the like, and so has no units."""
        return self.has_log_link or bool(self.unreachable)

    @property
    def variance_power(self) -> float:
        """p in ``V(μ) = μ^p``, which for counts and proportions holds at small means."""
        powers = {families.Gaussian: 0, families.Gamma: 2, families.InverseGaussian: 3}
        known = (power for kind, power in powers.items() if isinstance(self.source, kind))
        return next(known, getattr(self.source, "var_power", 1))

    def allows(self, eta: Array, slack: float = 0.0) -> bool:
        """Whether every linear predictor gives a valid mean, with this much to spare."""
        return bool(self.bounds[0] + slack < eta.min() and eta.max() < self.bounds[1] - slack)

    def slack(self, eta: Any) -> Any:
        """How far inside its bounds each linear predictor is."""
        return np.minimum(eta - self.bounds[0], self.bounds[1] - eta)

    def mean(self, eta: Array) -> Array:
        """μ, kept far enough inside its range for its variance to be positive."""
        mu = special.expit(eta) if type(self.link) is links.Logit else self.link.inverse(eta)
        if self.support.is_binomial:
            return np.minimum(np.maximum(mu, EPS), 1 - EPS)
        return mu.clip(TINY_MEAN, 1 / TINY_MEAN) if self.has_log_link else mu

    def clipped_inverse(self, eta: Array) -> Array:
        """μ, with a linear predictor beyond its bounds taken to be on them."""
        with np.errstate(over="ignore", divide="ignore"):
            return self.link.inverse(np.clip(eta, *self.bounds))

    def predict(self, eta: Array) -> Array:
        """μ, or NaN and a warning for rows so unlike the training data that the link gives none."""
        outside = (eta < self.bounds[0]) | (eta > self.bounds[1])
        if outside.any():
            link = type(self.link).__name__
            warn(f"The {link} link gives no valid mean for some rows: NaN.", ShrinkageWarning)
        return np.where(outside, np.nan, self.clipped_inverse(eta))

    def slope(self, eta: Array, mu: Array) -> Array:
        """dμ/dη."""
        if self.has_log_link:
            return mu
        if type(self.link) is links.Logit:
            return mu * (1 - mu)
        if isinstance(self.link, links.LogC):
            return mu - 1
        slope = self.link.inverse_deriv(eta)
        # Probit, CLogLog and the other links onto (0, 1) all subclass Logit.
        if not isinstance(self.link, links.Logit):
            return slope
        return np.fmax(slope, EPS * ((mu <= EPS) | (mu >= 1 - EPS)))

    def bend(self, mu: Array) -> Array:
        """``d²μ/dη²`` over ``dμ/dη``."""
        if self.has_log_link:
            return np.ones(mu.shape)
        if type(self.link) is links.Logit:
            return 1 - 2 * mu
        return -self.link.deriv2(mu) / self.link.deriv(mu) ** 2

    def variance(self, mu: Array) -> Array:
        if isinstance(self.source, families.Poisson):
            return mu
        if isinstance(self.source, families.NegativeBinomial):
            return mu * (1 + self.alpha * mu)
        return mu * (1 - mu) if self.support.is_binomial else self.source.variance(mu)

    def variance_slopes(self, mu: Array) -> tuple[Array, Array | float]:
        """The first two derivatives of the variance function."""
        if self.has_unit_dispersion:
            second = -2.0 if self.support.is_binomial else 2 * self.alpha
            return 1 + second * mu, second
        first = self.variance_power * self.variance(mu) / mu
        return first, (self.variance_power - 1) * first / mu

    def starting_mean(self, block: Block) -> Array:
        """The response, moved off the edges of its range as R does."""
        if self.support.is_binomial:
            weights = block.own_weights
            return (weights * block.y + 0.5) / (weights + 1)
        return block.y + 0.1 if self.support.low == 0 and self.support.includes_low else block.y

    def is_extreme(self, y: Array) -> Array:
        """Whether each response is one that no finite linear predictor gives."""
        return (y == self.unreachable[0]) | (y == self.unreachable[-1])

    def deviance(self, block: Block, eta: Array, mu: Array) -> float:
        """The deviance. statsmodels' caps it where ``y/μ``, or a probability, is tiny."""
        deviance = self._deviance(block, eta, mu)
        if self.has_log_link and np.abs(eta).max(initial=0.0) > -math.log(TINY_MEAN):
            # Where an outlier's mean is clipped, its deviance goes on in a straight line.
            slopes = 2 * (mu - block.y) * (mu / self.variance(mu))
            beyond = (eta - np.log(mu)) * (not self.support.is_binomial)
            deviance += block.total(slopes * beyond)
        return deviance

    def _deviance(self, block: Block, eta: Array, mu: Array) -> float:
        y, source = block.y, self.source
        if isinstance(source, families.Gamma):
            return 2 * block.total((y - mu) / mu - np.log(y / mu))
        if isinstance(source, families.NegativeBinomial):
            size = 1 / source.alpha
            log_ratio = np.log1p(y / size) - np.log1p(mu / size)
            return 2 * block.total(_y_log(y, mu) - (y + size) * log_ratio)
        if isinstance(source, families.Poisson):
            return 2 * block.total(_y_log(y, mu) - (y - mu))
        if far := self._in_tails(eta, mu):
            rows, exact = far
            each = source.resid_dev(y, mu) ** 2
            each[rows] = -2 * (
                special.entr(y[rows]) + special.entr(1 - y[rows]) + exact.loglike(y[rows])
            )
            return block.total(each)
        if self.support.is_binomial:
            return 2 * block.total(_y_log(y, mu) + _y_log(1 - y, 1 - mu))
        weights = block.total_weights
        return float(source.deviance(y, mu, 1.0 if weights is None else weights))

    def working_residuals(self, y: Array, eta: Array, mu: Array) -> tuple[Array, Array]:
        """``(y − μ) dη/dμ``, and its weight for a row whose own is 1."""
        slope = self.slope(eta, mu)
        is_variance = self.is_canonical and self.has_unit_dispersion
        residuals = (y - mu) / slope
        weights = slope if is_variance else slope / self.variance(mu) * slope
        if far := self._in_tails(eta, mu):
            rows, exact = far
            misfit = y[rows] != mu[rows].round()
            # Far out, a weight that stopped at rounding level would hold back steps as long as η.
            weights = weights.copy()
            weights[rows] /= np.where(misfit, 1.0, np.fmax((eta[rows] / tails.FAR) ** 2, 1.0))
            residuals[rows[misfit]] = (exact.score(y[rows]) / weights[rows])[misfit]
        return residuals, weights

    def working(self, block: Block, eta: Array, mu: Array, ratio: Array | None = None) -> Block:
        """The rows of one step of Fisher scoring, or with `ratio` times its curvature in each."""
        residuals, weights = self.working_residuals(block.y, eta, mu)
        if ratio is not None:
            residuals, weights = residuals / ratio, weights * ratio
        z = residuals + (eta if block.offset is None else eta - block.offset)
        return replace(
            block, y=z, weights=weights if block.weights is None else weights * block.weights
        )

    def _in_tails(self, eta: Array, mu: Array) -> tuple[Array, tails.Tails] | None:
        """The rows whose probabilities are too near 0 or 1 to compute with, if there are any."""
        exact = tails.BY_LINK.get(type(self.link)) if self.support.is_binomial else None
        if exact is None or (mu.min() > tails.TAIL and mu.max() < 1 - tails.TAIL):
            return None
        rows = np.flatnonzero(np.abs(mu - 0.5) >= 0.5 - tails.TAIL)
        return rows, exact(eta[rows])

    def weight_slope(self, eta: Array, mu: Array) -> Array:
        """The derivative in η of the log of the working weight, ``μ'²/V(μ)``."""
        if self.is_canonical:
            return self.bend(mu)
        relative = self.variance_slopes(mu)[0] * self.slope(eta, mu) / self.variance(mu)
        return 2 * self.bend(mu) - relative

    @property
    def has_constant_weights(self) -> bool:
        """Whether the working weights are the same at any mean."""
        return self.is_linear or (self.has_log_link and self.variance_power == 2)

    def curvature_ratio(self, y: Array, mu: Array) -> Array:
        """Each row's observed information over its expected."""
        bend = self.source.variance.deriv(mu) / self.variance(mu)
        return 1 + (y - mu) * (bend + self.link.deriv2(mu) / self.link.deriv(mu))

    def loglike(self, block: Block, eta: Array, mu: Array, scale: float) -> float:
        """The log-likelihood. A proportion's weight is its number of trials."""
        y = block.y
        weights = np.ones(len(y)) if block.weights is None else block.weights
        if self.support.is_binomial:
            n = weights if block.trials is None else block.trials
            ways = -np.log1p(n) - special.betaln(n * y + 1, n * (1 - y) + 1)
            saturated = block.total(ways / n - special.entr(y) - special.entr(1 - y))
            return saturated - self.deviance(block, eta, mu) / 2
        counts = 1.0 if block.counts is None else block.counts
        return float(self.source.loglike(y, mu, weights, counts, scale))


def linear_predictor(block: Block, params: Array) -> Array:
    """η, offset included."""
    eta = block.x @ params
    return eta if block.offset is None else eta + block.offset


def _y_log(y: Array, mu: Array) -> Array:
    """``y log(y/μ)``, which is 0 at 0. SciPy's own takes several times as long."""
    return y * np.log(y / mu + (y == 0))
