"""The step toward a fixed point, for estimators whose shrinkage raises the deviance."""

from dataclasses import dataclass

import numpy as np

from savvyshrink.irls.steps import Move, Point, Steps
from savvyshrink.moments.matrices import Array

# The squared distance to the fixed point is compared with this share of `tol` times the deviance,
# which fixes the coefficients to about a millionth of a standard error.
DISTANCE_SHARE = 1e-6


@dataclass
class FixedPoint:
    """Move toward the proposal, by a length that the secant through the last two steps suggests."""

    steps: Steps
    tol: float
    _last: tuple[Array, float] | None = None

    def __call__(self, point: Point, proposal: Array) -> Move:
        step, root = proposal - point.params, point.problem.gram.root
        whitened = root @ step
        if whitened @ whitened <= DISTANCE_SHARE * self.tol * (0.1 + point.deviance):
            return Move(point, 0.0, "tolerance")
        length = 1.0
        if self._last:
            previous, taken = root @ self._last[0], self._last[1]
            change = previous - whitened
            length = float(np.clip(taken * (previous @ change) / (change @ change), 0.1, 1.0))
        for _ in range(30):
            reached = self.steps.at(point.params + length * step)
            if reached and reached.deviance < 10 * (point.deviance + point.problem.nobs):
                self._last = step, length
                return Move(reached, length)
            length /= 2
        return Move(point, 0.0, "boundary")
