"""The manual's recipe for an event study keeps a step, and still follows what is not one."""

import runpy
from pathlib import Path

import numpy as np
from samples import assert_close

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "examples" / "event_study.py"))
YEARS = np.array(SCRIPT["YEARS"])


def test_a_step_is_kept_with_no_trend_before_it():
    table = SCRIPT["simulate"](draws=30)
    recipe = table.loc["toward a step"]
    # Three standard errors of a mean of 30 draws.
    assert_close(recipe[YEARS], 0.2 * (YEARS >= 0), floor=0.016)
    assert recipe["RMSE"] < 0.7 * table.loc["OLS", "RMSE"]


def test_an_effect_that_grows_is_not_flattened():
    panel = SCRIPT["simulated_states"](np.random.default_rng(0), states=400)
    since = SCRIPT["with_event_time"](panel).event.astype(int).clip(lower=0)
    model = SCRIPT["event_model"](panel.assign(l_homicide=panel.l_homicide + 0.1 * since))
    no_trend, level = SCRIPT["one_step"](model.exog_names)
    res = model.fit(restrictions=no_trend + level)
    assert_close(res.params, (0.2 + 0.1 * YEARS) * (YEARS >= 0), floor=0.045)
    assert_close(res.f_test(no_trend).pvalue, model.fit("OLS").f_test(no_trend).pvalue)
