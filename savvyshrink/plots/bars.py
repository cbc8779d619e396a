"""The estimated risks of several methods, as bars."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savvyshrink.plots.canvas import BLUE, GREY, ORANGE, finish, label_rows, number, open_axes

# The choice is among ratios near 1, so a ratio in the thousands must not set the scale.
LOWEST, HIGHEST = -1.0, 2.0
BAR_HEIGHT = 0.4
LOSSES = [
    ("coef", "coefficients", BLUE, -BAR_HEIGHT / 2),
    ("prediction", "prediction", ORANGE, BAR_HEIGHT / 2),
]


def risks(ratios: pd.DataFrame, *, baseline: str, ax: Axes | None = None) -> Figure:
    """Draw each method's SURE as a fraction of the unshrunk estimator's risk.

    This is ``table.plot()``. Every bar carries its value; one beyond −1 or 2 is cut short and
    hatched.

    Parameters
    ----------
    ratios : DataFrame
        One row per method, with columns ``coef`` and ``prediction``.
    baseline : str
        The name of the unshrunk estimator.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    ax = open_axes(ax, height=1.2 + 0.38 * len(ratios))
    size = label_rows(ax, ratios.index)
    for column, label, colour, shift in LOSSES:
        values = ratios[column].to_numpy(dtype=float)
        rows = np.arange(len(values)) + shift
        lengths = np.nan_to_num(values).clip(LOWEST, HIGHEST)
        cut = (values < LOWEST) | (values > HIGHEST)
        bars = ax.barh(rows, lengths, BAR_HEIGHT, color=colour, label=label)
        ax.barh(rows[cut], lengths[cut], BAR_HEIGHT, fill=False, hatch="///", ec="white", lw=0)
        ax.bar_label(
            bars,
            [number(value) for value in values],
            padding=3,
            fontsize=0.8 * size,
            bbox={"color": ax.get_facecolor(), "pad": 0},
        )
    ax.axvline(1, color=GREY, linestyle="--", linewidth=1, label=baseline)
    ax.margins(x=0.12)
    ax.set_xlabel(f"Estimated risk (SURE) relative to {baseline}; lower is better")
    return finish(ax)
