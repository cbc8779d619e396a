"""Every method but the published ones converges, on data as unbalanced as real data is."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from random_glms import checks, draw
from samples import assert_close
from scipy import special

import savvyshrink as ss
from savvyshrink.irls import solver

WITH_PRIOR = ["auto", "RR", "JS"]


def table(*cells):
    """0/1 rows, from each level's events and size."""
    y = np.concatenate([np.arange(size) < events for events, size in cells]) * 1
    return pd.DataFrame({"y": y, "x": np.repeat(range(len(cells)), [size for _, size in cells])})


def binomial(formula, df, **options):
    return ss.ShrinkageGLM.from_formula(formula, df, family="binomial", **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(60))
def test_random_glms(seed):
    for check in checks(seed, most_rows=50_000 if seed < 6 else 1500).values():
        assert check()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("seed", "method"),
    [
        pytest.param(9, "RR", id="more curvature than the weights say"),
        pytest.param(399, "auto", id="the inverse link's pole"),
        pytest.param(1236, "ML", id="observed weights that round to zero"),
        pytest.param(1933, "auto", id="an outlier's mean that overflows"),
        pytest.param(2811, "auto", id="an outlier's mean that underflows"),
        pytest.param(2704, "JS", id="a negative mean under the log link"),
        pytest.param(2730, "ML", id="separation beside a boundary"),
        pytest.param(3914, "ML", id="weights that vanish before the deviance settles"),
    ],
)
def test_hard_draws(seed, method):
    assert checks(seed)[method]()


@pytest.mark.parametrize("cells", [((200, 10_000), (50, 100)), ((100, 20_000), (10, 30))])
def test_a_rare_outcome_in_a_two_by_two_table(cells):
    model, log_odds = binomial("y ~ x", table(*cells)), [special.logit(k / n) for k, n in cells]
    ratio = log_odds[1] - log_odds[0]
    assert_close(model.fit("ML").params.x, ratio, 1e-8)
    for method in WITH_PRIOR:
        assert 0.98 * ratio < model.fit(method).params.x < 1.000001 * ratio


@pytest.mark.parametrize("cells", [((0, 1), (3, 100)), ((3, 300), (1, 3))])
def test_firth_on_a_thin_cell(cells):
    log_odds = np.log([(k + 0.5) / (n - k + 0.5) for k, n in cells])
    res = binomial("y ~ x", table(*cells)).fit("Firth")
    assert_close(res.params, [log_odds[0], log_odds[1] - log_odds[0]], 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_cloglog_with_a_rare_flag(seed):
    rng = np.random.default_rng(seed)
    x = sm.add_constant(np.column_stack([rng.normal(size=5000), np.arange(5000) < 50]))
    y = rng.binomial(1, -np.expm1(-np.exp(x @ [-4.5, 0.3, 4.5])))
    res = ss.ShrinkageGLM(y, x, "binomial", link="cloglog").fit("ML")
    assert_close(res.params, sm.GLM(y, x, res.family).fit(tol=1e-13).params, 1e-6)


def test_rare_events_in_widely_spread_levels():
    spreads, g = [], np.arange(4000) // 20
    for rng in map(np.random.default_rng, range(6)):
        df = pd.DataFrame({"g": g, "x": rng.normal(size=4000)})
        df["y"] = rng.binomial(1, special.expit(-4 + 0.5 * df.x + rng.normal(0, 2, 200)[g]))
        spreads.append(binomial("y ~ x + C(g)", df).fit().tuning["terms"].spread["C(g)"])
    assert np.mean(spreads) == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("seed", range(6))
def test_a_spline_of_a_very_skewed_column(seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.lognormal(0, 2.5, 2000)})
    df["y"] = rng.binomial(1, special.expit(-2 + 0.5 * np.log(df.x)))
    assert binomial("y ~ bs(x, df=10)", df).fit().converged


@pytest.mark.filterwarnings("ignore::savvyshrink.SeparationWarning")
@pytest.mark.parametrize("keep", [None, 1])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("seed", range(6))
def test_as_many_columns_as_rows(seed, family, keep):
    rng = np.random.default_rng(seed)
    x = sm.add_constant(rng.normal(size=(30, 26 + 2 * seed)))
    eta = x[:, 1] + 0.5 * x[:, 2]
    y = rng.binomial(1, special.expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    res = ss.ShrinkageGLM(y, x, family).fit(keep=keep)
    # With fewer columns than rows, ML is infinite, and so is a coefficient that is kept at it.
    assert res.stop_reason == "tolerance" or (keep and res.df_resid and not res.converged)


def test_ridge_holds_back_a_flag_that_has_no_events():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=5000), "flag": (np.arange(5000) < 30) * 1})
    df["y"] = rng.binomial(1, special.expit(df.x - 2)) * (1 - df.flag)
    with pytest.warns(ss.SeparationWarning):
        res = binomial("y ~ x + flag", df).fit("RR")
    assert res.converged
    assert -8 < res.params.flag < -1


def test_a_held_penalty_is_minimised_exactly(monkeypatch):
    """Ridge with a given alpha has the same penalty whether it is held or not."""
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(300, 5)))
    y = rng.binomial(1, special.expit(x @ [-1, 2, -1, 0, 0, 1]))
    model, target = ss.ShrinkageGLM(y, x, "binomial"), np.linspace(0, 1, 6)
    free = model.fit("RR", alpha=5, target=target)
    penalty = 5 * np.r_[0, x[:, 1:].var(axis=0)] * (free.params - target)
    assert_close(x.T @ (y - free.mu), penalty, 1e-6, floor=1e-6)
    monkeypatch.setattr(solver, "MAX_LEARNING_STEPS", 1)
    assert_close(model.fit("RR", alpha=5, target=target).params, free.params, 1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(20))
def test_no_step_of_ml_raises_the_deviance(seed):
    case = draw(seed, 1500)
    deviances = np.array(case.model.fit("ML").fit_history["deviance"])
    assert case.family == "negative_binomial" or (np.diff(deviances) < 1e-7 * deviances[0]).all()
