"""Fit the 2009 US state crime data that ship with statsmodels, and print the summary."""

import statsmodels.api as sm

import savvyshrink as ss

states = sm.datasets.statecrime.load_pandas().data
model = ss.ShrinkageOLS.from_formula("murder ~ poverty + single + white + urban", states)
print(model.fit().summary())
