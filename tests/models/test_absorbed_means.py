"""With nothing but absorbed effects, a fit is the groups' means."""

import io

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import GLM_METHODS, SHRINKING, assert_close, survey

import savvyshrink as ss
from savvyshrink.moments import dummies

DF = survey(1500).assign(many=lambda df: df.index % 160, more=lambda df: df.index // 9)


@pytest.mark.parametrize("absorb", ["g", "many"])
@pytest.mark.parametrize("method", SHRINKING)
def test_every_method_gives_the_means(method, absorb):
    res = ss.ShrinkageOLS.from_formula("y ~ 1", DF, absorb=absorb).fit(method)
    assert res.params.empty
    assert_close(res.fittedvalues, DF.groupby(absorb).y.transform("mean"))
    assert f"Absorbed, and not shrunk: {absorb}" in res.summary().as_text()


@pytest.mark.parametrize("method", GLM_METHODS)
def test_every_method_gives_the_rates(method):
    options = {"family": "poisson", "exposure": "years", "absorb": "g"}
    res = ss.ShrinkageGLM.from_formula("count ~ 0", DF, **options).fit(method)
    totals = DF.groupby("g")[["count", "years"]].transform("sum")
    assert_close(res.fittedvalues, DF.years * totals["count"] / totals.years, 1e-6)
    assert "Absorbed" in res.summary().as_text()


@pytest.mark.parametrize("most", [0, 1500])
def test_two_factors_equal_their_dummies(most, monkeypatch):
    monkeypatch.setattr(dummies, "MAX_FACTORISED", most)
    res = ss.ShrinkageOLS.from_formula("y ~ 1", DF, absorb=["many", "more"]).fit()
    theirs = smf.ols("y ~ C(many) + C(more)", DF).fit()
    assert_close(res.fittedvalues, theirs.fittedvalues, floor=1e-7)
    assert_close([res.rsquared, res.aic], [theirs.rsquared, theirs.aic])


def test_effects_and_predictions_survive_saving():
    res = ss.ShrinkageGLM.from_formula("event ~ 1", DF, family="binomial", absorb="g").fit()
    theirs = smf.glm("event ~ g", DF, family=sm.families.Binomial()).fit(tol=1e-12)
    file = io.BytesIO()
    res.save(file, remove_data=True)
    for each in res, ss.load(io.BytesIO(file.getvalue())):
        effects = each.effects("g", base="a")[1:]
        assert_close(effects.effect, theirs.params[1:], 1e-6)
        assert_close(effects.std_err, theirs.bse[1:], 1e-4)
        assert_close(each.predict(DF[:9]), theirs.fittedvalues[:9], 1e-6)


def test_there_is_no_coefficient_to_plot():
    with pytest.raises(ValueError, match="plot_effects"):
        ss.ShrinkageOLS.from_formula("y ~ 1", DF, absorb="g").fit().plot()
