"""Formulas with large factors and empty cells, and what must hold of their fits.

``python tests/models/random_formulas.py 5000`` checks that many, and counts the outcomes.
"""

import io
import math
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd

import savvyshrink as ss

# Each size at which the code takes another route, with a value that takes the route for small
# models and one that takes the route for large ones.
SWITCHES = {
    "moments.dummies.MIN_LEVELS": (math.inf, 20),
    "moments.dummies.MAX_FACTORISED": (math.inf, 0),
    "moments.levels.SMALL_WIDTH": (math.inf, 0),
    "moments.dense.SMALL_QR": (math.inf, 0),
    "formula.matrix.MIN_SHARED_ROWS": (math.inf, 0),
    "linalg.blocked.MAX_WRITTEN_CELLS": (math.inf, 0),
    "linalg.low_rank.MAX_WHOLE": (math.inf, 0),
    "estimators.auto.groups.MAX_DENSE": (math.inf, 0),
    "estimators.auto.mixed_model.MAX_DENSE": (math.inf, 0),
    "estimators.auto.features.MAX_DENSE": (math.inf, 0),
    "inference.scores.MAX_DENSE_HAC": (math.inf, 0),
}
FACTORS = [
    "C(g)",
    "C(g) + C(a)",
    "C(g) + C(h)",
    "C(g) * C(two)",
    "C(a) * C(b) + C(g)",
    "C(g, levels=declared)",
    "C(g) + C(a):x",
    "C(g) + C(region)",
    "C(g) + size",
    "C(g) * z",
    "band + C(g)",
    "0 + C(g)",
]
ABSORBED = [("g", "C(a)"), ("g", "C(a) * C(b)"), (["g", "h"], "C(a)"), (["g", "a"], "C(b):z")]
COV_TYPES = [
    *((name, None) for name in ("nonrobust", "nonrobust", "HC0", "HC1", "HC2", "HC3")),
    *(("cluster", {"groups": each}) for each in ("g", "c1", ["c1", "c2"], ["g", "c1"])),
    ("HAC", {"maxlags": 3}),
    ("HAC", {"maxlags": 2, "kernel": "uniform"}),
    ("hac-groupsum", {"time": "c2", "maxlags": 2}),
]


@dataclass(frozen=True)
class Case:
    formula: str
    df: pd.DataFrame
    model_options: dict
    fit_options: dict

    def fit(self):
        kind = ss.ShrinkageGLM if "family" in self.model_options else ss.ShrinkageOLS
        declared = list(range(self.df.g.max() + 12))  # noqa: F841
        return kind.from_formula(self.formula, self.df, **self.model_options).fit(
            **self.fit_options
        )


def draw(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    def codes(count, skew=1.0):
        shares = rng.lognormal(0, skew, count)
        return rng.choice(count, n, p=shares / shares.sum())

    levels = int(rng.integers(30, 60) if rng.random() < 0.9 else rng.integers(160, 220))
    n = levels * int(rng.integers(5, 15))
    df = pd.DataFrame({"g": codes(levels), "h": codes(30, 0.3), "a": codes(4), "b": codes(3)})
    df = df.assign(two=codes(2, 0.3), c1=codes(12, 0.3), c2=codes(15, 0.3), region=df.g % 5)
    df = df.assign(x=rng.normal(size=n), z=rng.lognormal(size=n), size=np.cos(df.g))
    df["band"] = pd.Categorical(codes(5, 0.5), range(6), ordered=True)
    df.loc[df.a == 1, "b"] %= 2
    df["w"] = rng.uniform(0.5, 2, n)
    eta = 0.4 * df.x + rng.normal(0, rng.uniform(0, 1), levels)[df.g] + 0.2 * (df.a == 0)

    family, options = pick([None, None, "poisson", "binomial", "gamma"]), {}
    df["y"] = {
        None: lambda: eta + rng.normal(size=n),
        "poisson": lambda: rng.poisson(np.exp(eta + rng.uniform(-1, 2))),
        "binomial": lambda: rng.binomial(1, 1 / (1 + np.exp(-eta))),
        "gamma": lambda: rng.gamma(2, np.exp(eta)),
    }[family]()
    if family:
        options |= {"family": family, "link": "log" if family == "gamma" else None}
    if rng.random() < 0.2:
        options["var_weights" if family else "weights"] = "w"
    terms = pick(FACTORS)
    if rng.random() < 0.3:
        options["absorb"], terms = pick(ABSORBED)
    cov_type, cov_kwds = pick(COV_TYPES)
    method = pick(["auto", "auto", "auto", "OLS", "OLS", "RR", "JS"])
    fit = {"method": method, "cov_type": cov_type, "cov_kwds": cov_kwds}
    return Case(f"y ~ x + {terms}" + pick(["", "", " + bs(z, df=4)"]), df, options, fit)


def figures(res, df):
    """What a user would read, by name."""
    found = {"params": res.params, "bse": res.bse, "pvalues": res.pvalues, "scale": res.scale}
    found |= {"edf": res.edf, "llf": res.llf, "table": res.summary_frame().astype(float)}
    found |= {"effects": res.effects("g"), "terms": res.wald_test_terms().table}
    return found | {"prediction": res.get_prediction(df.head(20)).summary_frame()}


def comparable(res):
    """What the route may not change, each with the size against which a change is judged."""
    fitted, is_bounded = res.fittedvalues, np.isfinite(res.summary_frame()["unshrunk"])
    errors = res.unshrunk.bse[is_bounded]
    found = {"fitted": (fitted, res.model.endog.std()), "df_resid": (res.df_resid, 1.0)}
    return found | {"scale": (res.scale, res.scale), "errors": (errors, errors)}


def on_route(case, route):
    with ExitStack() as stack:
        for name, values in SWITCHES.items():
            stack.enter_context(mock.patch(f"savvyshrink.{name}", values[route]))
        res = case.fit()
        text = res.summary().as_text()
        return res, text, figures(res, case.df), comparable(res)


def check(seed):
    """Fit on both routes, and save."""
    case = draw(seed)
    small = on_route(case, 0)[3]
    try:
        res, text, shown, large = on_route(case, 1)
    except ValueError as error:
        if "HC2 and HC3 need each row's leverage" not in str(error):
            raise
        return "refuses HC2 and HC3, as documented"
    # Iteration gives no exact leverages, which a GLM's dispersion uses.
    is_rough = case.model_options.get("absorb") == ["g", "h"] and "family" in case.model_options
    tolerance = 0.02 if is_rough else 1e-4
    for name, (expected, size) in small.items():
        gaps = np.abs(np.asarray(large[name][0]) - np.asarray(expected))
        assert (np.isnan(gaps) == np.isnan(expected)).all(), f"the NaNs in {name} differ"
        assert not (gaps > tolerance * np.asarray(size)).any(), (
            f"{name}: {np.nanmax(gaps / size):.1g}"
        )

    file = io.BytesIO()
    res.save(file, remove_data=seed % 2)
    opened = ss.load(io.BytesIO(file.getvalue()))
    for name, values in figures(opened, case.df).items():
        np.testing.assert_allclose(values, shown[name], 1e-6, 1e-9, err_msg=f"loaded {name}")
    assert opened.summary().as_text().count("\n") == text.count("\n"), "loaded summary"
    return "passed"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            case = draw(seed)
            about = case.formula, *case.model_options.values(), *case.fit_options.values()
            print(f"seed {seed}:", *filter(None, about), " ".join(repr(error).split())[:120])
    print(dict(outcomes))
