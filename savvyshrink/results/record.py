"""Everything that a fit found, as unlabelled numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, TypeVar

import pandas as pd

from savvyshrink.estimators.recipe import Recipe
from savvyshrink.inference.cov_types import CovType
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.posterior import WithPosterior
from savvyshrink.inference.risk import Jacobian, Risk, Risks, quadratic_risk
from savvyshrink.irls.iteration import Iteration
from savvyshrink.linalg.gram import Gram
from savvyshrink.linalg.matrices import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Ready(Generic[T]):
    """A deferred part that has been worked out, and no longer holds what it was worked out from."""

    value: T

    def __call__(self) -> T:
        return self.value


@dataclass(frozen=True)
class Goodness:
    """Measures of fit. In a linear model, the deviances are sums of squares."""

    deviance: float
    null_deviance: float
    llf: float
    llnull: float
    pearson_chi2: float


@dataclass(frozen=True)
class Carried:
    """The levels of a target's fit that had no rows in this one, and so have no column.

    Attributes
    ----------
    levels : mapping of Index
        Their labels, by factor.
    cells : mapping of ndarray
        By name, the target's value in each cell of the terms that hold such a factor. There is an
        axis for each margin, on which these levels follow the factor's own.
    """

    levels: Mapping[str, pd.Index]
    cells: Mapping[str, Array]


@dataclass(frozen=True)
class Fit:
    """One fit. What costs more than the fit itself is a cached function, called when wanted.

    Attributes
    ----------
    recipe : Recipe
    params : ndarray, (k,)
        All the coefficients, with the absorbed ones last.
    covariance : Covariance
    cov_type : CovType
    nobs, df_resid, scale : float
    constant : ndarray, optional
        Coefficients that give a constant column.
    undetermined : ndarray of bool, (k,)
        The coefficients that neither the data nor a term's prior settle.
    find_tuning, risks : callable
    jacobian : callable, optional
        What the risk for a loss of the user's own needs. Large fits let go of it with their rows.
    goodness, totals : callable, optional
        Measures of fit, and the columns' totals, of a model that had rows.
    at_average : callable, optional
        In a GLM, each level's expected total without its own effect, by the names of its factors.
    unshrunk, posterior : callable, optional
    iteration : Iteration, optional
    carried : Carried, optional
    errors_from_unshrunk : bool
        Whether `errors` are built on the unshrunk fit, and `covariance` serves only for risk.
    """

    recipe: Recipe
    params: Array
    covariance: Covariance
    cov_type: CovType
    nobs: float
    df_resid: float
    scale: float
    constant: Array | None
    undetermined: Array
    find_tuning: Callable[[], Mapping[str, Any]]
    risks: Callable[[], Risks]
    jacobian: Callable[[], Jacobian] | None = None
    goodness: Callable[[], Goodness] | None = None
    totals: Callable[[], Array] | None = None
    at_average: Callable[[], Mapping[str, Array]] | None = None
    unshrunk: "Callable[[], Fit] | None" = None
    posterior: Callable[[], Covariance] | None = None
    iteration: Iteration | None = None
    carried: Carried | None = None
    errors_from_unshrunk: bool = False

    @property
    def tuning(self) -> Mapping[str, Any]:
        """What the method chose."""
        return self.find_tuning()

    def errors(self) -> Covariance:
        """``V + dd'``, the mean squared error matrix of the coefficients.

        A GLM's last step has a b and a V too, but for a level with few events they are far from
        ML's. Where ML itself has no finite estimate, the posterior stands in, as in the summary.
        """
        if not (self.errors_from_unshrunk and self.unshrunk and self.posterior):
            return self.covariance
        plain = self.unshrunk() if self.covariance.exists else self
        own = replace(plain.covariance, shift=self.params - plain.params)
        is_whole = own.exists and own.unbounded is None and own.gram.full_rank
        return own if is_whole else WithPosterior.of(own, self.posterior())

    def risk(self, q: Array) -> Risk:
        """The risk for the loss matrix Q, which leaves out any absorbed columns."""
        if self.jacobian is None:
            raise ValueError(
                "These results were too large to keep the derivatives that a loss matrix needs. "
                "Use loss='coef' or 'prediction', or fit the model again."
            )
        return quadratic_risk(self.covariance, self.jacobian(), q)

    def evaluated(self) -> "Fit":
        """The same fit with each deferred part worked out, so that it holds no row."""
        is_small = isinstance(self.covariance.gram, Gram)
        return _evaluated(self if is_small else replace(self, jacobian=None))


def _evaluated(record: Any) -> Any:
    def settle(part: Any) -> Any:
        if callable(part):
            return Ready(settle(part()))
        if isinstance(part, Fit):
            return part.evaluated()
        return _evaluated(part) if isinstance(part, Iteration) else part

    return replace(record, **{f.name: settle(getattr(record, f.name)) for f in fields(record)})
