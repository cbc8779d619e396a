"""Running each kind of method to its end, and judging how it ended."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from savvyshrink.estimators.apply import Estimate, estimate
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.estimators.table import FIRTH, ML
from savvyshrink.irls import dispersion, firth, savvy
from savvyshrink.irls.alpha import with_best_alpha
from savvyshrink.irls.constraints import Held
from savvyshrink.irls.convergence import converge, finish, maximise
from savvyshrink.irls.dispersion import Dispersion
from savvyshrink.irls.loop import Control, Path
from savvyshrink.irls.separation import Separation, is_leaving
from savvyshrink.irls.shrinkage import ShrinkageStep
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.moments.problem import Problem

# Each of two priors can lead to a fit that asks for the other. After this many steps the best so
# far is held, and what is left to do is a descent.
MAX_LEARNING_STEPS = 40


@dataclass(frozen=True)
class Solution:
    """Where a method ended.

    Attributes
    ----------
    steps : Steps
        With the family's alpha, if that was estimated.
    path : Path
    problem : Problem
        The last weighted problem, whose b is what the estimate is measured from.
    found : Estimate
    dispersion : Dispersion
    separation : Separation, optional
        If it was looked for, and found.
    """

    steps: Steps
    path: Path
    problem: Problem
    found: Estimate
    dispersion: Dispersion
    separation: Separation | None = None

    @property
    def deviance(self) -> float:
        """At the estimate, which may be one last, tiny step beyond the path."""
        end, params = self.path.end, self.found.params
        return end.deviance if params is end.params else end.deviance_near(params)


@dataclass
class Solver:
    """Solves for any recipe with the same settings, and maximises the likelihood only once."""

    control: Control
    scale: float | str | None
    _maxima: dict[float, tuple[Path, Separation | None]] = field(default_factory=dict)

    def solve(self, steps: Steps, recipe: Recipe) -> Solution:
        """Iterate by the rule that the recipe's method calls for."""
        if recipe.shrinks:
            return self._shrunk(steps, recipe)
        if recipe.method is FIRTH:
            return self._bias_reduced(steps, recipe)
        if not steps.family.estimates_alpha:
            return self.unshrunk(steps)
        steps, path = self._with_ml_alpha(steps)
        solution = self.unshrunk(steps)
        # Where alpha is estimated, statsmodels' errors are from the observed information.
        observed = replace(steps, observed=True)
        if not steps.family.has_log_link or not (end := observed.at(solution.found.params)):
            return replace(solution, path=path)
        found = replace(solution.found, params=end.params)
        path = replace(path, end=end)
        return replace(solution, steps=observed, path=path, problem=end.problem, found=found)

    def unshrunk(self, steps: Steps, beside: Solution | None = None) -> Solution:
        """ML. Beside a shrunk fit it starts where that ended, and has its dispersion."""
        path, separation = self._maximum(steps, _warm_start(beside.path) if beside else None)
        path, found = _judged(steps, path), estimate(path.end.problem, Recipe(ML))
        chosen = (
            beside.dispersion if beside else dispersion.conventional(steps, path.end, self.scale)
        )
        return Solution(steps, path, path.end.problem, _final(found, path), chosen, separation)

    def _maximum(self, steps: Steps, start: Point | None) -> tuple[Path, Separation | None]:
        alpha = steps.family.alpha
        if alpha not in self._maxima:
            self._maxima = {alpha: maximise(steps.plain, self.control, start)}
        return self._maxima[alpha]

    def _with_ml_alpha(self, steps: Steps) -> tuple[Steps, Path]:
        return with_best_alpha(steps, lambda each, start: self._maximum(each, start)[0])

    def _bias_reduced(self, steps: Steps, recipe: Recipe) -> Solution:
        firth.check_family(steps.family)
        propose = partial(firth.adjusted_solution, steps)
        path = _judged(steps, converge(steps, propose, self.control))
        end = path.end
        if path.stop_reason == "tolerance":
            end = steps.at(propose(end)) or end
        path, problem = replace(path, end=end), replace(end.problem, b=end.params)
        chosen = dispersion.conventional(steps, end, self.scale)
        return Solution(steps, path, problem, estimate(problem, recipe), chosen)

    def _shrunk(self, steps: Steps, recipe: Recipe) -> Solution:
        method, family = recipe.method, steps.family
        # Learning a factor's variance allows for the weights' moving with its levels' effects.
        has_levels = any(
            m.levels is not None for term in steps.terms if not term.absorbed for m in term.margins
        )
        slopes = method.pools and has_levels and not family.has_constant_weights
        steps = replace(steps, quartic=method.needs_quartic, takes_slopes=slopes)
        step = ShrinkageStep(recipe, self.scale)

        def run(steps: Steps, start: Point | None) -> Path:
            step.begin(steps, self._kept(steps, recipe, start))
            if not method.has_prior:
                return savvy.descend(steps, step, self.control)
            learning = replace(self.control, maxiter=min(self.control.maxiter, MAX_LEARNING_STEPS))
            path = converge(steps, step, learning, start)
            if (
                path.stop_reason not in ("maxiter", "stalled")
                or learning.maxiter == self.control.maxiter
            ):
                return path
            step.hold()
            return finish(steps, path, step, self.control)

        if family.estimates_alpha and method.has_prior:
            steps, path = with_best_alpha(steps, run, step.row_variances)
        else:
            steps = self._with_ml_alpha(steps)[0] if family.estimates_alpha else steps
            path = run(steps, None)
        found, path = step.estimate(path.end), _judged(steps, path)
        separation, is_infinite = self._separation(steps, path, found)
        path = replace(path, stop_reason="separation") if is_infinite else path
        found = _final(found, path) if method.has_prior else replace(found, params=path.end.params)
        return Solution(steps, path, step.problem, found, step.dispersion, separation)

    def _kept(self, steps: Steps, recipe: Recipe, start: Point | None) -> Held | None:
        """ML's values of the kept coefficients, if it has any to give."""
        if not recipe.keep or steps.family.is_linear:
            return None
        end, columns = self._maximum(steps, start)[0].end, np.array(recipe.keep)
        columns = columns[end.problem.gram.identified[columns]]
        return Held(columns, end.params[columns]) if len(columns) else None

    def _separation(
        self, steps: Steps, path: Path, found: Estimate
    ) -> tuple[Separation | None, bool]:
        """The separation that a shrunk fit must report, and whether it makes the fit infinite.

        The default's prior keeps it finite, so it looks only at what is left out of the prior.
        """
        recipe, end, identified = found.recipe, path.end, path.end.problem.gram.identified
        # With more columns than rows, of course they separate; only ML minds.
        if not (steps.family.unreachable and (end.problem.df_resid or identified.any())):
            return None, False
        if recipe.keep and (separation := self._maximum(steps, None)[1]):
            endless = np.union1d(
                separation.columns[identified[separation.columns]], separation.blamed
            )
            if np.isin(recipe.keep, endless).any():
                return separation, True
        has_free = recipe.free or recipe.restrictions or any(term.absorbed for term in steps.terms)
        is_unshrunk = np.allclose(found.params, end.problem.b, rtol=1e-12, atol=0)
        may_diverge = has_free or is_unshrunk or path.stop_reason != "tolerance"
        diverges = recipe.method.has_prior and may_diverge and is_leaving(steps, end, found.params)
        # If Newton's step leaves every residual its sign, ML exists (Stiemke's lemma).
        if diverges or (not recipe.method.pools and is_leaving(steps, end, end.problem.b)):
            separation = self._maximum(steps, _warm_start(path))[1]
            return separation, bool(diverges and separation)
        return None, False


def _warm_start(path: Path) -> Point | None:
    return path.end if path.stop_reason in ("tolerance", "no_descent") else None


def _final(found: Estimate, path: Path) -> Estimate:
    """The last proposal, which gains digits for nothing, unless the iteration failed.

    Along a direction whose weights have vanished it could be anywhere.
    """
    has_vanished = path.end.problem.gram.rank < path.start.problem.gram.rank
    is_sound = path.stop_reason == "tolerance" and not has_vanished
    return found if is_sound else replace(found, params=path.end.params)


def _judged(steps: Steps, path: Path) -> Path:
    """The loop's reason to stop, unless it has come to rest on a boundary."""
    return replace(path, stop_reason="boundary") if steps.is_on_boundary(path.end.params) else path
