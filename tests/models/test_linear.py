"""The linear model without shrinkage is statsmodels'."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import FORMULA, assert_close, regression, survey
from threadpoolctl import threadpool_info, threadpool_limits

import savvyshrink as ss

DF = survey()
COVARIANCES = [
    *((name, None) for name in ("nonrobust", "HC0", "HC1", "HC2", "HC3")),
    ("cluster", {"groups": DF.firm}),
    ("cluster", {"groups": DF.firm, "use_correction": False, "df_correction": False}),
    ("cluster", {"groups": DF[["firm", "year"]].to_numpy()}),
    ("HAC", {"maxlags": 3}),
    ("HAC", {"maxlags": 2, "kernel": "uniform", "use_correction": True}),
]
ATTRIBUTES = [
    "params",
    "bse",
    "tvalues",
    "pvalues",
    "fittedvalues",
    "resid",
    "nobs",
    "scale",
    "llf",
    "aic",
    "bic",
    "rsquared",
    "rsquared_adj",
    "ssr",
    "df_model",
    "df_resid",
    "fvalue",
    "f_pvalue",
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("use_t", [None, True])
@pytest.mark.parametrize(("cov_type", "cov_kwds"), COVARIANCES)
def test_ols_equals_statsmodels(cov_type, cov_kwds, use_t, weighted):
    options = {"cov_type": cov_type, "cov_kwds": cov_kwds, "use_t": use_t}
    ours = ss.ShrinkageOLS.from_formula(FORMULA, DF, weights="w" if weighted else None)
    ours = ours.fit("OLS", **options)
    theirs = smf.wls(FORMULA, DF, weights=DF.w if weighted else 1.0).fit(**options)
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-8)
    for call in (
        lambda res: res.cov_params(),
        lambda res: res.conf_int(0.1),
        lambda res: res.t_test("x1 = x2").summary_frame(),
        lambda res: res.t_test("x1 = 1, x3 = 0").summary_frame(),
        lambda res: res.f_test("x2 = 0, x3 = 0").pvalue,
        lambda res: res.wald_test("x2 = 0, x3 = 0.1", scalar=True).statistic,
        lambda res: res.wald_test_terms(scalar=True, combine_terms=["x"]).table,
        lambda res: res.t_test_pairwise("C(g)").result_frame,
    ):
        assert_close(call(ours), call(theirs), 1e-8)
    new = DF.head(7)
    frames = [res.get_prediction(new, weights=new.w).summary_frame(0.2) for res in (ours, theirs)]
    assert list(frames[0].columns) == list(frames[1].columns)
    assert_close(*frames)


@pytest.mark.parametrize("formula", ["y ~ 0 + x1 + x2", "y ~ 0 + C(g) + x1", "y ~ 0 + x1"])
def test_without_an_intercept_column(formula):
    ours = ss.ShrinkageOLS.from_formula(formula, DF).fit("OLS")
    theirs = smf.ols(formula, DF).fit()
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster", "HAC"])
def test_many_blocks_and_a_nearly_collinear_column(cov_type):
    y, x = regression(n=70_000, k=14)
    x[:, 3] = x[:, 2] + 1e-3 * x[:, 3]
    kwds = {"cluster": {"groups": np.arange(len(y)) % 97}, "HAC": {"maxlags": 4}}.get(cov_type)
    ours = ss.ShrinkageOLS(y, x).fit("OLS", cov_type=cov_type, cov_kwds=kwds)
    theirs = sm.OLS(y, x).fit(cov_type=cov_type, cov_kwds=kwds)
    assert_close(ours.params, theirs.params)
    assert_close(ours.bse, theirs.bse, 1e-7)


@pytest.mark.parametrize("n", [50, 70_000])
def test_tiny_residuals_are_measured_not_subtracted(n):
    noise, x = regression(n=n, k=14, signal=0)
    scale = ss.ShrinkageOLS(x.sum(axis=1) + 1e-9 * noise, x).fit("OLS").scale
    assert scale / 1e-18 == pytest.approx(sm.OLS(noise, x).fit().scale, rel=1e-5)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
@pytest.mark.parametrize(("n", "terms"), [(3000, "C(g) + C(year):x1"), (40_000, "C(g) + C(year)")])
def test_factors_with_many_levels(cov_type, n, terms):
    df, formula = survey(n).assign(g=lambda d: d.index % 40), f"y ~ x1 + x2 + {terms}"
    options = {
        "cov_type": cov_type,
        "cov_kwds": {"groups": df.firm} if cov_type == "cluster" else None,
    }
    ours = ss.ShrinkageOLS.from_formula(formula, df, weights="w").fit("OLS", **options)
    theirs = smf.wls(formula, df, weights=df.w).fit(**options)
    assert_close(ours.params, theirs.params)
    assert_close(ours.bse, theirs.bse)
    assert_close(ours.get_prediction().se_mean, theirs.get_prediction().se_mean)


def test_collinear_columns_give_the_shortest_solution():
    df = DF.assign(double=2 * DF.x1, five=5.0)
    formula = "y ~ x1 + double + five + x2"
    with pytest.warns(ss.RankWarning, match="'Intercept', 'x1', 'double', 'five'"):
        res = ss.ShrinkageOLS.from_formula(formula, df).fit("OLS")
    clean = smf.ols("y ~ x1 + x2", df).fit()
    assert_close(res.params, np.linalg.lstsq(res.model.exog, df.y)[0])
    assert list(res.bse.dropna().index) == ["x2"]
    assert_close(res.bse["x2"], clean.bse["x2"])
    assert_close(res.t_test("x1 + 2 * double").sd, clean.t_test("x1").sd)
    assert_close(res.fvalue, clean.fvalue)
    assert_close(res.get_prediction().se_mean, clean.get_prediction().se_mean)
    with pytest.warns(ss.RankWarning, match="new rows"):
        assert np.isnan(res.get_prediction(df.head(1).assign(double=9.0)).se_mean).all()


@pytest.mark.parametrize("method", ["OLS", "auto", "JS", "RR"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_epoch_milliseconds_fit_like_the_centred_column(method, cov_type):
    fits = [
        ss.ShrinkageOLS.from_formula(FORMULA, df).fit(method, cov_type=cov_type)
        for df in (DF.assign(x1=1.7e12 + 8.64e7 * DF.x1), DF)
    ]
    assert_close(*(res.fittedvalues for res in fits), 1e-9)
    assert_close(*(res.tvalues["x1"] for res in fits), 1e-9)
    assert_close(*(res.get_prediction().se_mean for res in fits), 1e-9)
    assert_close(*(res.risk("prediction").sure for res in fits), 1e-6)


def test_calendar_years_and_their_squares():
    df = DF.assign(date=DF.year + 2000)
    fits = [
        ss.ShrinkageOLS.from_formula(f"y ~ {name} + I({name}**2)", df).fit("OLS")
        for name in ("date", "year")
    ]
    assert_close(*(res.fittedvalues for res in fits))
    assert_close(*(res.bse.iloc[-1] for res in fits))


def test_two_way_clusters_never_give_a_negative_variance():
    negative = 0
    for seed in range(12):
        y, x = regression(n=24, k=4, seed=seed)
        options = {
            "cov_type": "cluster",
            "cov_kwds": {"groups": np.c_[np.arange(24) % 3, np.arange(24) // 8]},
        }
        negative += (np.diag(sm.OLS(y, x).fit(**options).cov_params()) < 0).any()
        assert (ss.ShrinkageOLS(y, x).fit("OLS", **options).bse >= 0).all()
    assert negative


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit("GRS"), "Did you mean 'GSR'"),
        (lambda m: m.fit(cov_typ="HC1"), "Did you mean 'cov_type'"),
        (lambda m: m.fit(cov_type="clustre"), "Did you mean 'cluster'"),
        (lambda m: m.fit(cov_type="cluster"), "groups"),
        (lambda m: m.fit(cov_type="cluster", cov_kwds={"group": "firm"}), "Did you mean 'groups'"),
        (lambda m: m.fit(cov_type="cluster", cov_kwds={"groups": 0 * DF.firm}), "one cluster"),
        (lambda m: m.fit(cov_type="HAC", cov_kwds={"maxlags": -1}), "maxlags"),
        (lambda m: m.fit("St", rho=0.1), "'St' has no option 'rho', which is for 'SRR'"),
        (lambda m: m.fit("SR", variant="savySh"), "Did you mean 'savvySh'"),
        (lambda m: m.fit("SRR", rho=2), "between 0 and 1"),
        (lambda m: m.fit("RR", alpha=-1), "alpha"),
        (lambda m: m.fit("SR", mu=-1), "mu"),
        (lambda m: m.fit("SR", direction=[1, 2]), "each of the 6 columns"),
        (lambda m: m.fit(keep="x11"), "Did you mean 'x1'"),
        (lambda m: m.fit(target={"x11": 1}), "Did you mean 'x1'"),
        (lambda m: m.fit(target={"x1": np.nan}), "missing"),
        (lambda m: m.fit().risk("predicton"), "Did you mean 'prediction'"),
        (lambda m: m.fit().conf_int(95), "between 0 and 1"),
        (lambda m: m.from_formula(FORMULA, DF, wieghts="w"), "Did you mean 'weights'"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(ss.ShrinkageOLS.from_formula(FORMULA, DF))


def test_nothing_that_holds_only_for_ols_is_inherited():
    res = ss.ShrinkageOLS.from_formula(FORMULA, DF).fit("St")
    for name in ("ess", "HC1_se", "get_influence", "mse_model", "compare_f_test"):
        assert not hasattr(res, name)
    assert res.normalized_cov_params is None
    assert_close(res.ssr, (res.resid**2).sum())
    assert_close(res.fvalue, res.f_test(np.eye(6)[1:]).fvalue)
    assert_close(res.aic, 2 * res.edf + len(DF) * (np.log(2 * np.pi * res.ssr / len(DF)) + 1))


def test_a_uniform_kernel_never_gives_a_negative_variance():
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 30, "kernel": "uniform"}}
    y, x = regression(n=50)
    assert (np.diag(sm.OLS(y, x).fit(**options).cov_params()) < 0).any()
    assert (ss.ShrinkageOLS(y, x).fit("OLS", **options).bse >= 0).all()


@pytest.mark.filterwarnings("ignore::savvyshrink.RankWarning")
@pytest.mark.parametrize(
    "work",
    [
        lambda model: model.fit("OLS", cov_type="HAC").bse,
        lambda model: model.fit("LW", standardize=True).bse,
        lambda model: model.fit("OLS").get_prediction().se_mean,
    ],
)
def test_dummies_are_never_written_out_for_many_rows(work):
    df = survey(60_000).assign(g=lambda d: d.index % 200, h=lambda d: d.index % 100)
    model = ss.ShrinkageOLS.from_formula("y ~ x1 + C(g) + C(h)", df)
    with threadpool_limits(1):
        tracemalloc.start()
        assert np.isfinite(work(model)).any()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * len(df) * len(model.exog_names) / 3


def test_hac_with_many_levels():
    df, formula = survey(40_000).assign(g=lambda d: d.index % 160), "y ~ x1 + C(g)"
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}
    theirs = sm.OLS(df.y, np.c_[np.ones(len(df)), np.eye(160)[df.g, 1:], df.x1]).fit(**options)
    assert_close(ss.ShrinkageOLS.from_formula(formula, df).fit("OLS", **options).bse, theirs.bse)


def test_concurrent_threaded_fits_agree_and_restore_the_thread_settings():
    y, x = regression(n=60_000, k=20)

    def fit(_):
        return ss.ShrinkageOLS(y, x).fit(cov_type="HC1").bse

    with threadpool_limits(2):
        expected, pools = fit(0), threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            for errors in pool.map(fit, range(8)):
                assert_close(errors, expected, 1e-12)
        assert threadpool_info() == pools


def test_the_model_offers_its_design_to_patsy():
    model = ss.ShrinkageOLS.from_formula(FORMULA, DF)
    (design,) = patsy.build_design_matrices([model.data.model_spec], DF)
    assert_close(design, patsy.dmatrices(FORMULA, DF)[1], 0)


@pytest.mark.parametrize("model", [ss.ShrinkageOLS, ss.ShrinkageGLM])
def test_a_dropped_fit_is_freed_without_the_garbage_collector(model):
    gc.disable()
    try:
        res = model.from_formula(FORMULA, DF).fit()
        res.summary()
        held = [weakref.ref(res.model.dataset), weakref.ref(res.record.covariance.gram)]
        del res
        assert [each() for each in held] == [None, None]
    finally:
        gc.enable()
