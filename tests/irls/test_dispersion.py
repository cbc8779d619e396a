"""A GLM has one dispersion, which suits the kind of response."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import GLM_METHODS, assert_close, survey
from scipy import special, stats

import savvyshrink as ss

DF = survey()
WITH_PRIOR = ["auto", "RR", "JS"]
TABLE = pd.DataFrame({"a": list("xxyyzz"), "b": list("pqpqpq"), "s": [30, 45, 20, 70, 33, 41]})
TABLE["f"] = 100 - TABLE.s


def glm(formula, df, family, **options):
    return ss.ShrinkageGLM.from_formula(formula, df, family=family, **options)


def text(res):
    return " ".join(res.summary().as_text().split())


def design(rng, n, k):
    return sm.add_constant(rng.normal(size=(n, k)))


def draw_counts(rng, mean, dispersion):
    """Counts whose variance is `dispersion` times their mean."""
    if dispersion > 1:
        return rng.negative_binomial(mean / (dispersion - 1), 1 / dispersion)
    if dispersion < 1:
        trials = np.ceil(mean / (1 - dispersion)).astype(int)
        return rng.binomial(trials, mean / trials)
    return rng.poisson(mean)


@pytest.mark.parametrize("method", WITH_PRIOR)
@pytest.mark.parametrize("dispersion", [0.5, 1, 5])
def test_the_fit_its_errors_and_its_risk_use_the_printed_dispersion(method, dispersion):
    rng = np.random.default_rng(0)
    x = design(rng, 600, 6)
    y = draw_counts(rng, np.exp(2 + 0.1 * x[:, 1]), dispersion)
    model = ss.ShrinkageGLM(y, x, "poisson")
    res = model.fit(method)
    assert res.scale == pytest.approx(dispersion, rel=0.15)
    assert f"Scale: {res.scale:.5g} (estimated)" in text(res)
    theirs = sm.GLM(y, x, sm.families.Poisson()).fit(scale=res.scale, tol=1e-13, use_t=True)
    assert res.unshrunk.scale == res.scale
    assert_close(res.conf_int(), theirs.conf_int(), 1e-6)
    assert not model.fit(method, use_t=False).use_t
    # To know the dispersion, or to have 593 degrees of freedom for it, is nearly the same.
    known = model.fit(method, scale=res.scale)
    assert_close(res.params, known.params, 0, floor=0.02 * theirs.bse.min())
    assert_close(res.risk("prediction").baseline, res.scale * 7 / 600)
    assert_close(res.llf, sm.families.Poisson().loglike(y, res.mu))
    assert model.fit("ML").scale == model.fit("GSR").scale == 1


@pytest.mark.parametrize("method", WITH_PRIOR)
@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("cost", "gamma")])
def test_a_given_scale_is_the_same_as_dividing_the_weights(method, response, family):
    formula = f"{response} ~ x1 + x2 + x3 + g"
    res = glm(formula, DF, family, link="log").fit(method, scale=4)
    light = glm(formula, DF.assign(w=0.25), family, link="log", var_weights="w").fit(
        method, scale=1
    )
    for name in ("params", "bse", "pvalues", "edf"):
        assert_close(getattr(res, name), getattr(light, name), 1e-5, floor=1e-7)
    assert res.edf < glm(formula, DF, family, link="log").fit(method, scale=0.1).edf
    assert "4 (given)" in text(res)


@pytest.mark.parametrize("method", GLM_METHODS)
@pytest.mark.parametrize("scale", [None, "dev"])
def test_the_unshrunk_fit_has_the_shrunk_fits_dispersion(method, scale):
    model = glm("cost ~ x1 + x2 + x3 + g", DF, "gamma", link="log")
    res = model.fit(method, scale=scale)
    assert_close(res.conf_int(), model.fit("ML", scale=res.scale, use_t=res.use_t).conf_int(), 1e-5)
    assert res.unshrunk.scale == res.scale


@pytest.mark.parametrize("method", WITH_PRIOR)
@pytest.mark.parametrize("unit", [1e-12, 1e-5, 0.3, 1e6])
def test_the_units_of_a_rate_or_an_amount_do_not_matter(method, unit):
    rng = np.random.default_rng(0)
    x = design(rng, 500, 3)
    y = draw_counts(rng, 1e5 * np.exp(-7 + 0.5 * x[:, 1]), 3)
    res, rescaled = (ss.ShrinkageGLM(y * each, x, "poisson").fit(method) for each in (1, unit))
    assert res.params[1] == pytest.approx(0.5, abs=0.02)
    assert_close(rescaled.mu / unit, res.mu, 1e-6)
    assert_close(rescaled.scale / unit, res.scale, 1e-6)
    assert_close(rescaled.conf_int()[1:], res.conf_int()[1:], 1e-5)


def test_the_reserve_of_a_triangle_does_not_depend_on_its_units():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(np.indices((10, 10)).reshape(2, -1).T, columns=["origin", "dev"])
    mean = 9e5 * np.exp(0.03 * df.origin - 0.07 * (df.dev - 2) ** 2 / 2)
    df["paid"], is_past = np.round(rng.gamma(mean / 5e4, 5e4)), df.origin + df.dev < 10
    reserves = [
        glm(f"I(paid / {unit}) ~ C(origin) + C(dev)", df[is_past], "poisson")
        .fit()
        .predict(df[~is_past])
        .sum()
        * unit
        for unit in (1, 1e6)
    ]
    assert_close(*reserves, 1e-5)


def test_a_frequency_weighted_by_its_exposure_is_a_count():
    terms = " ~ x1 + x2 + x3 + g"
    df = DF.assign(claims=np.random.default_rng(0).poisson(DF.years * np.exp(0.4 * DF.x1)))
    counted = glm("claims" + terms, df, "poisson", exposure="years").fit()
    weighted = glm("I(claims / years)" + terms, df, "poisson", var_weights="years").fit()
    assert_close(weighted.scale, counted.scale, 1e-6)
    assert_close(weighted.params, counted.params, 1e-5, floor=1e-7)


@pytest.mark.parametrize("method", WITH_PRIOR)
def test_fractions_have_a_dispersion_of_their_own(method):
    rng = np.random.default_rng(0)
    x = design(rng, 200, 3)
    mean = special.expit(0.5 * x[:, 1])
    model = ss.ShrinkageGLM(rng.beta(50 * mean, 50 * (1 - mean)), x, "binomial")
    res, ml = model.fit(method), model.fit("ML", scale="X2")
    assert res.scale == pytest.approx(1 / 51, rel=0.25)
    assert abs(res.params[1] - ml.params[1]) < ml.bse[1] / 2


@pytest.mark.parametrize("method", WITH_PRIOR)
@pytest.mark.parametrize("response", ["event", "hits + misses"])
@pytest.mark.parametrize("weight", [1 / 240, 7.3, 100, 100.001])
def test_the_weights_of_trials_are_relative(method, response, weight):
    formula = f"{response} ~ x1 + x2 + x3 + g"
    res = glm(formula, DF.assign(w=weight), "binomial", var_weights="w").fit(method)
    plain = glm(formula, DF, "binomial").fit(method)
    for name in ("params", "bse", "pvalues"):
        assert_close(getattr(res, name), getattr(plain, name), 1e-5, floor=1e-7)


@pytest.mark.parametrize("method", WITH_PRIOR)
def test_the_layout_of_binomial_rows_does_not_matter(method):
    long = TABLE.melt(["a", "b"], value_name="n").assign(y=lambda df: df.variable == "s")
    rows = long.loc[long.index.repeat(long.n)].reset_index(drop=True)
    grouped = glm("s + f ~ a + b", TABLE, "binomial").fit(method)
    others = [
        glm("y ~ a + b", rows, "binomial"),
        glm("y ~ a + b", long, "binomial", freq_weights="n"),
    ]
    weighted = [
        glm("y ~ a + b", long, "binomial", var_weights="n"),
        glm("I(s / 100) ~ a + b", TABLE.assign(n=100), "binomial", var_weights="n"),
    ]
    for res in [m.fit(method) for m in others] + [m.fit(method, scale=1) for m in weighted]:
        for name in ("params", "bse", "pvalues", "scale", "edf"):
            assert_close(getattr(res, name), getattr(grouped, name), 1e-5, floor=1e-7)
    assert "freq_weights" in text(weighted[0].fit(method))
    assert "Lack of fit" in text(grouped)
    assert "Lack of fit" not in text(glm("hits + misses ~ x1 + x2 + g", DF, "binomial").fit(method))


@pytest.mark.parametrize("method", ["ML", "auto", "RR", "JS"])
def test_a_saturated_model_with_a_known_scale_has_errors(method):
    arms = pd.DataFrame({"arm": ["a", "b"], "s": [120, 190], "f": [880, 810]})
    res = glm("s + f ~ arm", arms, "binomial").fit(method)
    assert res.unshrunk.bse.round(4).tolist() == [0.0973, 0.1264]
    assert np.isfinite([*res.bse, *res.pvalues, res.risk().sure]).all()
    assert "do not exist" not in text(res)
    table = glm("s ~ a * b", TABLE, "poisson").fit(method)
    assert_close(
        table.unshrunk.bse.iloc[[0, -1]] ** 2, [1 / 30, 1 / 30 + 1 / 45 + 1 / 33 + 1 / 41], 1e-6
    )


def test_a_saturated_model_of_costs_has_no_errors():
    assert glm("I(s / 7) ~ a * b", TABLE, "gamma", link="log").fit().unshrunk.bse.isna().all()


def test_a_small_table_that_fits_exactly_keeps_most_of_the_familys_dispersion():
    res = glm("y ~ a + b", TABLE.assign(y=[10, 20, 20, 40, 30, 60]), "poisson").fit()
    assert (res.scale, res.df_resid_inference) == (pytest.approx(0.8), 10)


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_a_few_events_that_can_be_fitted_exactly_do_not_take_the_dispersion_to_zero(family):
    x = design(np.random.default_rng(0), 40, 8)
    res = ss.ShrinkageGLM(np.arange(40) < 2, x, family).fit()
    assert res.converged
    assert res.scale > 0.5


def test_the_dispersion_moves_continuously_with_a_count():
    rng = np.random.default_rng(0)
    x, y = design(rng, 40, 2), rng.poisson(8, 40)
    counts = np.arange(10, 26, 0.25)
    scales = [ss.ShrinkageGLM(np.r_[first, y[1:]], x, "poisson").fit().scale for first in counts]
    assert scales[-1] > scales[0] + 0.5
    assert np.abs(np.diff(scales, 2)).max() < 0.002


@pytest.mark.parametrize("unit", [1e-3, 100.001])
def test_the_weights_of_proportions_are_relative(unit):
    formula = "I(hits / trials) ~ x1 + x2 + g"
    res, other = (
        glm(formula, DF, "binomial", var_weights=DF.trials * each).fit() for each in (1, unit)
    )
    assert res.scale == pytest.approx(1, rel=0.15)
    assert_close(other.params, res.params, 1e-5, floor=1e-7)
    assert_close(other.conf_int(), res.conf_int(), 1e-5)


def test_ml_says_that_amounts_are_not_poisson_counts():
    formula = "I(1000 * cost) ~ x1 + x2 + g"
    assert "Lack of fit" in text(glm(formula, DF, "poisson").fit("ML"))
    assert "Lack of fit" not in text(glm(formula, DF, "poisson").fit("ML", scale="X2"))
    assert "Lack of fit" not in text(glm("count ~ x1 + x2 + g", DF, "poisson").fit("ML"))


def test_sparse_counts_are_not_overdispersed_by_a_claim_on_a_short_policy():
    rng = np.random.default_rng(0)
    x, years = design(rng, 5000, 3), rng.uniform(0.001, 1, 5000)
    y = rng.poisson(0.15 * years)
    y[years.argmin()] = 1
    model = ss.ShrinkageGLM(y, x, "poisson", exposure=years)
    assert model.fit("ML", scale="X2").scale > 1.5
    assert model.fit().scale == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("dispersion", [1, 2])
def test_thin_levels_do_not_distort_the_dispersion(dispersion):
    rng = np.random.default_rng(0)
    g = np.concatenate([np.arange(1000), 1000 + np.arange(3000) // 2, 2500 + np.arange(2000) // 50])
    y = draw_counts(rng, np.exp(rng.normal(-0.7, 0.8, g.max() + 1))[g], dispersion)
    res = glm("y ~ C(g)", pd.DataFrame({"g": g, "y": y}), "poisson").fit()
    assert res.scale == pytest.approx(dispersion, rel=0.1)


@pytest.mark.parametrize(
    ("family", "dispersion"), [("binomial", 1), ("poisson", 1), ("poisson", 5), ("poisson", 0.6)]
)
def test_size_power_and_coverage_of_the_default(family, dispersion):
    rng, draws = np.random.default_rng(0), 120
    x = design(rng, 300, 9)
    is_binary = family == "binomial"
    slope = 2.8 * np.sqrt(dispersion / (300 * (0.245 if is_binary else 5)))
    beta = np.r_[0 if is_binary else np.log(5), slope, np.zeros(8)]
    mean = special.expit(x @ beta) if is_binary else np.exp(x @ beta)
    rejects, alarms = [], []
    for _ in range(draws):
        y = rng.binomial(1, mean) if is_binary else draw_counts(rng, mean, dispersion)
        res = ss.ShrinkageGLM(y, x, family).fit()
        rejects.append(res.pvalues < 0.05)
        alarms.append(res.risk("prediction").ratio > 1.5)
    rates = np.mean(rejects, axis=0)
    assert 0.03 < rates[2:].mean() < 0.07
    information = (x.T * (mean * (1 - mean) if is_binary else mean)) @ x / dispersion
    power = stats.norm.cdf(slope / np.sqrt(np.linalg.inv(information)[1, 1]) - 1.96)
    assert rates[1] == pytest.approx(power, abs=3 * np.sqrt(power * (1 - power) / draws))
    assert np.mean(alarms) < 0.03


@pytest.mark.parametrize(
    ("family", "dispersion"), [("gamma", 1), ("gamma", 3), ("tweedie", 50), ("tweedie", 200)]
)
def test_three_rows_a_level_do_not_distort_the_dispersion_of_amounts(family, dispersion):
    rng, g = np.random.default_rng(0), np.arange(15_000) // 3
    mean = 1000 * np.exp(rng.normal(0, 0.8, 5000))[g]
    if family == "gamma":
        y = rng.gamma(1 / dispersion, dispersion * mean)
    else:
        y = rng.gamma(rng.poisson(2 * np.sqrt(mean) / dispersion), dispersion * np.sqrt(mean) / 2)
    res = glm("y ~ C(g)", pd.DataFrame({"g": g, "y": y}), family, link="log").fit()
    assert res.scale == pytest.approx(dispersion, rel=0.1)


@pytest.mark.parametrize("route", ["dummies", "absorbed", "iterated"])
def test_levels_with_few_events_do_not_hide_overdispersion(route, monkeypatch):
    monkeypatch.setattr("savvyshrink.moments.dummies.MAX_FACTORISED", 0)
    rng, n = np.random.default_rng(0), 20_000
    df = pd.DataFrame({"f": np.arange(n) // 5, "t": rng.integers(200, size=n)})
    df["x"] = rng.normal(size=n)
    df["y"] = draw_counts(rng, np.exp(rng.normal(-0.5, 0.5, n)[df.f] + 0.3 * df.x), 3)
    absorb = {"dummies": None, "absorbed": "f", "iterated": ["f", "t"]}[route]
    res = glm("y ~ x" if absorb else "y ~ x + C(f)", df, "poisson", absorb=absorb).fit()
    assert res.scale == pytest.approx(3, rel=0.07)


def test_intervals_cover_in_sparse_overdispersed_counts():
    rng = np.random.default_rng(0)
    x, beta = design(rng, 300, 9), np.r_[np.log(0.3), rng.normal(0, 0.15, 9)]
    draws = (draw_counts(rng, np.exp(x @ beta), 5) for _ in range(200))
    limits = np.array([ss.ShrinkageGLM(y, x, "poisson").fit().conf_int() for y in draws])
    assert ((limits[..., 0] < beta) & (beta < limits[..., 1])).mean() >= 0.93


@pytest.mark.parametrize("seed", [5, 16, 31])
def test_two_residual_degrees_of_freedom_do_not_switch_the_shrinkage_off(seed):
    rng, g = np.random.default_rng(seed), np.r_[np.arange(170), 3, 7]
    df = pd.DataFrame({"g": g, "x": rng.normal(size=172)})
    df["y"] = rng.poisson(np.exp(0.8 * rng.normal(size=170)[g] + 0.3 * df.x))
    res = glm("y ~ x + C(g)", df, "poisson").fit()
    assert res.converged
    assert res.scale >= 0.8


def test_a_small_table_can_still_show_overdispersion():
    model = glm("y ~ a + b", TABLE.assign(y=[300, 450, 200, 700, 330, 410]), "poisson")
    assert model.fit().scale == pytest.approx(model.fit("ML", scale="X2").scale, rel=0.25)
