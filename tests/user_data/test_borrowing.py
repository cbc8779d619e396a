"""An edit after a model is made never reaches its fit: it is ignored, or it is an error."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import assert_close

import savvyshrink as ss

NAMES = [f"x{j}" for j in range(10)]
FORMULA = "y ~ 0 + " + " + ".join(NAMES)


def columns(x, y):
    return {"y": y} | dict(zip(NAMES, x.T, strict=True))


MODELS = {
    "array": lambda x, y, w: ss.ShrinkageOLS(y, x, w),
    "frame": lambda x, y, w: ss.ShrinkageOLS(y, pd.DataFrame(x, copy=False), w),
    "dict": lambda x, y, w: ss.ShrinkageOLS(y, dict(zip(NAMES, x.T, strict=True)), w),
    "glm": lambda x, y, w: ss.ShrinkageGLM(y, x, "gaussian", var_weights=w),
    "formula": lambda x, y, w: ss.ShrinkageOLS.from_formula(FORMULA, columns(x, y), weights=w),
    "matrix term": lambda x, y, w: ss.ShrinkageOLS.from_formula("y ~ 0 + x", {"y": y}, weights=w),
}


@pytest.mark.parametrize("n", [60, 60_000])
@pytest.mark.parametrize("edited", ["x", "y", "w"])
@pytest.mark.parametrize("kind", MODELS)
def test_an_edit_before_the_first_fit(kind, edited, n):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(n, 10)), "y": rng.normal(size=n), "w": rng.uniform(1, 2, n)}
    expected = sm.WLS(data["y"], data["x"], data["w"]).fit().params
    model = MODELS[kind](**data)
    data[edited][7] *= 3
    # Weights are always copied, and so is the response unless it is a formula's variable.
    is_borrowed = edited == "x" or (edited == "y" and kind in ("formula", "matrix term"))
    if is_borrowed and n > 1000:
        for fit in model.fit, model.compare, lambda: model.exog:
            with pytest.raises(ValueError, match="has been edited"):
                fit()
    else:
        assert_close(model.fit("OLS").params, expected)
