"""patsy's spline bases, as plain knots and coefficients, with their roughness penalties."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline, CubicSpline

from savvyshrink.linalg.matrices import Array

FOR_MGCV = (
    "bs(x, df=15) for mgcv's s(x), te(cr(x, df=5), cr(z, df=5), constraints='center') for its "
    "te(x, z), bs(x, df=5) * bs(z, df=5) for ti(x) + ti(z) + ti(x, z), and g * bs(x, df=15) for "
    "by=g. The default fit learns how smooth each is"
)


@dataclass(frozen=True, eq=False)
class Spline:
    """The columns of ``bs``, ``cr`` or ``cc``: a standard basis, times `coefficients`.

    Attributes
    ----------
    kind : str
        For "bs" the basis is the B-splines on `knots`, which repeat at each end. For "cr" and
        "cc" it is the natural or periodic cubic splines that are 1 at one knot and 0 at the
        others. The last knot of "cc" is the same point as its first.
    knots : ndarray
    degree : int
    coefficients : ndarray, (basis functions, columns)
    """

    kind: Literal["bs", "cr", "cc"]
    knots: Array
    degree: int
    coefficients: Array

    def __call__(self, x: Any, *_: Any, **__: Any) -> Array:
        x = _one_column(x)
        if self.kind == "cc":
            return self._curve(x)
        inside = x.clip(self.knots[0], self.knots[-1])
        values, beyond = self._curve(inside), np.flatnonzero(np.abs(x - inside) > 0)
        if len(beyond) and self.kind == "bs":
            raise ValueError(
                "some values lie beyond the range that the spline was fitted on. Widen it with "
                "lower_bound= and upper_bound=, or use cr(), which extends as a line"
            )
        values[beyond] += (x - inside)[beyond, None] * self._curve(inside[beyond], 1)
        return values

    def penalties(self) -> tuple[Array, ...]:
        return self.integral(1), self.integral(2)

    def integral(self, order: int) -> Array:
        """``∫ f⁽ᵒʳᵈᵉʳ⁾²`` as a quadratic form, with the knots rescaled to run from 0 to 1.

        Gauss's rule between each pair of knots is exact, however crowded they are. Where a lower
        derivative jumps, as at a repeated knot, the jump is spread over the intervals beside it.
        """
        if self.degree == 0:
            # Steps have no slope, so take the broken line through them.
            steps = np.linspace(0, 1, len(self.coefficients))
            return Spline("bs", np.r_[0, steps, 1], 1, self.coefficients).integral(order)
        knots = (self.knots - self.knots[0]) / np.ptp(self.knots)
        curve = Spline(self.kind, knots, self.degree, self.coefficients)._curve
        breaks, repeats = np.unique(knots, return_counts=True)
        widths = np.diff(breaks)[:, None]
        nodes, weights = np.polynomial.legendre.leggauss(self.degree + 1)
        points = breaks[:-1, None] + widths * (nodes + 1) / 2
        roots = [curve(points.ravel(), order) * np.sqrt(widths * weights / 2).reshape(-1, 1)]
        for lower in range(order):
            broken = repeats[1:-1] > self.degree - lower
            at, around = breaks[1:-1][broken], (widths[1:] + widths[:-1])[broken] / 2
            jumps = curve(at, lower) - curve(np.nextafter(at, 0), lower)
            roots.append(jumps / around ** (order - lower - 0.5))
        root = np.vstack(roots)
        return root.T @ root

    @cached_property
    def _curve(self) -> Callable[..., Array]:
        knots, values = self.knots, self.coefficients
        if self.kind == "cr":
            return CubicSpline(knots, values, bc_type="natural")
        if self.kind == "cc":
            return CubicSpline(knots, np.vstack([values, values[0]]), bc_type="periodic")
        # Ties can put inner knots on the upper bound, where every B-spline would then be zero.
        excess = np.count_nonzero(knots == knots[-1]) - self.degree - 1 if self.degree else 0
        return BSpline(knots[: len(knots) - excess], values[: len(values) - excess], self.degree)


@dataclass(frozen=True, eq=False)
class TensorProduct:
    """The columns of ``te``: all products of its arguments' columns, times any `coefficients`."""

    coefficients: Array | None = None

    def __call__(self, *bases: Any, **_: Any) -> Array:
        def products(slow: Array, fast: Array) -> Array:
            return (slow[:, :, None] * fast[:, None]).reshape(len(slow), -1)

        whole = reduce(products, (np.asarray(b, np.float64).reshape(len(b), -1) for b in bases))
        return whole if self.coefficients is None else whole @ self.coefficients

    def penalties(self, margins: Sequence[Spline]) -> tuple[Array, ...]:
        def along(rough: int, order: int) -> Array:
            integrals = (each.integral(order * (j == rough)) for j, each in enumerate(margins))
            return reduce(np.kron, integrals)

        sums = (np.sum([along(j, order) for j in range(len(margins))], axis=0) for order in (1, 2))
        mix = self.coefficients
        return tuple(each if mix is None else mix.T @ each @ mix for each in sums)


def learn_bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Spline:
    """B-splines, with inner knots at quantiles of the rows unless they are given."""
    if degree < 0 or degree != int(degree):
        raise ValueError(f"degree must be a whole number, 0 or more, not {degree!r}")
    x, degree = _one_column(x), int(degree)
    bounds = _bounds(x, lower_bound, upper_bound)
    inner = _inner_knots(x, df, degree + bool(include_intercept), knots, bounds)
    every = np.sort(np.r_[np.repeat(bounds, degree + 1), inner])
    basis = np.eye(len(inner) + degree + 1)
    return Spline("bs", every, degree, basis if include_intercept else basis[:, 1:])


def learn_cubic(
    kind: Literal["cr", "cc"],
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> Spline:
    """mgcv's cubic splines, with inner knots at quantiles of the distinct values."""
    x, is_cyclic = _one_column(x), kind == "cc"
    low, high = bounds = _bounds(x, lower_bound, upper_bound)
    n_constraints = 0 if constraints is None else len(np.atleast_2d(constraints))
    distinct = np.unique(x[(low <= x) & (x <= high)])
    given = None if knots is None else np.unique(knots)
    inner = _inner_knots(distinct, df, 2 - is_cyclic - n_constraints, given, bounds)
    every = np.r_[low, inner, high]
    if not np.diff(every).all():
        raise ValueError("its knots must differ from each other and from the bounds")
    free = Spline(kind, every, 3, np.eye(len(every) - is_cyclic))
    return free if constraints is None else Spline(kind, every, 3, _meeting(constraints, free(x)))


def learn_te(*bases: Any, constraints: Any = None) -> TensorProduct:
    """A tensor product, which learns only its constraints."""
    if all(np.size(each) == len(each) for each in bases):
        raise ValueError(f"te multiplies splines, and these are single columns. Use {FOR_MGCV}")
    free = TensorProduct()
    return free if constraints is None else TensorProduct(_meeting(constraints, free(*bases)))


def _one_column(x: Any) -> Array:
    values = np.asarray(x, dtype=np.float64)
    if values.size != len(values):
        raise ValueError("a spline takes one column")
    return values.reshape(-1)


def _bounds(x: Array, lower: float | None, upper: float | None) -> tuple[float, float]:
    low, high = x.min() if lower is None else lower, x.max() if upper is None else upper
    if low >= high:
        raise ValueError(f"a spline needs a range of values, not {low:g} to {high:g}")
    return low, high


def _inner_knots(
    x: Array, df: int | None, least_df: int, given: Any, bounds: tuple[float, float]
) -> Array:
    """The knots between the bounds. Each adds one column to `least_df`."""
    if given is not None:
        knots = np.asarray(given, dtype=np.float64).reshape(-1)
        if df not in (None, least_df + len(knots)):
            raise ValueError(f"these knots make df={least_df + len(knots)}, not df={df}")
    elif df is None:
        raise ValueError("give either df= or knots=")
    elif df < max(least_df, 1):
        raise ValueError(f"df={df} is too small: it must be at least {max(least_df, 1)}")
    else:
        knots = np.percentile(x, 100 * np.linspace(0, 1, df - least_df + 2)[1:-1])
    if ((knots < bounds[0]) | (knots > bounds[1])).any():
        raise ValueError(f"some knots lie outside the bounds, {bounds[0]:g} and {bounds[1]:g}")
    return knots


def _meeting(constraints: Any, basis: Array) -> Array:
    """The combinations of a basis that meet linear constraints, or sum to zero over the rows."""
    is_centred = isinstance(constraints, str) and constraints == "center"
    rows = np.atleast_2d(basis.mean(axis=0) if is_centred else constraints).astype(np.float64)
    if rows.shape[1:] != basis.shape[1:]:
        raise ValueError(f"its constraints need {basis.shape[1]} columns, not {rows.shape[1]}")
    return linalg.qr(rows.T)[0][:, len(rows) :]
