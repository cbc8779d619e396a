"""Marginal effects, against statsmodels'."""

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf
from samples import assert_close, survey
from scipy import special, stats
from statsmodels.genmod import families as f
from statsmodels.tools.numdiff import approx_fprime

import savvyshrink as ss

DF = survey()
TWO_LEVELS = DF.assign(g=DF.g.replace("c", "a"))
FOUR_LEVELS = DF.assign(g=np.array(list("abcd"))[DF.year % 4])
TERMS = " ~ x1 + x2 + trials + C(g)"
MODELS = [
    ("event", f.Binomial()),
    ("event", f.Binomial(f.links.Probit())),
    ("count", f.Poisson()),
    ("cost", f.Gamma(f.links.Log())),
]
OPTIONS = [
    *({"method": method} for method in ("dydx", "eyex", "dyex", "eydx")),
    *({"at": at} for at in ("mean", "median", "zero")),
    {"at": "mean", "method": "eyex"},
    {"atexog": {3: 0.5}},
    {"dummy": True, "count": True},
    {"dummy": True, "at": "mean"},
    {"dummy": True, "method": "eydx"},
]


def model(response, family, df=DF, terms=TERMS, **options):
    return ss.ShrinkageGLM.from_formula(response + terms, df, family=family, **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("response", "family"), MODELS)
def test_ml_equals_statsmodels(response, family, options):
    # statsmodels turns one dummy on and leaves the others, which is right only for two levels.
    df = TWO_LEVELS if options.get("dummy") else DF
    ours = model(response, family, df).fit("ML", use_t=False).get_margeff(**options)
    theirs = smf.glm(response + TERMS, df, family=family).fit(tol=1e-14).get_margeff(**options)
    frame, expected = ours.summary_frame(), theirs.summary_frame()
    assert (list(frame), list(frame.index)) == (list(expected), list(expected.index))
    assert_close(frame, expected, 1e-5, floor=1e-7)
    assert_close(ours.margeff_cov, theirs.margeff_cov, 1e-5, floor=1e-9)


def test_each_rows_effects_are_for_a_unit_of_exposure():
    df = TWO_LEVELS
    ours = model("count", "poisson", df, exposure="years").fit("ML").get_margeff("all", dummy=True)
    theirs = smf.glm("count" + TERMS, df, family=f.Poisson(), exposure=DF.years).fit(tol=1e-14)
    assert_close(ours.margeff, theirs.get_margeff("all", dummy=True).margeff, 1e-7)
    with pytest.raises(ValueError, match="only margeff"):
        ours.summary()


def test_a_shrunk_fit_has_its_own_effects_and_the_unshrunk_tests():
    res = model("event", "binomial", offset="shift").fit()
    effects, ml = res.get_margeff(), res.unshrunk.get_margeff()
    moved = (res.predict(DF.assign(x1=DF.x1 + step)).mean() for step in (1e-5, -1e-5))
    assert_close(effects.summary_frame().loc["x1", "dy/dx"], np.subtract(*moved) / 2e-5, 1e-7)
    assert_close(effects.conf_int(), ml.conf_int())
    assert_close(effects.pvalues, ml.pvalues)
    assert "Unshrunk (ML)" in effects.summary().as_text()


def test_frequency_weights_repeat_the_rows():
    repeated = DF.loc[DF.index.repeat(DF.repeats)].reset_index(drop=True)
    models = (
        model("event", "binomial", freq_weights="repeats"),
        model("event", "binomial", repeated),
    )
    for at in ("overall", "mean", "median"):
        assert_close(*(each.fit("ML").get_margeff(at).summary_frame() for each in models), 1e-6)


def test_absorbed_effects_count_as_their_dummies_do():
    absorbed = model("count", "poisson", terms=" ~ x1 + x2", absorb="firm").fit("ML")
    dummies = model("count", "poisson", terms=" ~ x1 + x2 + C(firm)").fit("ML")
    for at in ("overall", "mean"):
        expected = dummies.get_margeff(at).summary_frame().loc[["x1", "x2"]]
        assert_close(absorbed.get_margeff(at).summary_frame(), expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "means"}, "Did you mean 'mean'"),
        ({"method": "eyex", "dummy": True}, "no elasticity"),
        ({"atexog": {"x9": 1}}, "column in atexog"),
        ({"atexog": [1, 2]}, "one value for each"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        model("count", "poisson").fit("ML").get_margeff(**options)


def test_a_separated_column_has_the_posterior_interval_and_the_likelihood_ratio_test():
    res = model("event", "binomial", DF.assign(event=DF.event | (DF.g == "b"))).fit()
    row, posterior = (
        each.get_margeff(dummy=True).summary_frame().loc["C(g)[T.b]"]
        for each in (res, res.posterior)
    )
    assert_close(row.iloc[[1, 4, 5]], posterior.iloc[[1, 4, 5]])
    assert "[1] The marked rows" in str(res.get_margeff().summary())
    assert_close(row["Pr(>|z|)"], res.pvalues["C(g)[T.b]"])


def assert_contrasts(res, rows, reference, of_mean=np.asarray, **options):
    """Against the logit's means with g set to each level, and their numerical derivatives."""
    effects = res.get_margeff(dummy=True, **options)
    names = res.get_margeff().summary_frame().index
    levels = {at: name[-2] for at, name in enumerate(names) if "g" in name and ":" not in name}

    def design(level):
        return patsy.build_design_matrices([res.model.data.model_spec], rows.assign(g=level))[0]

    def contrasts(params):
        mean = {g: of_mean(special.expit(design(g) @ params)) for g in "abcd"}
        return np.column_stack([mean[g] - mean[reference] for g in levels.values()])

    params, at = res.params.to_numpy(), list(levels)
    assert len(at) >= 3
    if options.get("at") == "all":
        assert_close(effects.margeff[:, at], contrasts(params), floor=1e-15)
        return
    assert_close(effects.margeff[at], contrasts(params).mean(axis=0), floor=1e-15)
    slopes = approx_fprime(params, lambda b: contrasts(b).mean(axis=0), centered=True)
    cov = slopes @ res.cov_params().to_numpy() @ slopes.T
    assert_close(effects.margeff_cov[np.ix_(at, at)], cov, 1e-6, floor=1e-15)


@pytest.mark.parametrize("at", ["overall", "all", "mean", "median", "zero"])
@pytest.mark.parametrize(
    ("terms", "reference"),
    [("g + x1", "a"), ("C(g, Treatment('c')) + x1", "c"), ("0 + g + x1", "a"), ("g * x1", "a")],
)
def test_a_level_is_contrasted_with_the_reference(terms, reference, at):
    df = FOUR_LEVELS
    res = model("event", "binomial", df, f" ~ {terms}").fit("ML")
    points = {"mean": df.x1.mean(), "median": df.x1.median(), "zero": 0.0}
    rows = df[:1].assign(x1=points[at]) if at in points else df
    assert_contrasts(res, rows, reference, at=at)


def test_contrasts_of_a_shrunk_fit_with_fixed_values_and_logs():
    res = model("event", "binomial", FOUR_LEVELS, " ~ g * x1 + x2").fit()
    options = {"method": "eydx", "atexog": {"x2": 0.5, "g[T.b]": 1}}
    assert_contrasts(res, FOUR_LEVELS.assign(x2=0.5), "a", np.log, **options)


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({"exposure": "years"}, "years"),
        ({"offset": "shift"}, "exp(shift)"),
        ({"offset": DF["shift"].to_numpy(), "exposure": "years"}, "years * exp(offset)"),
    ],
)
def test_the_table_says_what_the_effects_are_per(options, unit):
    effects = model("count", "poisson", **options).fit("ML").get_margeff()
    assert effects.summary_frame().columns.name == f"per unit of {unit}"
    assert effects.summary().tables[0].cells[2][:2] == ["Effects per:", f"unit of {unit}"]


def test_the_table_says_how_another_link_takes_an_offset():
    res = model("event", "binomial", offset="shift").fit("ML")
    for at, words in ("overall", "each row's"), ("mean", "its mean"):
        assert res.get_margeff(at).summary().tables[0].cells[2][:2] == ["Offset:", words]
    assert len(model("count", "poisson").fit("ML").get_margeff().summary().tables[0].cells) == 2


@pytest.mark.parametrize("firms", [20, 160])
@pytest.mark.parametrize("at", ["overall", "mean"])
def test_levels_that_are_clusters_leave_the_other_effects_their_errors(at, firms):
    df = survey(8 * firms).assign(firm=np.arange(8 * firms) // 8)
    df = df[df.groupby("firm").event.transform("std") > 0]
    # The two ways count the parameters differently in the correction for small samples.
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": df.firm, "use_correction": False}}
    theirs = smf.glm("event ~ x1 + x2 + C(firm)", df, family=f.Binomial()).fit(tol=1e-14, **errors)
    expected = theirs.get_margeff(at).summary_frame().loc[["x1", "x2"]]
    absorbed = model("event", "binomial", df, " ~ x1 + x2", absorb="firm")
    assert_close(absorbed.fit("ML", **errors).get_margeff(at).summary_frame(), expected, 1e-5)
    assert_close(absorbed.fit(**errors).get_margeff(at).tvalues, expected.z, 1e-5)
    dummies = model("event", "binomial", df, " ~ x1 + x2 + C(firm)").fit("ML", **errors)
    found = dummies.get_margeff(at).summary_frame()
    assert_close(found.loc[["x1", "x2"]], expected, 1e-5)
    assert found["Std. Err."].drop(["x1", "x2"]).isna().all()


@pytest.mark.parametrize(
    ("errors", "df"),
    [({}, len(DF) - 6), ({"cov_type": "cluster", "cov_kwds": {"groups": "year"}}, 14)],
)
def test_tests_and_intervals_follow_use_t(errors, df):
    effects = model("cost", f.Gamma(f.links.Log())).fit("ML", use_t=True, **errors).get_margeff()
    assert_close(effects.pvalues, 2 * stats.t.sf(np.abs(effects.tvalues), df))
    limits = stats.t.interval(0.9, df, effects.margeff, effects.margeff_se)
    assert_close(effects.conf_int(0.1).T, limits)
    assert "P>|t|" in effects.summary().as_text()


@pytest.mark.parametrize("use_t", [False, True])
@pytest.mark.parametrize("options", [{}, {"cov_type": "cluster", "cov_kwds": {"groups": "year"}}])
def test_shrinking_them_keeps_their_tests(use_t, options):
    model = ss.ShrinkageGLM.from_formula("count ~ x1 + x2 + g", survey(), family="poisson")
    margins = model.fit("ML", use_t=use_t, **options).get_margeff()
    res = ss.shrink(margins)
    assert res.use_t == use_t
    assert_close(res.pvalues, margins.pvalues)
    assert_close(res.conf_int(), margins.conf_int())
