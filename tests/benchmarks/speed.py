"""Time whole fits beside the peers': python tests/benchmarks/speed.py [pattern of rows' names].

Our time covers the model, the fit and the standard errors, at the default thread settings. Each
peer gets its better thread count, and must agree with our unshrunk fit.
"""

import os
import re
import sys
import warnings
from functools import partial

import glum
import numpy as np
import pyfixest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model
from threadpoolctl import threadpool_limits
from timing import NUMBERS, TERMS, arrays, best_time, frame, milliseconds

import savvyshrink as ss

CLOSED_FORM = ["JS", "St", "DSh", "Sh", "SR", "LSh", "LW", "GSR", "QIS"]
TINY_PENALTY = 1e-9


def with_errors(res):
    assert np.isfinite(res.bse).all()
    return res


def race(name, make_model, methods, peers):
    """Print a line per method. A peer is (fit, the function from its fit to means, tolerance)."""
    if len(sys.argv) > 1 and not re.search(sys.argv[1], name):
        return
    means = np.asarray(make_model().fit("OLS").fittedvalues)
    times = {}
    for peer, (fit, predict, tolerance) in peers.items():
        for threads in sorted({1, os.cpu_count()}):
            with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
                seconds, fitted = best_time(fit)
                gap = np.std(np.asarray(predict(fitted)) - means) / np.std(means)
            assert gap < tolerance, f"{peer} disagrees by {gap:.2g}"
            times[peer] = min(seconds, times.get(peer, np.inf))
    print(f"{name}: " + ", ".join(f"{peer} {milliseconds(t)} ms" for peer, t in times.items()))
    for method in methods:
        seconds, _ = best_time(lambda method=method: with_errors(make_model().fit(method)))
        print(f"    {method:5}{milliseconds(seconds):>8} ms{min(times.values()) / seconds:7.1f}x")


def estimator(make, y, x, tolerance=1e-3):
    """A peer with scikit-learn's interface, which adds its own intercept."""
    slopes = np.ascontiguousarray(x[:, 1:])

    def predict(fitted):
        classifies = hasattr(fitted, "classes_")
        return fitted.predict_proba(slopes)[:, 1] if classifies else fitted.predict(slopes)

    return lambda: make().fit(slopes, y), predict, tolerance


def statsmodels(make):
    return lambda: with_errors(make().fit()), lambda res: res.fittedvalues, 1e-8


def linear_races():
    y, x = arrays(500_000, 50)
    peers = {"Ridge": estimator(linear_model.Ridge, y, x)}
    race("linear 500,000 x 50", partial(ss.ShrinkageOLS, y, x), ["auto"], peers)

    # Peers that shrink can agree only roughly.
    y, x = arrays(1260, 441)
    peers = {
        "statsmodels": statsmodels(partial(sm.OLS, y, x)),
        "BayesianRidge": estimator(linear_model.BayesianRidge, y, x, 0.9),
        "RidgeCV, 25 penalties": estimator(
            partial(linear_model.RidgeCV, np.logspace(-2, 4, 25)), y, x, 0.9
        ),
        "RidgeCV, its default 3": estimator(linear_model.RidgeCV, y, x, 0.9),
    }
    race("linear 1,260 x 441", partial(ss.ShrinkageOLS, y, x), [*CLOSED_FORM, "auto"], peers)

    y, x = arrays(1000, 11)
    peers = {"statsmodels": statsmodels(partial(sm.OLS, y, x))}
    race("linear 1,000 x 11", partial(ss.ShrinkageOLS, y, x), CLOSED_FORM, peers)

    df, formula = frame(1000), "y ~ " + " + ".join(NUMBERS)
    peers = {"statsmodels": statsmodels(partial(smf.ols, formula, df))}
    model = partial(ss.ShrinkageOLS.from_formula, formula, df)
    race("linear formula 1,000 x 11", model, CLOSED_FORM, peers)

    df, formula = frame(300_000), f"y ~ {TERMS}"
    peers = {
        "statsmodels": statsmodels(partial(smf.ols, formula, df)),
        "pyfixest": (partial(pyfixest.feols, formula, df), lambda fit: df.y - fit.resid(), 1e-8),
    }
    model = partial(ss.ShrinkageOLS.from_formula, formula, df)
    race("linear formula 300,000 rows", model, ["auto"], peers)


def glm_races():
    newton = {
        "poisson": partial(linear_model.PoissonRegressor, alpha=TINY_PENALTY),
        "binomial": partial(linear_model.LogisticRegression, C=1e4),
    }
    for family, make in newton.items():
        ridge = partial(glum.GeneralizedLinearRegressor, family=family, alpha=TINY_PENALTY)
        for n, k in ((500_000, 50), (18_000, 131)):
            y, x = arrays(n, k, family)
            peers = {
                "glum": estimator(ridge, y, x, 1e-2),
                "scikit-learn": estimator(partial(make, solver="newton-cholesky"), y, x, 1e-2),
            }
            race(f"{family} {n:,} x {k}", partial(ss.ShrinkageGLM, y, x, family), ["GSR"], peers)
        tuned = partial(glum.GeneralizedLinearRegressorCV, family=family, l1_ratio=0)
        peers = {"glum CV": estimator(tuned, y, x, 0.5)}
        race(f"{family} tuned {n:,} x {k}", partial(ss.ShrinkageGLM, y, x, family), ["auto"], peers)

    df, formula = frame(300_000, "poisson"), f"y ~ {TERMS}"
    make = partial(
        glum.GeneralizedLinearRegressor,
        family="poisson",
        alpha=TINY_PENALTY,
        formula=formula,
        drop_first=True,
    )
    peers = {"glum": (lambda: make().fit(df), lambda fitted: fitted.predict(df), 1e-2)}
    model = partial(ss.ShrinkageGLM.from_formula, formula, df, family="poisson")
    race("poisson formula 300,000 rows", model, ["auto"], peers)


if __name__ == "__main__":
    linear_races()
    glm_races()
