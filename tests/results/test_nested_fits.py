"""statsmodels' comparisons of one of its own fits with one of ours are right, or raise."""

import pytest
import statsmodels.formula.api as smf
from samples import assert_close, survey
from statsmodels.stats import diagnostic

import savvyshrink as ss

DATA = survey()
SMALL, BIG = "y ~ x1 + x2 + g", smf.ols("y ~ x1 + x2 + g + x3", DATA).fit()
MODELS = {
    "linear": ss.ShrinkageOLS.from_formula(SMALL, DATA),
    "glm": ss.ShrinkageGLM.from_formula(SMALL, DATA, family="gaussian"),
}


@pytest.mark.parametrize(
    ("kind", "test"),
    [("linear", BIG.compare_lr_test), ("glm", BIG.compare_lr_test), ("linear", BIG.compare_f_test)],
)
def test_a_shrunk_fit_is_refused_and_its_unshrunk_one_is_right(kind, test):
    res = MODELS[kind].fit()
    for shrunk in res, res.posterior:
        with pytest.raises(TypeError, match=r"Pass res\.unshrunk"):
            test(shrunk)
    assert_close(test(res.unshrunk), test(smf.ols(SMALL, DATA).fit()))


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    "test",
    [
        BIG.compare_lm_test,
        lambda res: BIG.compare_lr_test(res, large_sample=True),
        lambda res: diagnostic.compare_cox(BIG, res),
        lambda res: diagnostic.compare_j(BIG, res),
        lambda res: diagnostic.compare_encompassing(BIG, res),
    ],
)
def test_the_other_comparisons_give_no_number(test, kind):
    with pytest.raises((AttributeError, TypeError)):
        test(MODELS[kind].fit())
