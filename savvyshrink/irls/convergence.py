"""How every method but the published ones goes round the loop: to where a step stays put.

A proposal θ minimises the weighted squares plus some penalty, so that penalty's gradient at θ is
``2Σ(b − θ)``. A step must lower the deviance plus that tangent. The penalty less its tangent is
least at θ, so the step then lowers the penalised deviance too, whatever the penalty is.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from savvyshrink.families.family import linear_predictor
from savvyshrink.irls.loop import Control, Path, halve, iterate
from savvyshrink.irls.separation import Separation, find_separation
from savvyshrink.irls.start import starting_point
from savvyshrink.irls.steps import Move, Point, Propose, Steps, least_squares
from savvyshrink.linalg.factorisation import Factorisation
from savvyshrink.linalg.matrices import Array
from savvyshrink.rows.table import Block, sum_blocks

# Armijo's constant: the share of the fall that its slope promises which a step must achieve.
SUFFICIENT_DECREASE = 0.2
# A step may move a log or a logit by this, and by as much as it has already left the constant fit.
REACH = 4.0
# The last step may promise this share of a negligible change in deviance. Those further digits
# are given up after this many slow steps.
SETTLED, PATIENCE = 1e-6, 8
# A step is fast if it is under the first share of the last, and slow if it is over the second.
FAST, SLOW = 0.1, 0.7
# A step under this share of the coefficients is rounding.
ROUNDING = 1e-12
# Anderson's acceleration mixes this many proposals.
MEMORY = 6


def converge(steps: Steps, propose: Propose, control: Control, start: Point | None = None) -> Path:
    """Iterate until the coefficients reproduce themselves: the last proposal is the answer."""
    start = start or starting_point(steps, control.start_params)
    return iterate(Path.at(start), propose, _Convergence(steps, control.tol), control)


def finish(steps: Steps, path: Path, propose: Propose, control: Control) -> Path:
    """Go on under a fixed penalty, where Fisher scoring has not settled.

    Off the canonical link a row's deviance can bend far more sharply than its weight says.
    """
    stiff = replace(steps, stiff=True)
    start = stiff.at(path.end.params) or path.end
    path = iterate(replace(path, end=start), propose, _Convergence(stiff, control.tol), control)
    return replace(path, end=steps.at(path.end.params) or path.end)


def maximise(
    steps: Steps, control: Control, start: Point | None = None
) -> tuple[Path, Separation | None]:
    """Maximum likelihood's path, and the separation that makes it endless, if any does."""
    rule, separation = _Convergence(steps, control.tol), None

    def until_separated(point: Point, proposal: Array) -> Move:
        nonlocal separation
        is_settling = point.decrement <= rule.negligible(point)
        if is_settling and (separation := find_separation(steps, point)):
            return Move(point, 0.0, "separation")
        move = rule(point, proposal)
        # Under a heavy-tailed link the weights vanish first, and take the evidence with them.
        if move.point.problem.gram.rank < point.problem.gram.rank and not is_settling:
            separation = find_separation(steps, point)
        return Move(point, 0.0, "separation") if separation else move

    start = start or starting_point(steps, control.start_params)
    path = iterate(Path.at(start), least_squares, until_separated, control)
    if path.stop_reason not in ("tolerance", "separation"):
        separation = find_separation(steps, path.end)
    if separation:
        path = replace(path, end=separation.end, stop_reason="separation")
    return path, separation


@dataclass
class _Convergence:
    """The rule, with what it remembers. Lengths are in standard errors, at a dispersion of 1."""

    steps: Steps
    tol: float
    _history: deque[Array] = field(default_factory=lambda: deque(maxlen=MEMORY))
    _last: tuple[Array, float] | None = None
    _slow_steps: int = 0
    _radius: float = math.inf

    def negligible(self, point: Point) -> float:
        """The change in deviance that counts as none."""
        return self.tol * (point.deviance + self.steps.response.row_deviance)

    def __call__(self, point: Point, proposal: Array) -> Move:
        gram, negligible = point.problem.gram, self.negligible(point)
        origin, last_length = self._last or (point.params, math.inf)
        step, moved = proposal - point.params, point.params - origin
        length = _length(gram, step)
        self._last = point.params, length
        self._slow_steps += length**2 <= negligible and length > SLOW * last_length
        settled = negligible * (SETTLED if self._slow_steps < PATIENCE else 1.0)
        if length**2 <= settled or length <= ROUNDING * _length(gram, proposal):
            return Move(point, 0.0, "tolerance")

        # The penalty is learned afresh at each point, so steps that each descend can still swing
        # to and fro. One that turns back may go only halfway, and later ones regain length slowly.
        onward = float(moved @ gram.dot(step)) / length**2
        has_turned = onward < 0 and length > SLOW * last_length
        self._radius = _length(gram, moved) / 2 if has_turned else self._radius / SLOW

        if length < FAST * last_length:
            self._history.clear()
        self._history.append(np.array([step, gram.dot(point.problem.b - proposal), proposal]))
        step, pull = _accelerated(gram, self._history, onward)
        move = self._toward(point, step * min(self._radius / _length(gram, step), 1.0), pull)
        if move.length < 1:
            self._history.clear()
        return move

    def _toward(self, point: Point, step: Array, pull: Array) -> Move:
        """Shorten a step until it lowers the deviance plus ``2 pull'β``."""
        share = _within_reach(self.steps, point, step)
        step, problem, negligible = share * step, point.problem, self.negligible(point)
        tangent = 2 * float(step @ pull)
        fall = 2 * float(step @ problem.gram.dot(problem.b - point.params)) - tangent

        def accepts(length: float, deviance: float, _: bool) -> bool:
            change = deviance - point.deviance + length * tangent
            return change <= negligible * (fall < negligible) - SUFFICIENT_DECREASE * length * fall

        move, is_blocked = halve(self.steps, point, step, accepts)
        # Where responses can be negative and means cannot, a zero mean is a bound too.
        is_blocked |= share < 1 and self.steps.family.support.low < 0
        if is_blocked and move.length * fall < SETTLED * negligible:
            return replace(move, stop_reason="boundary")
        if not move.length:
            return replace(move, stop_reason="stalled")
        return replace(move, length=share * move.length)


def _within_reach(steps: Steps, point: Point, step: Array) -> float:
    """The share of a step that throws no row to where its weight has vanished.

    The deviance of all the rows can fall although a rare level is thrown that far, or over the
    inverse link's pole, from where no descent leads back.
    """
    family = steps.family
    if not (family.is_unitless or family.has_pole):
        return 1.0

    def stretch(block: Block) -> float:
        change = block.x @ step
        if family.has_pole:
            eta = linear_predictor(block, point.params)
            return float((-2 * change / eta * (block.y * eta > 0)).max())
        gone = np.abs(block.x @ point.params - steps.response.level)
        return float((np.abs(change) / (REACH + gone)).max())

    return 1 / max(sum_blocks(steps.rows, stretch, max), 1.0)


def _accelerated(gram: Factorisation, history: deque[Array], onward: float) -> Array:
    """The step to the mixture of recent proposals whose own steps most nearly cancel, and its pull.

    That is Anderson's acceleration. It damps an iteration that overshoots, as Firth's does, and
    speeds one that creeps, as Fisher scoring can. The last move went `onward` plain steps.
    """
    plain = history[-1][:2]
    if len(history) == 1:
        return plain
    changes = np.diff(history, axis=0)
    wanted, tried = gram.whiten(plain[0]), gram.whiten(changes[:, 0].T)
    for oldest in range(len(changes)):
        mixture = np.linalg.lstsq(tried[:, oldest:], wanted, rcond=1e-6)[0]
        step, pull = mixed = plain - np.tensordot(mixture, changes[oldest:, [2, 1]], 1)
        # It must go the plain step's way, and downhill under its own pull.
        if gram.whiten(step) @ wanted > max(step @ (pull - plain[1]), 0):
            return mixed
    # The steps are not shrinking, so the answer is far on.
    return plain * [[max(2 * onward, 1)], [1]]


def _length(gram: Factorisation, step: Array) -> float:
    return math.sqrt(gram.squared_norm(step))
