"""The negative binomial's alpha."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import assert_close

import savvyshrink as ss


def counts(rng, mean, alpha):
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, len(mean)))


def sample(alpha, n=400, k=4, seed=0):
    rng = np.random.default_rng(seed)
    x, years = sm.add_constant(rng.normal(size=(n, k))), rng.uniform(0.5, 2, n)
    return counts(rng, years * np.exp(1 + 0.4 * x[:, 1]), alpha), x, years


@pytest.mark.parametrize("alpha", [0.05, 0.7, 6])
def test_ml_equals_statsmodels(alpha):
    y, x, years = sample(alpha)
    ours = ss.ShrinkageGLM(y, x, "negative_binomial", exposure=years).fit("ML")
    model = sm.NegativeBinomial(y, x, exposure=years)
    theirs = model.fit(model.fit(disp=0, maxiter=500).params, method="newton", disp=0)
    assert ours.converged
    assert_close([*ours.params, ours.family.alpha], theirs.params, 1e-6, floor=1e-7)
    assert_close(ours.bse, theirs.bse[:-1], 1e-6)
    for name in ("llf", "aic", "bic"):
        assert_close(getattr(ours, name), getattr(theirs, name))
    null = sm.NegativeBinomial(y, x[:, :1], exposure=years).fit(disp=0, gtol=1e-8)
    assert_close(ours.llnull, null.llf)


def test_a_family_object_keeps_its_alpha():
    y, x, _ = sample(0.7)
    res = ss.ShrinkageGLM(y, x, sm.families.NegativeBinomial(alpha=0.2)).fit("ML")
    assert res.family.alpha == 0.2


@pytest.mark.parametrize("method", ["auto", "RR", "GSR"])
def test_a_shrunk_fit_shares_its_alpha_with_its_unshrunk_fit(method):
    y, x, years = sample(0.7)
    model = ss.ShrinkageGLM(y, x, "negative_binomial", exposure=years)
    res = model.fit(method)
    given = ss.ShrinkageGLM(y, x, res.family, exposure=years)
    assert_close(res.params, given.fit(method).params, 1e-5, floor=1e-7)
    assert_close(res.conf_int(), given.fit("ML", scale=res.scale, use_t=res.use_t).conf_int(), 1e-6)
    assert res.scale == pytest.approx(1, rel=0.15)
    assert res.unshrunk.family.alpha == res.family.alpha
    assert f"estimated as {res.family.alpha:.4g}" in " ".join(res.summary().as_text().split())
    assert_close(res.model.fit("ML").family.alpha, model.fit("ML").family.alpha, 1e-6)


def test_counts_with_no_overdispersion_give_the_poisson_fit():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=200))
    y = rng.binomial(6, 1 / (1 + np.exp(-0.5 * x[:, 1])))
    res, poisson = (
        ss.ShrinkageGLM(y, x, name).fit("ML") for name in ("negative_binomial", "poisson")
    )
    for name in ("params", "bse", "llf"):
        assert_close(getattr(res, name), getattr(poisson, name), 1e-5)
    assert "a Poisson model fits as well" in " ".join(res.summary().as_text().split())


def test_thin_levels_do_not_take_up_the_overdispersion():
    rng = np.random.default_rng(0)
    g = np.arange(2400) // 3
    df = pd.DataFrame({"g": g, "y": counts(rng, np.exp(1 + rng.normal(0, 0.6, 800))[g], 0.5)})
    res = ss.ShrinkageGLM.from_formula("y ~ C(g)", df, family="negative_binomial").fit()
    # The estimate's standard error is about 0.03. With a free mean for each level, it is 0.2.
    assert res.family.alpha == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(
    ("cov_type", "cov_kwds"),
    [("HC0", None), ("cluster", {"groups": np.arange(400) // 8}), ("HAC", {"maxlags": 3})],
)
def test_robust_errors_equal_statsmodels(cov_type, cov_kwds):
    y, x, years = sample(0.7)
    y = y * (1 + 3 * (x[:, 2] > 1))  # Under a wrong model, alpha's score matters most.
    options = {"cov_type": cov_type, "cov_kwds": cov_kwds}
    ours = ss.ShrinkageGLM(y, x, "negative_binomial", exposure=years).fit("ML", **options)
    model = sm.NegativeBinomial(y, x, exposure=years)
    theirs = model.fit([*ours.params, ours.family.alpha], method="newton", disp=0, **options)
    assert_close(ours.bse, theirs.bse[:-1], 1e-6)


def test_robust_errors_count_repeated_rows_in_any_partitions():
    dd = pytest.importorskip("dask.dataframe")
    y, x, _ = sample(0.7)
    df = pd.DataFrame({"y": y, "x": x[:, 1], "n": 1 + np.arange(400) % 3})
    errors = [
        ss.ShrinkageGLM.from_formula("y ~ x", rows, family="negative_binomial", freq_weights=counts)
        .fit("ML", cov_type="HC1")
        .bse
        for rows, counts in [(df.loc[df.index.repeat(df.n)], None), (dd.from_pandas(df, 2), "n")]
    ]
    assert_close(*errors, 1e-6)


@pytest.mark.parametrize("method", ["auto", "RR", "JS"])
@pytest.mark.parametrize("kind", ["multiples", "costs"])
def test_amounts_in_any_units_are_shrunk_alike(method, kind):
    y, x, _ = sample(0.7)
    y = 100 * y if kind == "multiples" else np.random.default_rng(0).gamma(y, 900).round()
    res, *others = (
        ss.ShrinkageGLM(y * unit, x, "negative_binomial").fit(method) for unit in (1, 1e-5, 1e3)
    )
    assert res.params[1] == pytest.approx(0.4, abs=0.12)
    for other in others:
        assert other.converged
        # The units move alpha, and with it the rows' weights, but φ keeps the noise the same.
        assert_close(other.params[1:], res.params[1:], 0, floor=res.bse[1])
        assert_close(other.unshrunk.bse[1:], res.unshrunk.bse[1:], 0.15)


def test_counts_with_zeros_and_no_ones_are_still_counts():
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=400))
    y = rng.poisson(35 * np.exp(0.1 * x[:, 1])) * (np.arange(400) >= 37)
    theirs = sm.NegativeBinomial(y, x).fit(disp=False)
    res = ss.ShrinkageGLM(y, x, "negative_binomial").fit()
    assert res.family.alpha == pytest.approx(theirs.params[-1], rel=0.02)
