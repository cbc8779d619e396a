"""`shrink` finds a fit's constants under any name, so the response's zero does not matter."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_close, survey
from statsmodels.discrete.truncated_model import HurdleCountModel

import savvyshrink as ss

DATA = survey(400).assign(cons=1.0, two=2.0)
DATA["visit"] = DATA.groupby("firm").cumcount()
SLOPES = ["x1", "x2", "x3", "w"]
COLUMNS = ["x1", "x2", "cons", "x3", "w"]
TERMS = " + ".join(SLOPES)

pytestmark = pytest.mark.filterwarnings("ignore::Warning:pyfixest")


def linearmodels():
    return pytest.importorskip("linearmodels")


def feols(formula, data, **options):
    return pytest.importorskip("pyfixest").feols(formula, data, **options)


def without_rows(data):
    fitted = sm.OLS(data.y, data[COLUMNS]).fit()
    fitted.summary()  # statsmodels keeps only what it has already worked out.
    fitted.remove_data()
    return fitted


def panel(data, **options):
    data = data.set_index(["firm", "visit"])
    return linearmodels().PanelOLS(data.y, data[COLUMNS], entity_effects=True).fit(**options)


def system(data, second):
    return linearmodels().SUR.from_formula({"a": f"y ~ 1 + {TERMS}", "b": second}, data).fit()


FITS = {
    "ols": lambda d: sm.OLS(d.y, d[COLUMNS]).fit(),
    "not ones": lambda d: sm.OLS(d.y, d[[*SLOPES, "two"]]).fit(),
    "a slope named const": lambda d: sm.OLS(d.y, d[COLUMNS].rename(columns={"w": "const"})).fit(),
    "removed data": without_rows,
    "glm": lambda d: sm.GLM(d.y, d[COLUMNS]).fit(),
    "dummies": lambda d: smf.ols(f"y ~ 0 + g + {TERMS}", d).fit(),
    "panel": panel,
    "clustered panel": lambda d: panel(d, cov_type="clustered", cluster_entity=True),
    "iv": lambda d: linearmodels().IV2SLS(d.y, d[COLUMNS[1:]], d.x1, d.cost).fit(),
    "iv dummies": lambda d: linearmodels().IV2SLS.from_formula(f"y ~ 0 + g + {TERMS}", d).fit(),
    "sur": lambda d: system(d, "I(y + cost) ~ 0 + x1 + cons + years"),
    "sur with one constant": lambda d: system(d, "cost ~ 0 + x1 + years"),
    "pyfixest": lambda d: feols(f"y ~ 0 + cons + {TERMS}", d, weights="years"),
    "pyfixest dummies": lambda d: feols(f"y ~ 0 + C(g) + {TERMS}", d),
    "lean pyfixest": lambda d: feols(f"y ~ {TERMS}", d, lean=True),
}


@pytest.mark.parametrize("method", ["JS", "auto", "RR"])
@pytest.mark.parametrize("name", FITS)
def test_adding_to_the_response_changes_no_slope(name, method):
    first, second = (ss.shrink(FITS[name](DATA.assign(y=DATA.y + c)), method) for c in (0, 50))
    slopes = first.params.index.str.contains(r"x\d")
    assert_close(second.params[slopes], first.params[slopes], 1e-6)
    assert not np.allclose(first.params[slopes], first.unshrunk.params[slopes], 1e-3)


def test_a_systems_slopes_are_james_and_steins():
    fitted = FITS["sur"](DATA)
    b = fitted.params.drop(["a_Intercept", "b_cons"])
    wald = b @ np.linalg.solve(fitted.cov.loc[b.index, b.index], b)
    assert_close(ss.shrink(fitted).params[b.index], (1 - (len(b) - 2) / wald) * b)


def test_dummies_are_shrunk_as_in_our_own_fit():
    fitted = FITS["dummies"](DATA)
    x = pd.DataFrame(fitted.model.exog, columns=fitted.params.index)
    assert_close(ss.shrink(fitted, "LSh").params, ss.ShrinkageOLS(DATA.y, x).fit("LSh").params)


@pytest.mark.parametrize("method", ["JS", "auto"])
def test_means_go_toward_their_mean_as_bare_estimates_do(method):
    fitted = smf.ols("y ~ 0 + C(firm)", DATA).fit()
    bare = ss.shrink(fitted.params, method, cov=fitted.cov_params(), target="mean")
    assert_close(ss.shrink(fitted, method, target="mean").params, bare.params, 1e-7)


COUNTS = np.random.default_rng(0).poisson(3 * DATA.cost) * (DATA.index % 4 > 0)
NONLINEAR = {
    "logit": lambda x: sm.Logit(DATA.event, x).fit(disp=0),
    "multinomial": lambda x: sm.MNLogit(DATA.repeats, x).fit(disp=0),
    "zero-inflated": lambda x: sm.ZeroInflatedPoisson(COUNTS, x, x.iloc[:, 1:3]).fit(
        maxiter=99, disp=0
    ),
    "hurdle": lambda x: HurdleCountModel(COUNTS, x).fit(maxiter=99, disp=0),
    "autoregression": lambda x: sm.tsa.AutoReg(DATA.y, 1, "n", exog=x).fit(),
    "sarimax": lambda x: sm.tsa.SARIMAX(DATA.y, x, order=(1, 0, 0)).fit(disp=0),
}


@pytest.mark.parametrize("name", NONLINEAR)
def test_a_constant_is_free_under_any_name(name):
    res = ss.shrink(NONLINEAR[name](DATA[COLUMNS]))
    ratios = res.params / res.unshrunk.params
    is_slope = ~ratios.index.str.contains("cons|sigma2")
    assert_close(ratios[is_slope], np.full(is_slope.sum(), res.tuning["factor"]))
    assert not np.isclose(ratios[~is_slope], res.tuning["factor"]).any()


def test_the_intercepts_of_several_series_are_free():
    fitted = sm.tsa.VARMAX(DATA[["y", "cost"]][:100], order=(1, 0)).fit(disp=0)
    expected = ss.shrink(fitted, free=["intercept.y", "intercept.cost"])
    assert_close(ss.shrink(fitted).params, expected.params)
