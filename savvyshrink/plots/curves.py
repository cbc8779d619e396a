"""Why shrinkage works: exact risks for x ~ N(θ, σ²I)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savvyshrink.normal_means import fixed_shrinkage_risk, james_stein_risk
from savvyshrink.plots.canvas import BLUE, GREY, ORANGE, finish, open_axes

GRID = np.linspace(0, 1, 201)


def bias_variance(
    theta_norm: float, d: int, sigma: float = 1.0, *, ax: Axes | None = None
) -> Figure:
    """Draw the variance, squared bias and total risk of ``αx`` against the fraction kept, α.

    A dot marks the lowest total, at ``α = ‖θ‖²/(‖θ‖² + dσ²)``.

    Parameters
    ----------
    theta_norm, d, sigma
        As in `savvyshrink.fixed_shrinkage_risk`.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    risk = fixed_shrinkage_risk(GRID, theta_norm, d, sigma)
    best = theta_norm**2 / (theta_norm**2 + d * sigma**2)
    lowest = fixed_shrinkage_risk(best, theta_norm, d, sigma).total

    ax = open_axes(ax)
    ax.plot(GRID, risk.variance, color=GREY, linestyle="--", label="variance")
    ax.plot(GRID, risk.squared_bias, color=ORANGE, linestyle="-.", label="squared bias")
    ax.plot(GRID, risk.total, color=BLUE, linewidth=2, label="total")
    ax.plot(best, lowest, "o", color=BLUE, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, None), xlabel="Fraction kept, α", ylabel="Risk")
    return finish(ax)


def risk_curves(
    d: int, sigma: float = 1.0, *, alpha: float = 0.5, ax: Axes | None = None
) -> Figure:
    """Draw risk over ``dσ²`` against ‖θ‖, for `x` itself, for ``αx`` and for James–Stein.

    Parameters
    ----------
    d, sigma
        As in `savvyshrink.james_stein_risk`.
    alpha : float
        The fraction that fixed shrinkage keeps.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    raw = fixed_shrinkage_risk(1, 0, d, sigma).total
    # At four times the typical length of the noise, James–Stein has little left to gain.
    norms = 4 * np.sqrt(raw) * GRID
    fixed = fixed_shrinkage_risk(alpha, norms, d, sigma).total
    adaptive = james_stein_risk(norms, d, sigma)

    ax = open_axes(ax)
    ax.plot(norms, np.ones_like(norms), color=GREY, linestyle="--", label="raw")
    ax.plot(norms, fixed / raw, color=ORANGE, linestyle="-.", label=f"fixed, α = {alpha:g}")
    ax.plot(norms, adaptive / raw, color=BLUE, linewidth=2, label="James–Stein")
    ax.set(xlim=(0, norms[-1]), ylim=(0, 1.5))
    ax.set(xlabel="Distance from the target, ‖θ‖", ylabel="Risk / dσ²")
    return finish(ax)
