"""The generators against their stated distributions, and the scores against statsmodels."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from savvyshrink.simulation import DESIGNS, copula, gaussian, latent, simulate, student

CASES = json.loads((Path(__file__).parent / "data" / "linear.json").read_text())
SMALL = partial(gaussian, n=30, p=4)


@pytest.mark.parametrize("draw", DESIGNS.values())
def test_a_seed_fixes_the_sample(draw):
    sample = draw(seed=1)
    assert sample.X.shape == (1000, 11)
    assert_array_equal(sample.y, draw(seed=np.random.default_rng(1)).y)
    assert not sample.y.equals(draw(seed=2).y)
    assert list(draw(5, 2, intercept=False).truth.index) == ["x1", "x2"]


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("vignette_gaussian", gaussian),
        ("vignette_student", student),
        ("vignette_latent", latent),
        ("vignette_centred_gaussian", partial(gaussian, intercept=False)),
    ],
)
def test_the_true_coefficients_are_the_vignettes(name, draw):
    (case,) = [case for case in CASES if case["name"] == name]
    assert draw().truth.to_dict() == dict(zip(case["columns"], case["true"], strict=True))


@pytest.mark.parametrize(
    ("draw", "law"),
    [(student, stats.t(50 / 24))] + [(d, stats.norm(0, 5)) for d in (gaussian, copula, latent)],
)
def test_the_noise_has_its_stated_law(draw, law):
    sample = draw(20_000)
    assert stats.kstest(sample.y - sample.X @ sample.truth, law.cdf).pvalue > 0.001


@pytest.mark.parametrize("draw", [gaussian, student])
def test_correlation_falls_with_distance(draw):
    distance = np.abs(np.subtract.outer(range(10), range(10)))
    assert_allclose(draw(100_000, intercept=False).X.cov(), 0.75**distance, atol=0.02)


def test_the_copula_gives_linked_rare_alleles():
    sample = copula(200_000)
    counts = np.bincount(sample.X["x3"].astype(int))
    assert stats.chisquare(counts, 200_000 * np.array([0.9801, 0.0198, 0.0001])).pvalue > 0.001
    cut = stats.norm.ppf(0.0199)
    both = stats.multivariate_normal(cov=[[1, 0.75], [0.75, 1]]).cdf([cut, cut])
    assert np.mean(sample.X["x3"] * sample.X["x4"] > 0) == pytest.approx(both, rel=0.1)
    assert sample.truth["Intercept"] == 0
    assert sample.truth.drop("Intercept").between(0.01, 0.3).all()


def test_the_latent_design_has_five_real_directions():
    variances = np.linalg.eigvalsh(latent(20_000, intercept=False).X.cov())
    assert_allclose(variances[:5], 1e-6, rtol=0.1)
    assert variances[5] > 0.1


def test_scores_equal_those_from_statsmodels():
    rng, scores = np.random.default_rng(3), []
    for _ in range(20):
        sample = SMALL(seed=rng)
        fit = sm.OLS(sample.y, sample.X).fit(cov_type="HC1")
        error = np.linalg.norm(fit.params - sample.truth)
        covered = sample.truth.between(fit.conf_int()[0], fit.conf_int()[1])
        scores.append([error, error**2, np.sum(fit.bse**2), covered.mean()])
    table = simulate(SMALL, ["St", "OLS"], draws=20, seed=3, cov_type="HC1")
    assert list(table.columns) == ["l2", "risk", "sure", "coverage"]
    assert_allclose(table.loc["OLS"], np.mean(scores, axis=0))


def test_each_label_gets_its_own_options():
    methods = {"OLS": {}, "SRR": {}, "no shrinkage": {"method": "SRR", "rho": 0}}
    table = simulate(SMALL, methods, draws=3)
    assert_allclose(table.loc["no shrinkage"], table.loc["OLS"])
    assert table.loc["SRR", "l2"] != pytest.approx(table.loc["OLS", "l2"])


def test_a_design_and_a_method_may_each_be_one_name():
    pd.testing.assert_frame_equal(
        simulate("Copula", "St", draws=2), simulate(copula, ["St"], draws=2)
    )


def test_a_score_that_does_not_exist_is_nan():
    table = simulate(partial(gaussian, n=10, p=20), ["RR"], draws=2)
    assert table.columns[table.loc["RR"].isna()].tolist() == ["sure", "coverage"]


@pytest.mark.parametrize("progress", [True, False])
def test_the_progress_bar_can_be_turned_off(progress, monkeypatch, capsys):
    monkeypatch.setattr("savvyshrink.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    simulate(SMALL, ["OLS"], draws=2, progress=progress)
    assert ("Simulating" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: simulate("guassian"), ValueError, "Did you mean 'gaussian'"),
        (lambda: simulate(gaussian()), TypeError, "a name or a function, not a Sample"),
        (lambda: simulate("latent", []), ValueError, "methods is empty"),
        (lambda: simulate("latent", ["GRS"]), ValueError, "Did you mean 'GSR'"),
        (lambda: simulate("latent", draws=0), ValueError, "draws must be a positive integer"),
        (lambda: gaussian(n=1e3), ValueError, "n must be a positive integer"),
    ],
)
def test_bad_arguments_get_a_clear_error(call, error, message):
    with pytest.raises(error, match=message):
        call()
