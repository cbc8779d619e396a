"""In a summary's CSV, users' text is never a spreadsheet's formula, and numbers stay numbers."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, survey

import savvyshrink as ss

DATA = survey()
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1+1", "\t=1+1", "\r=1+1", "\n=1+1", "＝1+1"]
FORMULAS += ["a;=1+1", "a\t=1+1", 'a;"=1+1', 'a",=1+1', "a\n=1+1", "-1e+1+A1"]


def cells(report, delimiter=","):
    return list(csv.reader(io.StringIO(report.as_csv()), delimiter=delimiter))


@pytest.mark.parametrize("name", FORMULAS)
def test_no_cell_starts_a_formula(name):
    y, x = DATA.event.rename(name), pd.DataFrame({name: DATA.x1, "x2": DATA.x2})
    model = ss.ShrinkageGLM(y, x, "binomial")
    res = model.fit()
    reports = res.summary(), res.get_margeff().summary(), model.compare(["ML", "JS"]).summary()
    for report in reports:
        for delimiter in ",;\t":
            for cell in (cell for row in cells(report, delimiter) for cell in row):
                if cell.strip().startswith(tuple("=+-@＝")) and cell != "-":
                    float(cell)


def test_labels_stay_legible_and_negative_numbers_stay_numbers():
    estimates = pd.Series([-1.5, -2e-7, -3e9], ["=1+1", "a-b", "-1"])
    rows = {
        row[0]: row for row in cells(ss.shrink(estimates, "OLS", cov=np.ones(3)).summary()) if row
    }
    assert_close([float(rows[name][1]) for name in ("'=1+1", "a-b", "-1")], estimates)
