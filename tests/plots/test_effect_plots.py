"""Pictures of effects, checked through what they put on the axes."""

import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from samples import assert_close, survey

import savvyshrink as ss

DF = survey()


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def fit(formula, data=DF):
    return ss.ShrinkageOLS.from_formula(formula, data).fit()


def line(figure, label):
    figure.draw_without_rendering()
    (found,) = [line for line in figure.axes[0].lines if line.get_label() == label]
    return found.get_xydata().T


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_a_few_levels_are_named_with_the_highest_on_top():
    res = fit("y ~ x1 + C(year)", DF.assign(year="year " + DF.year.astype(str)))
    figure, table = res.plot_effects("year"), res.effects("year").sort_values("effect")
    assert_close(line(figure, "auto")[0], table.effect)
    assert texts(figure.axes[0].get_yticklabels()) == [str(year) for year in table.index[::-1]]


def test_many_levels_are_drawn_by_rank():
    rng, g = np.random.default_rng(0), np.arange(2400) % 600
    res = fit("y ~ C(g)", pd.DataFrame({"g": g, "y": rng.normal(rng.normal(size=600)[g])}))
    figure, table = res.plot_effects("g"), res.effects("g").sort_values("effect")
    assert_close(line(figure, "auto"), [np.arange(1, 601), table.effect])
    assert_close(line(figure, "OLS")[1], table.unshrunk)
    assert figure.get_figheight() < 6


def test_ordered_levels_keep_their_order():
    res = fit("y ~ band", DF.assign(band=pd.cut(DF.x1, 6, labels=list("fedcba"))))
    figure = res.plot_effects("band", base="e")
    assert_close(line(figure, "auto")[1], res.effects("band", base="e").effect)
    assert texts(figure.axes[0].get_xticklabels()) == list("fedcba")


def periods(labels):
    """Three rows for each label, with effects that are in no order."""
    rng, at = np.random.default_rng(0), np.arange(len(labels)).repeat(3)
    return pd.DataFrame({"t": labels[at], "y": rng.normal(rng.normal(size=len(labels))[at], 0.1)})


@pytest.mark.parametrize(
    "times",
    [
        np.arange(-5, 6),
        np.arange(-5.0, 6),
        np.arange(1995, 2012),
        np.arange(-36, 37),
        pd.array(range(-36, 37), dtype="Int64"),
        pd.Categorical(range(-36, 37)),
        pd.Categorical(range(90), ordered=True),
    ],
    ids=lambda times: f"{len(times)} of {times.dtype}",
)
def test_event_times_keep_their_order(times):
    res = fit("y ~ C(t)", periods(times))
    figure = res.plot_effects("t")
    assert_close(line(figure, "auto")[1], res.effects("t").effect[list(times)])
    ticks = figure.axes[0].get_xticks()
    assert texts(figure.axes[0].get_xticklabels()) == [f"{times[at]:.0f}" for at in ticks]
    assert 10 < len(ticks) <= 40


def test_numbered_ids_are_drawn_by_rank():
    res = fit("y ~ C(t)", periods(np.arange(1, 201)))
    assert_close(line(res.plot_effects("t"), "auto")[1], np.sort(res.effects("t").effect))


@pytest.mark.parametrize(
    ("year", "legend"),
    [
        (1950 + 4 * DF.year - (DF.year == 14), [1950, 1964, 1978, 1991, 2005]),
        (2000.5 + DF.year / 14, [2000.5, 2000.75, 2001, 2001.25, 2001.5]),
        (0.001 + DF.year / 3500, [0.001, 0.002, 0.003, 0.004, 0.005]),
    ],
)
def test_the_legend_of_a_surface_has_plain_numbers(year, legend):
    res = fit("y ~ te(cr(year, df=3), cr(x1, df=3), constraints='center')", DF.assign(year=year))
    (ax,) = res.plot_effects("x1:year").axes
    assert ax.get_xlabel() == "x1"
    assert texts(ax.get_legend().texts) == [f" year = {each}" for each in legend]


def test_dates_keep_their_order():
    res = fit("y ~ C(day)", DF.assign(day=pd.to_datetime(DF.year, unit="D")))
    assert_close(line(res.plot_effects("day"), "auto")[1], res.effects("day").effect)


@pytest.mark.filterwarnings("ignore::savvyshrink.ShrinkageWarning")
@pytest.mark.parametrize("method", ["auto", "ML"])
def test_relativities_stand_over_exposure_and_a_separated_level_leaves_the_scale_alone(method):
    data = DF.assign(count=DF["count"].where(DF.year != 4, 0))
    model = ss.ShrinkageGLM.from_formula(
        "count ~ C(year)", data, family="poisson", exposure="years"
    )
    res = model.fit(method)
    figure, table = res.plot_effects("year", eform=True), res.effects("year", eform=True)
    effects, bars = figure.axes
    assert_close(line(figure, method)[1], table.effect[table.effect > 0])
    assert_close([bar.get_height() for bar in bars.patches], data.groupby("year").years.sum())
    for low, high in effects.get_ylim(), res.plot(eform=True).axes[0].get_xlim():
        assert 1e-4 < low < 1 < high < 100


def test_a_curve_has_its_band():
    res = fit("y ~ bs(x1, df=6)")
    figure, table = res.plot_effects("x1"), res.effects("x1")
    assert_close(line(figure, "auto"), [table.index, table.effect])
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert_close([band.min(), band.max()], [table.lower.min(), table.upper.max()])


def test_plot_shows_the_chosen_terms_as_ratios():
    res = ss.ShrinkageGLM.from_formula("count ~ x1 + x2 + g", DF, family="poisson").fit()
    figure = res.plot(terms=["x2", "g"], eform=True)
    assert_close(line(figure, "auto")[0], np.exp(res.params[["x2", "g[T.b]", "g[T.c]"]]))
    assert figure.axes[0].get_xscale() == "log"


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("term", ["g", "g:x1"])
def test_levels_stay_text(term, ordered):
    levels = [r"$\frac{$", "_a$b_c$"]
    data = DF.assign(g=pd.Categorical(np.resize(levels, len(DF)), ordered=ordered))
    svg = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        fit("y ~ g * bs(x1, df=3)", data).plot_effects(term).savefig(svg, format="svg")
    assert all(f"{level}</text>" in svg.getvalue() for level in levels)


@pytest.mark.filterwarnings("ignore::savvyshrink.ShrinkageWarning")
def test_a_sparse_tail_leaves_the_scale_of_a_curve_alone():
    rng = np.random.default_rng(0)
    x = np.append(rng.gamma(3, 0.6, 3000), [15, 20])
    data = {"x": x, "y": rng.poisson(0.2 * (x < 10))}
    res = ss.ShrinkageGLM.from_formula("y ~ bs(x, df=8)", data, family="poisson").fit()
    table = res.effects("x", eform=True)
    low, high = res.plot_effects("x", eform=True).axes[0].get_ylim()
    assert table.lower.min() < 1e-7
    assert 1e-3 < low < table.lower[table.index < 5].min()
    assert table.upper[table.index < 5].max() < high < 1e3
