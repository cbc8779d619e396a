"""Our results beside statsmodels' in summary_col, maketables and stargazer."""

import re

import pandas as pd
import pytest
import statsmodels.api as sm
from samples import survey
from statsmodels.iolib.summary2 import summary_col

import savvyshrink as ss
from savvyshrink.adapters.tables import sure

DATA = survey()
X = sm.add_constant(DATA[["x1", "x2"]])
POISSON = {"family": sm.families.Poisson()}
KINDS = {
    "linear": (sm.OLS, ss.ShrinkageOLS, "y", {}),
    "glm": (sm.GLM, ss.ShrinkageGLM, "count", POISSON),
}


def fit_three(kind, form):
    """statsmodels' fit, ours without shrinkage, and ours with."""
    *classes, y, options = KINDS[kind]
    arguments = {"frame": (DATA[y], X), "arrays": (DATA[y].to_numpy(), X.to_numpy())}
    theirs, ours = (
        each.from_formula(f"{y} ~ x1 + x2 + C(g)", DATA, **options)
        if form == "formula"
        else each(*arguments[form], **options)
        for each in classes
    )
    return [theirs.fit(), ours.fit("OLS"), ours.fit()]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=["formula", "frame", "arrays"])
def form(request):
    return request.param


@pytest.fixture
def fits(kind, form):
    return fit_three(kind, form)


def column_table(fits):
    return summary_col(fits, stars=True, include_r2=False, info_dict={"SURE": sure}).tables[0]


def etable(fits, **options):
    maketables = pytest.importorskip("maketables")
    from savvyshrink.adapters.maketables import register

    register()
    # maketables cannot relabel the positions that name a fit to arrays, statsmodels' or ours.
    if not isinstance(fits[-1].params, pd.Series):
        options["cat_template"] = ""
    return maketables.ETable(fits, custom_model_stats={"SURE": list(map(sure, fits))}, **options)


def stargazer(fits):
    module = pytest.importorskip("stargazer.stargazer")
    from savvyshrink.adapters.stargazer import register

    register()
    table = module.Stargazer(fits)
    table.add_line("SURE", list(map(sure, fits)))
    return table


def x1_of(results):
    """The coefficient and error of x1."""
    return results.summary_frame().loc["x1", ["coef", "std_err"]]


def test_sure_cell():
    theirs, _, shrunk = fit_three("linear", "formula")
    assert sure(theirs) == ""
    assert sure(shrunk) == f"{shrunk.risk().sure:.4f}"
    assert sure(shrunk, "prediction", "%.2e") == f"{shrunk.risk('prediction').sure:.2e}"


def test_summary_col(fits):
    table = column_table(fits)
    theirs, unshrunk, shrunk = (list(table[name]) for name in table)
    assert unshrunk[:-1] == theirs[:-1]
    coef, error = x1_of(fits[2])
    at = list(table.index).index("x1")
    assert [shrunk[at].rstrip("*"), shrunk[at + 1]] == [f"{coef:.4f}", f"({error:.4f})"]
    assert list(table.loc["SURE"]) == ["", sure(fits[1]), sure(fits[2])]


@pytest.mark.skipif(sm.__version__ < "0.15", reason="fixed_effects= is new in statsmodels 0.15")
def test_summary_col_with_r_squared_and_fixed_effects():
    table = summary_col(fit_three("linear", "formula"), fixed_effects=["g"]).tables[0]
    assert list(table.iloc[:, 1]) == list(table.iloc[:, 0])
    assert list(table.loc["g FE"]) == ["Yes"] * 3


def test_maketables(fits):
    table = etable(fits, coef_fmt="b:.4f* (se:.4f)", model_stats=["N", "aic"])
    cells = table.df.droplevel(0)
    assert list(cells.loc["SURE"]) == ["", sure(fits[1]), sure(fits[2])]
    theirs, unshrunk, shrunk = (list(column) for _, column in cells.drop("SURE").items())
    assert unshrunk == theirs
    assert "{:.4f} ({:.4f})".format(*x1_of(fits[2])) in [cell.replace("*", "") for cell in shrunk]
    assert sure(fits[2]) in table.make(type="tex")


@pytest.mark.parametrize("intervals", [False, True])
def test_stargazer_shows_an_unshrunk_linear_fit_as_it_shows_statsmodels(intervals):
    tables = [stargazer([each]) for each in fit_three("linear", "formula")[:2]]
    for table in tables:
        table.custom_lines.clear()
        table.show_confidence_intervals(intervals)
    theirs, ours = tables
    assert ours.render_latex() == theirs.render_latex()
    assert ours.render_html() == theirs.render_html()


def test_stargazer(fits, form):
    # stargazer cannot read statsmodels' own fits to arrays.
    table = stargazer(fits[1:] if form == "arrays" else fits)
    coef, error = x1_of(fits[2])
    for text in table.render_latex(), table.render_html():
        for cell in f"{coef:.3f}", f"({error:.3f})", "SURE", sure(fits[2]):
            assert cell in text


@pytest.mark.parametrize("tabulate", [column_table, etable, stargazer])
def test_tables_leave_the_results_unchanged(kind, tabulate):
    fits, untouched = fit_three(kind, "formula"), fit_three(kind, "formula")[2]
    tabulate(fits)
    pd.testing.assert_series_equal(fits[2].params, untouched.params)
    pd.testing.assert_frame_equal(fits[2].summary_frame(), untouched.summary_frame())
    pd.testing.assert_frame_equal(fits[2].cov_params(), untouched.cov_params())


@pytest.mark.parametrize("name", ["summary_col", "maketables", "stargazer"])
@pytest.mark.parametrize("source", ["model", "shrink"])
def test_stars_are_the_unshrunk_evidence(source, name):
    """The estimate is pulled to zero, but the evidence against zero still stands."""
    if source == "model":
        res = ss.ShrinkageOLS(DATA.y, X).fit("RR", alpha=1e9)
    else:
        res = ss.shrink(sm.OLS(DATA.y, X).fit(), "RR", alpha=1e9)
    assert abs(res.params["x1"]) < res.bse["x1"]
    if name == "summary_col":
        assert column_table([res]).loc["x1"].item() == "0.0000***"
    elif name == "maketables":
        assert etable([res], coef_fmt="b:.4f*").df.droplevel(0).loc["x1"].item() == "0.0000***"
    else:
        table = stargazer([res])
        assert "0.000$^{***}$" in table.render_latex()
        assert "Observations & 240" in table.render_latex()
        table.show_confidence_intervals(True)
        assert "({:.3f} , {:.3f})".format(*res.unshrunk.conf_int().loc["x1"]) in table.render_html()


def test_stargazer_takes_a_bare_estimate():
    res = ss.shrink([2.8, 0.8, -0.3, 4.7], cov=[2.2, 1.0, 2.6, 1.2])
    assert f"{res.params[3]:.3f}" in stargazer([res]).render_html()


@pytest.mark.parametrize("absorb", [None, "firm"])
@pytest.mark.parametrize("clustered", [False, True])
def test_stargazer_gives_the_f_test_its_own_degrees_of_freedom(clustered, absorb):
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}} if clustered else {}
    dummies = sm.OLS.from_formula("y ~ x1 + x2" + " + C(firm)" * bool(absorb), DATA)
    test = dummies.fit(**errors).f_test("x1 = 0, x2 = 0")
    res = ss.ShrinkageOLS.from_formula("y ~ x1 + x2", DATA, absorb=absorb).fit(**errors)
    text = stargazer([res]).render_html()
    assert f"(df=2; {test.df_denom:.0f})" in text
    assert re.findall(r"\(df=(\d+)\)", text) == ([] if clustered else [f"{dummies.df_resid:.0f}"])


@pytest.mark.filterwarnings("ignore::Warning:pyfixest")
def test_maketables_marks_absorbed_effects_as_it_does_pyfixests():
    pyfixest = pytest.importorskip("pyfixest")
    fits = [
        pyfixest.feols("y ~ x1 | firm+year^g", DATA),
        ss.ShrinkageOLS.from_formula("y ~ x1", DATA, absorb=["firm", "year:g"]).fit(),
        ss.ShrinkageGLM.from_formula("count ~ x1", DATA, family="poisson", absorb="firm").fit(),
        ss.ShrinkageOLS.from_formula("y ~ x1", DATA).fit(),
    ]
    marks = etable(fits).df.loc["fe"]
    assert {name: "".join(row) for name, row in marks.iterrows()} == {
        "firm": "xxx-",
        "year^g": "xx--",
    }


@pytest.mark.parametrize("index", [[30, 10, 2, 1], [("a", 1), ("a", 2), ("b", 1), ("b", 2)]])
def test_tables_take_an_estimate_whose_labels_are_not_text(index):
    res = ss.shrink(pd.Series([2.8, 0.8, -0.3, 4.7], pd.Index(index)), cov=[2.2, 1.0, 2.6, 1.2])
    tables = [
        str(column_table([res])),
        stargazer([res]).render_html(),
        stargazer([res]).render_latex(),
    ]
    tables.append(etable([res], coef_fmt="b:.4f").make(type="tex"))
    for table in tables:
        assert f"{res.params.iloc[3]:.3f}"[:-1] in table
