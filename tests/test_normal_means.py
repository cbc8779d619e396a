"""James–Stein and the exact risks, against hand arithmetic, Poisson mixtures and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from savvyshrink.normal_means import fixed_shrinkage_risk, james_stein, james_stein_risk

LABELLED = pd.Series([3.0, -1.0, 2.0, 6.0], index=list("abcd"), name="score")


def assert_mean_is(draws, expected):
    assert abs(np.mean(draws) - expected) < 4 * stats.sem(draws)


def test_a_case_worked_by_hand():
    res = james_stein([3, 4, 0, 0], sigma=2)
    assert res.factor == pytest.approx(1 - 2 * 4 / 25)
    assert_allclose(res.params, [2.04, 2.72, 0, 0])
    risk = res.risk()
    assert risk.baseline == 16
    assert risk.sure == pytest.approx(16 - 16 * 4 / 25)
    assert risk.plugin == pytest.approx(16 + 0.32**2 * 25 - 2 * 16 * 0.32)
    assert risk.ratio == pytest.approx(0.84)


def test_the_factor_is_negative_near_the_target_unless_clipped():
    x = [0.5, 0.0, 0.0]
    assert james_stein(x).factor == -3
    clipped = james_stein(x, positive_part=True)
    assert clipped.factor == 0
    assert_array_equal(clipped.params, 0)


def test_the_grand_mean_uses_d_minus_three():
    res = james_stein([1, 3, 5, 7], target="mean")
    assert res.factor == pytest.approx(1 - 1 / 20)
    assert_allclose(res.params, [1.15, 3.05, 4.95, 6.85])


@pytest.mark.parametrize(("x", "target"), [([0.0] * 3, 0), ([0.1] * 7, "mean"), ([2.0] * 3, 2)])
def test_measurements_at_the_target_stay_there(x, target):
    res = james_stein(x, target=target)
    assert_array_equal(res.params, x)
    assert res.factor == 0
    assert np.isfinite(res.risk().sure)


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_do_not_change_the_factor(unit):
    assert james_stein(LABELLED * unit, unit).factor == pytest.approx(1 - 2 / 50)


@pytest.mark.parametrize("convert", [pd.Series, dict])
def test_labels_are_kept_and_matched(convert):
    target = convert({"d": 4.0, "unused": 9.0, "c": 3.0, "b": 2.0, "a": 1.0})
    expected = james_stein(LABELLED.to_numpy() - [1, 2, 3, 4]).params + np.arange(1, 5)
    pd.testing.assert_series_equal(
        james_stein(LABELLED.astype("Float64"), target=target).params,
        pd.Series(expected, index=LABELLED.index, name="score"),
    )


@pytest.mark.parametrize("positive_part", [False, True])
@pytest.mark.parametrize("target", [0.2, "mean"])
@pytest.mark.parametrize("spread", [0.3, 4.0])
def test_sure_is_steins_formula_with_a_numerical_divergence(spread, target, positive_part):
    sigma, step = 1.5, 1e-6
    x = spread * np.random.default_rng(0).normal(size=7)

    def fit(x):
        return james_stein(x, sigma, target=target, positive_part=positive_part)

    jacobian = [(fit(x + h).params - fit(x - h).params) / (2 * step) for h in step * np.eye(7)]
    expected = np.sum((fit(x).params - x) ** 2) + sigma**2 * (2 * np.trace(jacobian) - 7)
    assert fit(x).risk().sure == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("positive_part", [False, True])
@pytest.mark.parametrize("target", [0, "mean"])
def test_sure_is_unbiased_and_the_plugin_is_low(target, positive_part):
    theta, sigma = np.linspace(-1, 2, 10), 2.0
    draws = np.random.default_rng(1).normal(theta, sigma, (3000, 10))
    fits = [james_stein(x, sigma, target=target, positive_part=positive_part) for x in draws]
    losses = np.array([np.sum((fit.params - theta) ** 2) for fit in fits])
    assert_mean_is([fit.risk().sure for fit in fits] - losses, 0)
    assert np.mean([fit.risk().plugin for fit in fits]) < 0.8 * losses.mean()


@pytest.mark.parametrize("c", [None, 0.0, 1.5, -2.0])
@pytest.mark.parametrize("d", [3, 4, 11, 1000])
@pytest.mark.parametrize("signal", [0, 0.1, 3, 40, 316, 317, 1000])
def test_exact_risk_equals_a_poisson_mixture(signal, d, c):
    sigma, rate = 2.0, signal**2 / 2
    width = 12 * np.sqrt(rate) + 30
    counts = np.arange(int(max(0, rate - width)), int(rate + width))
    mean_inverse = np.average(1 / (d - 2 + 2 * counts), weights=stats.poisson.pmf(counts, rate))
    constant = d - 2 if c is None else c
    expected = sigma**2 * (d + (constant**2 - 2 * constant * (d - 2)) * mean_inverse)
    assert james_stein_risk(signal * sigma, d, sigma, c) == pytest.approx(expected, rel=1e-10)


def test_exact_risks_equal_simulated_ones():
    theta, sigma = np.full(9, 1.0), 1.5
    x = np.random.default_rng(2).normal(theta, sigma, (100_000, 9))
    factor = 1 - 4 * sigma**2 / np.sum(x**2, axis=1, keepdims=True)
    assert_mean_is(np.sum((factor * x - theta) ** 2, axis=1), james_stein_risk(3, 9, sigma, c=4))
    fixed = fixed_shrinkage_risk(0.6, 3, 9, sigma)
    assert_mean_is(np.sum((0.6 * x - theta) ** 2, axis=1), fixed.total)
    assert_mean_is(np.sum((0.6 * x - 0.6 * theta) ** 2, axis=1), fixed.variance)
    assert fixed.squared_bias == pytest.approx(np.sum((0.6 * theta - theta) ** 2))


@pytest.mark.parametrize("d", [3, 5, 101, 10**5, 10**9, 10**15])
def test_risk_rises_from_two_to_d_at_any_size(d):
    risk = james_stein_risk(np.r_[0, np.logspace(-3, 300, 1000)], d)
    assert risk[0] == 2
    assert risk[-1] == pytest.approx(d, rel=1e-14)
    assert np.all(np.diff(risk) >= -1e-14 * d)


def test_risks_broadcast_and_numbers_give_numbers():
    norms, dims = np.array([[0.0], [2.0]]), [3, 5, 8]
    assert james_stein_risk(norms, dims)[1, 2] == james_stein_risk(2, 8)
    assert fixed_shrinkage_risk(0.5, norms, dims).variance.shape == (2, 3)
    assert isinstance(james_stein_risk(2, 8), float)
    assert isinstance(fixed_shrinkage_risk(0.5, 2, 1).total, float)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([1, 2], {}, "at least 3 measurements, but x has 2"),
        ([], {}, "at least 3"),
        ([1, 2, 3], {"target": "mean"}, "grand mean needs at least 4"),
        (np.ones((3, 3)), {}, "one vector"),
        ([1, np.nan, 3], {}, "x has missing"),
        ([1, pd.NA, 3], {}, "x has missing"),
        ([1, np.inf, 3], {}, "x must be finite"),
        (["1", "2", "3"], {}, "x must hold real numbers"),
        (pd.Series(["a", "b", "c"]), {}, "x must hold real numbers"),
        ([1j, 2, 3], {}, "x must hold real numbers"),
        (LABELLED, {"sigma": 0}, "must be positive"),
        (LABELLED, {"sigma": [1, 2, 3, 4]}, "unequal errors"),
        (LABELLED, {"target": "maen"}, "Did you mean 'mean'"),
        (LABELLED, {"target": [1, 2]}, "one number or 4"),
        (LABELLED, {"target": LABELLED.drop("c")}, "no value for 'c'"),
        (LABELLED, {"target": LABELLED.iloc[[0, 0, 1, 2, 3]]}, "more than one value for 'a'"),
        ([1, 2, 3], {"target": {"a": 1}}, "x must be a Series"),
    ],
)
def test_bad_measurements_get_a_clear_error(x, options, message):
    with pytest.raises(ValueError, match=message):
        james_stein(x, **options)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (james_stein_risk, (1, 2), "at least 3"),
        (james_stein_risk, (1, 3.5), "whole number"),
        (james_stein_risk, (-1, 3), "cannot be negative"),
        (james_stein_risk, (1, 3, 1, np.nan), "c has missing"),
        (fixed_shrinkage_risk, (0.5, 1, 0), "at least 1"),
        (fixed_shrinkage_risk, (0.5, 1, 3, -1), "must be positive"),
    ],
)
def test_bad_risk_arguments_get_a_clear_error(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
