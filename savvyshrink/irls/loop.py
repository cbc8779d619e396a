"""The one IRLS loop, and the step that must lower an objective."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TypeAlias

import numpy as np

from savvyshrink.irls.steps import Move, Point, Propose, Steps
from savvyshrink.linalg.matrices import Array
from savvyshrink.progress import track

# After the first length, halvings are tried several to a pass, so a hopeless step costs few.
LADDER = np.split(0.5 ** np.arange(1, 40), [3, 10, 25])

# From a point and its proposal to the next point, or to a reason to stop.
Rule: TypeAlias = Callable[[Point, Array], Move]


@dataclass(frozen=True)
class Control:
    """The user's settings for the loop."""

    start_params: Array | None = None
    maxiter: int = 100
    tol: float = 1e-8
    progress: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.maxiter, Integral) and self.maxiter >= 1 and self.tol > 0):
            raise ValueError("maxiter must be a positive integer, and tol a positive number.")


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

    def then(self, more: "Path") -> "Path":
        """This path, followed by one that took up where it ended."""
        history = self.deviances + more.deviances, self.step_lengths + more.step_lengths
        return Path(self.start, more.end, more.stop_reason, *history)


def iterate(path: Path, propose: Propose, rule: Rule, control: Control) -> Path:
    """Solve the weighted problem with `propose`, and move toward the answer until `rule` stops."""
    for _ in track(range(len(path.deviances), control.maxiter), "IRLS", control.progress):
        path = path.after(move := rule(path.end, propose(path.end)))
        if move.stop_reason:
            break
    return path


def halve(
    steps: Steps,
    point: Point,
    step: Array,
    accepts: Callable[[float, float, bool], bool],
    shortest: float = 0.0,
) -> tuple[Move, bool]:
    """Halve a step until its means are valid and it is accepted. Also, whether any were invalid.

    `accepts` is given the length, the deviance, and whether this is the first valid length. After
    that one, none under `shortest` is tried. If none will do, the move has no length.
    """
    reached = steps.at(point.params + step)
    if reached and accepts(1.0, reached.deviance, True):
        return Move(reached, 1.0), False
    is_first = is_blocked = reached is None
    for lengths in LADDER:
        if not len(lengths := lengths if is_first else lengths[lengths >= shortest]):
            break
        deviances = steps.deviances(point.params, step, lengths)
        for length, deviance in zip(lengths.tolist(), deviances.tolist(), strict=True):
            is_valid = deviance < math.inf
            is_accepted = is_valid and accepts(length, deviance, is_first)
            if is_accepted and (reached := steps.at(point.params + length * step)):
                return Move(reached, length), is_blocked
            is_first &= not is_valid
    return Move(point, 0.0), is_blocked
