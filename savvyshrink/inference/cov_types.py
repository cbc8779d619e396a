"""The `cov_type` options, and the covariance of the unshrunk estimate that each asks for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.stats import sandwich_covariance

from savvyshrink.errors import unknown
from savvyshrink.inference.blind import blind_cells, blind_directions, iterated
from savvyshrink.inference.covariance import Covariance
from savvyshrink.inference.meat import Meat
from savvyshrink.inference.scores import Scores, condense, invert, lag_kernel
from savvyshrink.linalg.gram import Gram
from savvyshrink.linalg.matrices import Array
from savvyshrink.linalg.null_space import off_span
from savvyshrink.moments.problem import Problem
from savvyshrink.rows.table import Block, Rows
from savvyshrink.terms import Term

_LAG_KEYWORDS = "maxlags", "kernel", "weights_func", "use_correction"
_KEYWORDS = {
    "nonrobust": (),
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), ()),
    "cluster": ("groups", "use_correction", "df_correction"),
    "HAC": _LAG_KEYWORDS,
    "hac-groupsum": ("time", *_LAG_KEYWORDS, "df_correction"),
}
_GROUPED_BY = {"cluster": "groups", "hac-groupsum": "time"}
_KERNELS = {
    "bartlett": sandwich_covariance.weights_bartlett,
    "uniform": sandwich_covariance.weights_uniform,
}
# A factor is nested in the clusters if its scores keep under this share of their variance.
NESTED = 1e-8
# An eigenvalue of a correlation matrix is negative if it is below this.
NEGATIVE = -1e-9


@dataclass(frozen=True)
class CovType:
    """How standard errors are found.

    Attributes
    ----------
    name : str
    use_t : bool
        Whether tests use Student's t.
    df : float
        Its degrees of freedom. This and the next two are known once the rows have been read.
    n_groups : tuple of int
        The clusters in each way, or the periods.
    maxlags : int, optional
    keywords : mapping
        The user's `cov_kwds`, which a finished fit does not keep.
    """

    name: str = "nonrobust"
    use_t: bool = False
    df: float = math.inf
    n_groups: tuple[int, ...] = ()
    maxlags: int | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, keywords: Mapping[str, Any] | None, use_t: bool | None, t_by_default: bool
    ) -> "CovType":
        """As in statsmodels, robust errors use the normal distribution unless told otherwise."""
        names = {choice.casefold(): choice for choice in _KEYWORDS} | {
            "nw-groupsum": "hac-groupsum"
        }
        known = names.get(str(name).casefold())
        if known is None:
            # The nearest match to "robust" would be its opposite.
            raise ValueError(unknown("cov_type", name, ["HC1"] if name == "robust" else _KEYWORDS))
        keywords = dict(keywords or {})
        for keyword in keywords.keys() - _KEYWORDS[known]:
            raise TypeError(unknown(f"key of cov_kwds for {known!r}:", keyword, _KEYWORDS[known]))
        if known in _GROUPED_BY and keywords.get(_GROUPED_BY[known]) is None:
            raise ValueError(f"cov_type={known!r} needs cov_kwds={{{_GROUPED_BY[known]!r}: ...}}.")
        use_t = t_by_default and known == "nonrobust" if use_t is None else use_t
        return cls(known, bool(use_t), keywords=keywords)

    @property
    def is_robust(self) -> bool:
        return self.name != "nonrobust"


def sampling_covariance(
    problem: Problem,
    cov_type: CovType,
    scale: float,
    rows: Rows | None = None,
    working: Callable[[Block], Block] = lambda block: block,
    curvature: Callable[[Block], Array] | None = None,
    scale_is_known: bool = False,
) -> tuple[Covariance, CovType]:
    """The covariance V of the unshrunk estimate, and `cov_type` with what the rows showed.

    Parameters
    ----------
    working : callable
        Gives a block the response and weights of the problem.
    curvature : callable, optional
        Each row's observed information over its expected, if they differ.
    """
    gram, cov_type = problem.gram, replace(cov_type, df=problem.df_resid)
    if not (cov_type.is_robust and problem.df_resid > 0):
        # With more columns than rows, a known scale still leaves nothing that has an error.
        is_saturated = scale_is_known and not cov_type.is_robust and bool(gram.identified.any())
        exists = problem.df_resid > 0 or is_saturated
        df = problem.df_resid or (math.inf if exists else 0.0)
        covariance = Covariance(gram, scale, blind=iterated(problem), exists=exists)
        return covariance, replace(cov_type, df=df, keywords={})
    assert rows is not None
    scores = Scores(problem, rows, working)
    information = scores.observed_information(curvature) if curvature else ()
    bread = invert(information, gram.inverse) if information else None
    parts, cov_type = _MEATS.get(cov_type.name, _heteroskedastic)(
        replace(scores, bread=bread), cov_type
    )
    meat, is_by_row = condense(parts, problem), cov_type.name.startswith("HC")
    if is_by_row and isinstance(gram, Gram):
        blind = blind_directions(gram, np.asarray(meat[0].kernel), problem.scale)
    else:
        blind = blind_cells(problem, parts[:2])
    blind += [iterated(problem)] if problem.is_iterated else []
    covariance = Covariance(gram, 0.0, meat, bread)
    if blind:
        directions = sparse.hstack(blind, format="csr")
        covariance = replace(covariance, blind=directions, stand_in=problem.scale)
    if not is_by_row and (len(parts) > 1 or cov_type.name != "cluster"):
        covariance = _repaired(covariance, problem, information)
    return covariance, replace(cov_type, keywords={})


def _heteroskedastic(scores: Scores, cov_type: CovType) -> tuple[list[Meat], CovType]:
    meat = scores.heteroskedastic({"HC2": 1, "HC3": 2}.get(cov_type.name, 0))
    factor = scores.problem.nobs / scores.problem.df_resid if cov_type.name == "HC1" else 1.0
    return [meat.scaled(factor)], cov_type


def _clustered(scores: Scores, cov_type: CovType) -> tuple[list[Meat], CovType]:
    """Two ways add, less their intersection (Cameron, Gelbach and Miller 2011)."""
    problem, parts = scores.problem, [Meat(way.totals) for way in scores.by_group()]
    counts = [part.scores.shape[0] for part in parts]
    cov_type = _with_groups(cov_type, counts[:2])
    factors = np.array([1.0, 1.0, -1.0][: len(parts)])
    if cov_type.keywords.get("use_correction", True):
        df_resid = problem.df_resid
        if problem.n_shown < problem.gram.size:
            # Absorbed effects follow fixest, as dummies follow statsmodels.
            counts, df_resid = [min(counts)], problem.nobs - _counted_columns(problem, parts[:2])
        factors *= np.divide(counts, np.subtract(counts, 1)) * (problem.nobs - 1) / df_resid
    return list(map(Meat.scaled, parts, factors.tolist())), cov_type


def _counted_columns(problem: Problem, ways: list[Meat]) -> int:
    """The coefficients that use up degrees of freedom. Effects nested in clusters do not."""
    gram, forms = problem.gram, [way.forms() for way in ways]
    shown = problem.n_shown
    count = 1 + (shown if gram.full_rank else off_span(gram.null_space[:shown]).rank)
    for term in problem.terms:
        own = term.run
        least = NESTED * problem.scale * gram.diagonal[own].sum()
        if term.absorbed and all(way[own].sum() >= least for way in forms):
            count += term.n_cells - 1
    return min(count, math.ceil(problem.nobs) - 1)


def _newey_west(scores: Scores, cov_type: CovType) -> tuple[list[Meat], CovType]:
    problem = scores.problem
    weights, cov_type = _lag_weights(cov_type, problem.nobs)
    is_corrected = cov_type.keywords.get("use_correction", False)
    factor = problem.nobs / problem.df_resid if is_corrected else 1.0
    return [scores.autocorrelated(weights).scaled(factor)], cov_type


def _driscoll_kraay(scores: Scores, cov_type: CovType) -> tuple[list[Meat], CovType]:
    """Newey and West's meat, of the scores' sums in each period (Driscoll and Kraay 1998)."""
    (sums,), problem = scores.by_group(), scores.problem
    count, nobs = len(sums.ids), problem.nobs
    cov_type, periods = _with_groups(cov_type, [count]), _periods(sums.ids[:, 0])
    span = int(periods.max()) + 1
    weights, cov_type = _lag_weights(cov_type, span)
    by_cluster = count / (count - 1) * (nobs - 1) / problem.df_resid
    factors = {"cluster": by_cluster, "hac": nobs / problem.df_resid, False: 1.0}
    correction = cov_type.keywords.get("use_correction", "cluster")
    if correction not in factors:
        raise ValueError(unknown("use_correction", correction, factors))
    kernel = lag_kernel(weights, span, range(span))[periods][:, periods]
    return [Meat(sums.totals, factors[correction] * kernel)], cov_type


_MEATS = {"cluster": _clustered, "HAC": _newey_west, "hac-groupsum": _driscoll_kraay}


def _periods(times: Array) -> Array:
    """Number the times in order. Where most of an even spacing is there, its gaps count too."""
    steps = times - times.min()
    steps //= np.gcd.reduce(steps)
    return steps if steps.max() < 2 * len(steps) else np.argsort(np.argsort(times))


def _with_groups(cov_type: CovType, counts: list[int]) -> CovType:
    if min(counts) < 2:
        option = _GROUPED_BY[cov_type.name]
        kind = "cluster. Clustered" if option == "groups" else "period. Driscoll-Kraay"
        raise ValueError(f"{option} has only one {kind} errors need at least two.")
    df = min(counts) - 1 if cov_type.keywords.get("df_correction", True) else cov_type.df
    return replace(cov_type, df=df, n_groups=tuple(counts))


def _lag_weights(cov_type: CovType, periods: float) -> tuple[Array, CovType]:
    keywords = cov_type.keywords
    kernel, maxlags = keywords.get("kernel", keywords.get("weights_func")), keywords.get("maxlags")
    if maxlags is None:
        maxlags = min(math.floor(4 * (periods / 100) ** (2 / 9)), int(periods) - 1)
    if not (isinstance(maxlags, Integral) and 0 <= int(maxlags) < periods):
        raise ValueError(f"maxlags must be a whole number below {periods:g}, not {maxlags!r}.")
    if not (kernel is None or callable(kernel) or kernel in _KERNELS):
        raise ValueError(unknown("kernel", kernel, _KERNELS))
    weights = _KERNELS.get(kernel or "bartlett", kernel)(maxlags)
    return np.asarray(weights), replace(cov_type, maxlags=int(maxlags))


def _has_levels(term: Term) -> bool:
    """Whether it has a factor, other than one of two levels, which acts as a number."""
    return term.absorbed or any(m.levels is not None and m.size > 2 for m in term.margins)


def _repaired(
    covariance: Covariance, problem: Problem, information: tuple[Meat, ...]
) -> Covariance:
    """Raise negative eigenvalues to zero, as ``fix=TRUE`` does in R's sandwich package.

    Only the coefficients that have an error take part, and not the effects of a factor's levels,
    whose many negative eigenvalues would inflate the other errors.
    """
    gram = problem.gram
    taking_part = gram.identified & ~covariance.uninformed
    if factors := [term for term in problem.terms if _has_levels(term)]:
        # Beside a factor, the intercept is its reference level's effect.
        for term in factors + [term for term in problem.terms if not term.margins]:
            taking_part[term.run] = False
    picks = sparse.eye_array(gram.size, format="csr")[np.flatnonzero(taking_part)]
    matrix = covariance.sampling.between(picks)
    units = np.sqrt(np.abs(matrix.diagonal()))
    units[units == 0] = 1.0
    values = np.linalg.eigvalsh(matrix / units / units[:, None])
    # With no positive eigenvalue, repair would make every error zero. NaN is the truer.
    if not values.min(initial=0.0) < NEGATIVE < 0 < values.max(initial=0.0):
        return covariance
    # With the large entries first, the small eigenvalues keep their digits.
    order = np.argsort(-units)
    values, vectors = np.linalg.eigh(matrix[np.ix_(order, order)])
    missing = picks[order].T @ (vectors * np.sqrt(np.maximum(-values, 0)))[:, values < 0]
    pulled = np.sum([part @ missing for part in information] or [gram.dot(missing)], axis=0)
    return replace(covariance, meat=condense([*covariance.meat, Meat(pulled.T)], problem))
