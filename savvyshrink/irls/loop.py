"""The one IRLS loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from savvyshrink.irls.descent import Descent
from savvyshrink.irls.fixed_point import FixedPoint
from savvyshrink.irls.start import first_move, given_point
from savvyshrink.irls.steps import Move, Point, Steps
from savvyshrink.moments.matrices import Array
from savvyshrink.moments.problem import Problem
from savvyshrink.progress import track

# ML's steps must achieve this share of the fall that the deviance's slope promises.
ML_GREED = 0.2
# Off the canonical link ML converges only linearly, so a settled deviance leaves digits to gain.
POLISH = 1e-6


@dataclass(frozen=True)
class Control:
    """The user's settings for the loop."""

    start_params: Array | None = None
    maxiter: int = 100
    tol: float = 1e-8
    progress: bool = False

    def __post_init__(self) -> None:
        if not (self.maxiter >= 1 and self.tol > 0):
            raise ValueError("maxiter must be at least 1, and tol must be positive.")


@dataclass(frozen=True)
class Path:
    """Where an iteration began and stands, why it stopped, and each step's deviance and length."""

    start: Point
    end: Point
    stop_reason: str = "maxiter"
    deviances: tuple[float, ...] = ()
    step_lengths: tuple[float, ...] = ()

    @classmethod
    def at(cls, start: Point) -> "Path":
        return cls(start, start)

    @property
    def share_of_first_step(self) -> float:
        """How much of the first step's answer the shortened steps after it have left in place."""
        return math.prod(1 - length for length in self.step_lengths[1:])

    def after(self, move: Move) -> "Path":
        reason = move.stop_reason or "maxiter"
        if not move.length and self.deviances:
            return replace(self, stop_reason=reason)
        deviances = (*self.deviances, move.point.deviance)
        return Path(self.start, move.point, reason, deviances, (*self.step_lengths, move.length))


def iterate(
    path: Path,
    propose: Callable[[Problem], Array],
    advance: Callable[[Point, Array], Move],
    control: Control,
) -> Path:
    """Solve the weighted problem with `propose`, and move toward the answer with `advance`."""
    for _ in track(range(len(path.deviances), control.maxiter), "IRLS", control.progress):
        move = advance(path.end, propose(path.end.problem))
        path = path.after(move)
        if move.stop_reason:
            break
    return path


def first_step(steps: Steps, propose: Callable[[Problem], Array], control: Control) -> Path:
    """The path after a first step that, as in R, need not lower the deviance."""
    start, move = first_move(steps, propose, control.start_params)
    return Path.at(start).after(move)


def begin(steps: Steps, propose: Callable[[Problem], Array], control: Control) -> Path:
    """The path at the user's start, from which a free step could overshoot, or else after one."""
    if control.start_params is None:
        return first_step(steps, propose, control)
    return Path.at(given_point(steps, control.start_params))


def descend(steps: Steps, propose: Callable[[Problem], Array], control: Control) -> Path:
    """Follow savvyGLM: stop when the deviance settles, or when no halving lowers it."""
    path = first_step(steps, propose, control)
    return iterate(path, propose, Descent(steps, control.tol), control)


def find_fixed_point(steps: Steps, propose: Callable[[Problem], Array], control: Control) -> Path:
    """Iterate until the coefficients reproduce themselves."""
    return iterate(begin(steps, propose, control), propose, FixedPoint(steps, control.tol), control)


def maximise(steps: Steps, control: Control, path: Path | None = None) -> Path:
    """Maximise the likelihood, from the start or from where `path` ended."""
    path = path or begin(steps, _least_squares, control)
    path = iterate(path, _least_squares, Descent(steps, control.tol, ML_GREED), control)
    if path.stop_reason != "no_descent":
        return path
    settled = path.end.decrement < 100 * control.tol * (0.1 + path.end.deviance)
    return replace(path, stop_reason="tolerance" if settled else "stalled")


def polish(steps: Steps, control: Control, path: Path) -> Path:
    """Refine a maximum that exists, until the coefficients have settled as well as the deviance."""
    negligible = POLISH * control.tol * path.end.deviance
    if path.stop_reason != "tolerance" or path.end.decrement <= negligible or negligible <= 0:
        return path
    tighter = replace(control, tol=negligible / (0.1 + path.end.deviance))
    return replace(maximise(steps, tighter, path), stop_reason="tolerance")


def _least_squares(problem: Problem) -> Array:
    return problem.b
