"""The default estimator."""

from savvyshrink.estimators.ridge import ridge
from savvyshrink.estimators.shrinker import Shrinker
from savvyshrink.moments.problem import Problem


def auto(problem: Problem) -> Shrinker:
    """Ridge on centred, unit-variance columns."""
    return ridge(problem)
