"""savvyGLM's start and stopping rule, which are part of what the published estimators are."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from savvyshrink.estimators.apply import estimate
from savvyshrink.estimators.recipe import Recipe
from savvyshrink.families.family import EPS
from savvyshrink.inference.risk import Sensitivity, blend, sensitivity
from savvyshrink.irls.loop import Control, Path, halve, iterate
from savvyshrink.irls.start import constant_fit, given_point
from savvyshrink.irls.steps import Move, Point, Propose, Steps
from savvyshrink.linalg.matrices import Array

# R's stopping rule adds this to the deviance, which may be zero.
SMALL_DEVIANCE = 0.1
# A fit from the user's start is lost if it ends with this many times a constant's deviance.
LOST = 2
# Beyond this, a step's estimate is not in proportion to the final one at all.
MAX_GAIN = 1.5


def descend(steps: Steps, propose: Propose, control: Control) -> Path:
    """Stop when the deviance settles, or when no halving lowers it (Marschner 2011)."""
    given = control.start_params
    path = _first_step(steps, propose, given)
    if given is not None and _has_only_rounding(steps, path.end):
        return Path.at(path.start).after(Move(path.start, 0.0, "stalled"))
    path = iterate(path, propose, partial(_rule, steps, control.tol), control)
    if given is None or path.end.deviance <= LOST * constant_fit(steps).deviance:
        return path
    return replace(path, stop_reason="stalled")


def _first_step(steps: Steps, propose: Propose, given: Array | None) -> Path:
    """From R's starting means, or the user's start. It need not lower the deviance."""
    family = steps.family
    if given is not None:
        start = origin = given_point(steps, given)
    elif at_means := steps.at(lambda block: family.link(family.starting_mean(block))):
        start, origin = at_means, None
    else:
        start = origin = constant_fit(steps)
    proposal = propose(start)
    if reached := steps.at(proposal):
        return Path.at(start).after(Move(reached, 1.0))
    origin = origin or constant_fit(steps)
    return Path.at(start).after(halve(steps, origin, proposal - origin.params, lambda *_: True)[0])


def _rule(steps: Steps, tol: float, point: Point, proposal: Array) -> Move:
    def change(deviance: float) -> float:
        """In multiples of what counts as none."""
        return (deviance - point.deviance) / (tol * (SMALL_DEVIANCE + abs(deviance)))

    def accepts(_: float, deviance: float, is_first: bool) -> bool:
        return change(deviance) <= -1 or (is_first and change(deviance) < 1)

    step, problem = proposal - point.params, point.problem
    # How fast the deviance falls at the start of the step. If convex, it never falls faster.
    fall = change(point.deviance + 2 * float(step @ problem.gram.dot(problem.b - point.params)))
    if fall <= -1:
        return Move(point, 0.0, "no_descent")
    move, is_blocked = halve(steps, point, step, accepts, 1 / fall if fall > 0 else math.inf)
    if move.length and change(move.point.deviance) <= -1:
        return move
    reason = "tolerance" if move.length else "no_descent"
    return replace(move, stop_reason="boundary" if is_blocked else reason)


def _has_only_rounding(steps: Steps, point: Point) -> bool:
    """Whether the average trial is given a probability that rounds to zero.

    The weights are then rounding errors, and where the next steps lead is a matter of chance.
    """
    worst = -2 * math.log(EPS) * steps.response.weight
    return steps.family.support.is_binomial and point.deviance > worst


def with_first_step(
    last: Callable[[], Sensitivity], recipe: Recipe, path: Path, df_scale: float
) -> Sensitivity:
    """The sensitivity of a fit that stopped with some of its first step's answer still in place.

    Logistic fits often do, and the first step's least-squares estimate is then about 1.2 times
    the final b. It is taken to move with b in that same proportion.
    """
    gram, first, share = path.end.problem.gram, path.start.problem, path.share_of_first_step
    final = gram.whiten(path.end.problem.b)
    gain = gram.whiten(first.b) @ final / (final @ final) if final.any() else 1.0
    weight = share * float(np.clip(gain, 1 / MAX_GAIN, MAX_GAIN))
    parts = [(weight, sensitivity(estimate(first, recipe), df_scale)), (1 - share, last())]
    return blend(parts)
