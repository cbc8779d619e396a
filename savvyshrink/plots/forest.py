"""Shrunk coefficients beside the unshrunk ones, a row for each."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savvyshrink.plots.canvas import BLUE, GREY, ORANGE, finish, label_rows, number, open_axes

# A row that reaches this many times further than the rest would flatten them.
DWARFING_RATIO = 5.0
# A new figure grows with its rows, which move closer together as they get many.
ROW_COUNTS, HEIGHTS_INCHES = (1, 15, 130), (1.5, 5.0, 18.0)


def coefficients(
    frame: pd.DataFrame, *, method: str, baseline: str, ax: Axes | None = None
) -> Figure:
    """Draw each shrunk coefficient and its interval beside the unshrunk value.

    This is ``res.plot()``. A few coefficients that dwarf the others, as an intercept often does,
    are left off the scale and written out in their rows.

    Parameters
    ----------
    frame : DataFrame
        One row per coefficient, with columns ``coef``, ``unshrunk``, ``lower`` and ``upper``.
        NaN is left out, and an infinite bound runs to the edge.
    method, baseline : str
        The names of the shrunk and the unshrunk estimator, for the legend.
    ax : Axes, optional
        Where to draw. The default is a new figure that grows with the number of rows.

    Returns
    -------
    Figure
    """
    values = frame[["coef", "unshrunk", "lower", "upper"]].to_numpy(dtype=float)
    finite = np.where(np.isfinite(values), values, 0.0)
    off_scale = _dwarfing(np.abs(finite).max(axis=1))
    left, right = _limits(finite[~off_scale])

    ax = open_axes(ax, height=float(np.interp(len(frame), ROW_COUNTS, HEIGHTS_INCHES)))
    size = label_rows(ax, frame.index)
    rows = np.arange(len(frame))
    ax.set(xlim=(left, right), xlabel="Coefficient")
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    ax.axvline(0, color=GREY, linewidth=0.8)

    coef, unshrunk, lower, upper = np.where(off_scale, np.nan, values.T)
    ax.hlines(rows, lower.clip(left, right), upper.clip(left, right), color=BLUE, linewidth=1.2)
    # The ring is the larger, so that both marks show where nothing was shrunk.
    if np.isfinite(unshrunk).any():
        ax.plot(unshrunk, rows, "o", color=ORANGE, fillstyle="none", ms=0.8 * size, label=baseline)
    ax.plot(coef, rows, "o", color=BLUE, ms=0.5 * size, label=method)
    for row in rows[off_scale]:
        _write_out(ax, row, values[row], baseline, size)
    return finish(ax)


def _dwarfing(reach: np.ndarray) -> np.ndarray:
    """Mark the rows above a wide gap in `reach`: at most one, or one in ten."""
    largest = np.sort(reach[reach > 0])[::-1][: max(1, len(reach) // 10) + 1]
    gaps = np.flatnonzero(largest[:-1] > DWARFING_RATIO * largest[1:])
    return reach >= (largest[gaps[-1]] if len(gaps) else np.inf)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """Span the values and zero, with a margin."""
    low, high = values.min(initial=0), values.max(initial=0)
    margin = 0.05 * (high - low) or 1.0
    return low - margin, high + margin


def _write_out(ax: Axes, row: int, values: np.ndarray, baseline: str, size: float) -> None:
    coef, unshrunk, lower, upper = values
    interval = "" if np.isnan(lower) else f" [{number(lower)}, {number(upper)}]"
    beside = "" if np.isnan(unshrunk) else f", {baseline} {number(unshrunk)}"
    ax.text(
        0.5,
        row,
        f"off scale: {number(coef)}{interval}{beside}",
        transform=ax.get_yaxis_transform(),
        ha="center",
        va="center",
        fontsize=0.9 * size,
        color=BLUE,
        bbox={"color": ax.get_facecolor(), "pad": 0.5},
    )
