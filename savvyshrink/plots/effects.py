"""A term's effects: levels in rank order, relativities over exposure, or a curve."""

import math
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from savvyshrink.plots.canvas import (
    BLUE,
    ORANGE,
    as_text,
    effect_axis,
    finish,
    label_rows,
    limits,
    open_axes,
    shorten,
)

# With more levels than this, a picture shows their ranks and not their names.
MOST_NAMED = 40
# Beyond this many, marks would only hide one another, so evenly spaced ranks stand for the rest.
MOST_DRAWN, MOST_CURVES = 5000, 500
MOST_NAMED_CURVES = 10
# Intervals and unshrunk values widen the axis by at most this many times its own span each way.
REACH = 1.0
# A band this many times as wide as at its lower quartile is in a sparse tail, and may be cut off.
SPARSE = 3.0
PALE = "#DDDDDD"
_COLUMNS = ["effect", "lower", "upper", "unshrunk"]


def caterpillar(
    table: pd.DataFrame, *, method: str, baseline: str, ratios: bool = False, ax: Axes | None = None
) -> Figure:
    """Draw each level's effect and interval in rank order, with the unshrunk value behind it.

    Parameters
    ----------
    table : DataFrame
        What ``res.effects(term)`` returns without `eform`.
    method, baseline : str
        The names of the shrunk and the unshrunk estimator, for the legend.
    ratios : bool
        Show the exponentials of the values, on a logarithmic axis.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Figure
    """
    table, count = table.sort_values("effect"), len(table)
    if count <= MOST_NAMED:
        ax = open_axes(ax, height=1.3 + 0.22 * count)
        label_rows(ax, _labels(table)[::-1])
        _draw_levels(ax, "x", np.arange(count)[::-1], table, method, baseline, ratios)
        ax.set_ylabel(_subject(table), **as_text())
        return finish(ax)
    ranks = np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int)
    ax = open_axes(ax)
    _draw_levels(ax, "y", ranks + 1, table.iloc[ranks], method, baseline, ratios)
    drawn = f", of which {len(ranks):,} are drawn" if len(ranks) < count else ""
    ax.set_xlabel(f"{_subject(table)}: {count:,} levels in rank order{drawn}", **as_text())
    ax.margins(x=0.01)
    return finish(ax)


def profile(
    table: pd.DataFrame, *, method: str, baseline: str, ratios: bool = False, ax: Axes | None = None
) -> Figure:
    """Draw the levels in their own order, over bars of exposure if the table has it.

    The parameters are those of `caterpillar`. Of many levels, only every few are named.
    """
    ax, places = open_axes(ax), np.arange(len(table))
    named = places[:: math.ceil(len(table) / MOST_NAMED)]
    labels = _labels(table.iloc[named])
    if "exposure" in table:
        _draw_exposure(ax, table["exposure"])
    _draw_levels(ax, "y", places, table, method, baseline, ratios)
    is_crowded = len(labels) * (max(map(len, labels)) + 1) > 60
    slant: dict[str, Any] = (
        {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    size = min(10.0, 280 / len(labels))
    ax.set_xticks(named, [shorten(each, 24) for each in labels], size=size, **slant, **as_text())
    ax.set_xlabel(_subject(table), **as_text())
    return finish(ax)


def curve(
    table: pd.DataFrame, *, method: str, baseline: str, ratios: bool = False, ax: Axes | None = None
) -> Figure:
    """Draw a number's curve with its band and the unshrunk curve, or one curve for each level.

    The parameters are those of `caterpillar`.
    """
    ax, outer = open_axes(ax), list(range(table.index.nlevels - 1))
    shown = effect_axis(ax, "y", _curve_span(table, with_unshrunk=not outer), ratios)
    groups = table.groupby(level=outer if len(outer) > 1 else 0, sort=False) if outer else None
    curves = [(method, table)] if groups is None else list(groups)
    is_few = len(curves) <= MOST_NAMED_CURVES
    step = math.ceil(len(curves) / MOST_CURVES)
    for at, (key, part) in enumerate(curves[::step]):
        x = part.index.get_level_values(-1)
        effect, lower, upper, unshrunk = shown(part[_COLUMNS].to_numpy().T)
        colour = mpl.color_sequences["tab10"][at] if outer and is_few else BLUE
        if is_few:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
        # A label that starts with an underscore would be left out of the legend.
        label = f" {_curve_label(table, key)}" if outer else method
        style = {"label": label} if is_few else {"linewidth": 0.6, "alpha": 0.4}
        ax.plot(x, effect, color=colour, **style)
        if not outer and method != baseline and np.isfinite(unshrunk).any():
            ax.plot(x, unshrunk, color=ORANGE, linestyle="--", linewidth=1, label=baseline)
    if not is_few:
        ax.plot([], [], color=BLUE, linewidth=0.6, label=f"each of {len(curves):,} levels")
    ax.set_xlabel(str(table.index.names[-1]), **as_text())
    ax.set_ylabel("Ratio" if ratios else "Effect")
    ax.margins(x=0)
    return finish(ax)


def _draw_exposure(ax: Axes, exposure: pd.Series) -> None:
    """Bars that keep to the lower part of the axes, and stay behind the effects."""
    bars = ax.twinx()
    bars.bar(range(len(exposure)), exposure, color=PALE)
    bars.set(ylim=(0, 2.5 * np.nan_to_num(exposure.max()) or 1), ylabel="Exposure (bars)")
    bars.spines["top"].set_visible(False)
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)


def _draw_levels(
    ax: Axes,
    which: str,
    places: np.ndarray,
    table: pd.DataFrame,
    method: str,
    baseline: str,
    ratios: bool,
) -> None:
    """Draw effects along the axis `which`. A triangle at the edge stands for a value beyond it."""
    low, high = _span(table)
    shown = effect_axis(ax, "x" if which == "x" else "y", (low, high), ratios)
    quantity = ", ".join(filter(None, ["Ratio" if ratios else "Effect", table.columns.name]))
    getattr(ax, f"set_{which}label")(quantity, **as_text())
    size = float(np.interp(len(table), (MOST_NAMED, 300), (5.0, 1.5)))

    def mark(values: pd.Series, label: str, **style: Any) -> None:
        ends = "<>" if which == "x" else "v^"
        kinds = [
            (values.between(low, high), "o"),
            (values < low, ends[0]),
            (values > high, ends[1]),
        ]
        for chosen, marker in kinds:
            xy = shown(values[chosen].clip(low, high).to_numpy()), places[chosen.to_numpy()]
            name = label if marker == "o" else None
            if chosen.any():
                x, y = xy if which == "x" else xy[::-1]
                ax.plot(x, y, marker, label=name, clip_on=False, **style)

    if method != baseline:
        fill = "none" if len(table) <= 150 else "full"
        mark(table["unshrunk"], baseline, color=ORANGE, fillstyle=fill, ms=1.4 * size, alpha=0.8)
    lower, upper = shown(table[["lower", "upper"]].to_numpy().T.clip(low, high))
    lines = ax.hlines if which == "x" else ax.vlines
    lines(places, lower, upper, color=BLUE, linewidth=size / 4, alpha=size / 5, zorder=1)
    mark(table["effect"], method, color=BLUE, ms=size, zorder=3)


def _span(table: pd.DataFrame) -> tuple[float, float]:
    """Room for the effects with typical intervals, and for whatever else lies near them."""
    values = table[_COLUMNS].to_numpy()
    values = values[np.isfinite(values[:, 0])]
    margins = (values[:, 2] - values[:, 1]) / 2
    typical = np.median(margins[np.isfinite(margins)]) if np.isfinite(margins).any() else 0.0
    core = np.concatenate([values[:, 0] - typical, values[:, 0] + typical])
    # Where the fit has shrunk nearly everything away, most unshrunk values should still show.
    if np.isfinite(values[:, 3]).any():
        core = np.append(core, np.percentile(values[np.isfinite(values[:, 3]), 3], [10, 90]))
    return _widened(core, values)


def _curve_span(table: pd.DataFrame, with_unshrunk: bool) -> tuple[float, float]:
    """Room for the band where the data are dense, and elsewhere for its edge nearest to zero."""
    values = table[_COLUMNS[: 3 + with_unshrunk]].to_numpy()
    bands = values[np.isfinite(values[:, 1:3]).all(axis=1), 1:3]
    if not len(bands):
        return _widened(values[:, 0], values)
    widths = bands[:, 1] - bands[:, 0]
    is_dense = widths <= SPARSE * np.percentile(widths, 25)
    return _widened(np.append(bands[is_dense], np.clip(0, *bands.T)), values)


def _widened(core: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Limits for all of `core`, and for the `values` within reach of it."""
    low, high = limits(core)
    near = (values >= low - REACH * (high - low)) & (values <= high + REACH * (high - low))
    return limits(np.concatenate([core, values[near]]))


def _labels(table: pd.DataFrame) -> list[str]:
    is_cell = table.index.nlevels > 1
    return [", ".join(map(_level, key)) if is_cell else _level(key) for key in table.index]


def _level(label: object) -> str:
    """A whole number is written as one, though a gap in its column made it a float."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _subject(table: pd.DataFrame) -> str:
    return shorten(", ".join(map(str, table.index.names)))


def _curve_label(table: pd.DataFrame, key: object) -> str:
    def describe(name: object, value: object, others: pd.Index) -> str:
        if not isinstance(value, float):
            return shorten(str(value), 24)
        # Three digits of the range tell the curves apart, however far it lies from zero.
        size = min(abs(value), others.max() - others.min()) or 1.0
        decimals = 2 - math.floor(math.log10(size))
        return f"{name} = {_level(round(value, max(decimals, 0)))}"

    values = key if isinstance(key, tuple) else (key,)
    return ", ".join(map(describe, table.index.names, values, table.index.levels))
