"""An estimator as the proposal of each step."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

from savvyshrink.estimators.apply import Estimate, estimate
from savvyshrink.estimators.auto.mixed_model import Link
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.irls import dispersion
from savvyshrink.irls.alpha import RowVariances
from savvyshrink.irls.constraints import Held
from savvyshrink.irls.dispersion import Dispersion
from savvyshrink.irls.start import constant_fit
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.moments.problem import Problem

# On a log or logit scale, a term with this spread moves rates or odds by a factor of 400.
WIDEST_SPREAD = 6.0


@dataclass
class ShrinkageStep:
    """Applies a recipe to one weighted problem after another, and remembers the last.

    Attributes
    ----------
    recipe : Recipe
    scale : float or str, optional
        The user's ``scale=``.
    point, problem, dispersion, found
        The last point, its problem with the kept coefficients in place, its φ and its estimate.
    """

    recipe: Recipe
    scale: float | str | None
    point: Point = field(init=False)
    problem: Problem = field(init=False)
    dispersion: Dispersion = field(init=False)
    found: Estimate | None = field(default=None, init=False)

    def begin(self, steps: Steps, kept: Held | None) -> None:
        """Start an iteration. `kept` has ML's values, which a step's own only approach."""
        self._steps, self._kept, self._is_held = steps, kept, False
        self._best: tuple[Any, ...] = (math.inf,)
        # Ridge needs fixed units, or a column's penalty would vanish with its rows' weights.
        self._first = constant_fit(steps).problem if self.recipe.method.name == "RR" else None

    def __call__(self, point: Point) -> Array:
        return self.estimate(point).params

    def estimate(self, point: Point) -> Estimate:
        """The recipe's answer to this point's problem."""
        if self.found and self.point is point:
            return self.found
        problem = point.problem
        if self._kept:
            problem = replace(problem, b=self._kept.solve(problem))
        self.point, self.problem = point, problem
        if self.found and self._is_held:
            self.found = replace(self.found, params=self.found.under_same_penalty(problem))
        else:
            self.dispersion, self.found = self._learn(point, problem)
            gap = problem.gram.squared_norm(self.found.params - point.params)
            self._best = min(self._best, (gap, self.dispersion, self.found), key=itemgetter(0))
        return self.found

    def hold(self) -> None:
        """Learn no more, and keep the penalty that came nearest to reproducing its own fit."""
        _, self.dispersion, self.found = self._best
        self._is_held = True

    def row_variances(self) -> RowVariances | None:
        """The last estimate's ``x'Πx``, if the method has a prior."""
        belief = self.found.belief() if self.found else None
        return belief.inverse.quadratic_forms if belief else None

    def _learn(self, point: Point, problem: Problem) -> tuple[Dispersion, Estimate]:
        steps, has_prior = self._steps, self.recipe.method.has_prior
        widest = WIDEST_SPREAD if steps.family.is_unitless else math.inf
        link = Link(point.weight_slopes, widest, self._first)
        warm = self.found.warm if self.found else None
        apply = partial(estimate, recipe=self.recipe, warm=warm, link=link)
        if has_prior and self.scale is None:
            chosen = dispersion.from_data(steps, point, lambda: apply(problem).scale)
        else:
            chosen = dispersion.conventional(steps, point, self.scale)
        # The published estimators take s² from the weighted problem, whatever the family.
        return chosen, apply(chosen.impose(problem, steps) if has_prior else problem)
