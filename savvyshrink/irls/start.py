"""The one start: the constant fit, unless the user knows a better."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize

from savvyshrink.families.family import linear_predictor
from savvyshrink.irls.steps import Point, Steps
from savvyshrink.linalg.matrices import Array, to_dense
from savvyshrink.rows.table import Block, sum_blocks

MAX_ROUNDS = 100


def starting_point(steps: Steps, start_params: Array | None) -> Point:
    """The constant fit, or the user's start if that has less deviance."""
    given = [] if start_params is None else [given_point(steps, start_params)]
    return min([constant_fit(steps), *given], key=lambda point: point.deviance)


def given_point(steps: Steps, start_params: Array) -> Point:
    """The point at the user's start."""
    point = steps.at(start_params)
    if point is None:
        raise ValueError(
            f"start_params gives means that the {steps.family.name} family does not allow. "
            "Leave it out, and a valid start will be found."
        )
    return point


def constant_fit(steps: Steps) -> Point:
    """The point nearest to a constant, moved if need be until every mean is valid."""
    family, level = steps.family, steps.response.level

    def flat(block: Block) -> Array:
        return np.full(len(block.y), level)

    point = steps.at(lambda block: flat(block) if block.offset is None else level + block.offset)
    if point and point.problem.constant is not None:
        return replace(point, params=level * point.problem.constant)
    nearest = steps.posed(lambda block: (replace(block, y=flat(block)), 0.0))
    assert nearest
    point = steps.at(nearest.params)
    if point is None and family.is_bounded:
        point = steps.at(_feasible(steps, nearest.params))
    if point is None:
        raise ValueError(
            f"No coefficients give every row a valid mean under the {type(family.link).__name__} "
            f"link of the {family.name} family. Add an intercept, or choose another link."
        )
    return point


def _feasible(steps: Steps, params: Array) -> Array:
    """Keep η as far inside its bounds as possible, up to a constant's, by a linear programme.

    Only the rows that some trial solution gets most wrong become constraints, so it stays small.
    """
    family, k, margin = steps.family, len(params), steps.response.slack
    low, high = family.bounds

    def worst_rows(at: Array) -> Callable[[Block], list[Array]]:
        def find(block: Block) -> list[Array]:
            eta = linear_predictor(block, at)
            slack = family.slack(eta)
            worst = [int(i) for i in np.argsort(slack)[: 2 * k] if slack[i] <= 0]
            offset = np.zeros(len(eta)) if block.offset is None else block.offset
            return [np.append(to_dense(block.x[i : i + 1]), offset[i]) for i in worst]

        return find

    cuts: list[Array] = []
    for _ in range(MAX_ROUNDS):
        if not (found := sum_blocks(steps.rows, worst_rows(params))):
            break
        cuts += found
        x, offset = np.array(cuts)[:, :-1], np.array(cuts)[:, -1]
        limits = np.concatenate([offset - low, high - offset]) / margin
        rows = np.column_stack([np.vstack([-x, x]), np.ones(len(limits))])
        solution = optimize.linprog(
            c=-np.eye(1, k + 1, k)[0],
            A_ub=rows[np.isfinite(limits)],
            b_ub=limits[np.isfinite(limits)],
            bounds=[(None, None)] * k + [(None, 1.0)],
        )
        if not solution.success or solution.x[-1] <= 0:
            break
        params = margin * solution.x[:-1]
    return params
