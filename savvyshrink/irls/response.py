"""What the response and weights alone say, before anything is fitted."""

import math
from dataclasses import dataclass

import numpy as np

from savvyshrink.families.family import Family
from savvyshrink.linalg.matrices import Array
from savvyshrink.rows.table import Block, Rows, Table


@dataclass(frozen=True)
class ResponseSummary:
    """Totals of the response.

    Attributes
    ----------
    nobs, weight, mean : float
        The number of rows, the sum of their weights, and the weighted mean.
    rarity : float
        The distance from that mean to the nearer end of a count's or a proportion's range.
    level : float
        A constant that, with the offset, gives about the right mean.
    slack : float
        How far that leaves the linear predictor inside the link's bounds, if it has any.
    has_offset, is_binary : bool
    sampling_weight : float
        ``Σw²/Σw`` over the trials of a 0/1 or two-column binomial response. Otherwise NaN.
    one_event : float
        A dispersion at which the least positive response could be a single event.
    row_deviance : float
        Where the deviance can fall for ever, about what one row adds to that of a constant.
    """

    nobs: float
    weight: float
    mean: float
    rarity: float
    level: float
    slack: float
    has_offset: bool
    is_binary: bool
    sampling_weight: float
    one_event: float
    row_deviance: float


def summarise_response(rows: Rows, family: Family) -> ResponseSummary:
    """One pass, which does not read the design."""
    is_binomial, power = family.support.is_binomial, 2 - family.variance_power

    def totals(table: Table) -> tuple[Array, float]:
        y, ones = table.y, np.ones(len(table.y))
        block = Block(y[:, None], y, table.weights, table.counts)
        weight = block.total(ones)
        offset, exposure = 0.0, weight
        if table.offset is not None:
            with np.errstate(over="ignore"):
                offset, exposure = block.total(table.offset), block.total(np.exp(table.offset))
        is_binary = is_binomial and not np.any(y * y != y)
        squares = math.nan
        if is_binary or table.trials is not None:
            squares = block.total(
                block.own_weights / (ones if table.trials is None else table.trials)
            )
        sums = block.nobs, weight, block.total(y), offset, exposure, squares
        flags = table.offset is not None, not is_binary, np.count_nonzero(y == 0)
        return np.array([*sums, *flags], dtype=float), _least(y, block.own_weights, power)

    sums, least = rows.reduce(totals, lambda a, b: (a[0] + b[0], min(a[1], b[1])))
    nobs, weight, y, offset, exposure, squares, has_offset, others, zeros = sums.tolist()
    rarity = min(y / weight, family.support.high - y / weight)
    level = _level(family, y / (exposure if family.has_log_link else weight))
    return ResponseSummary(
        nobs=nobs,
        weight=weight,
        mean=y / weight,
        rarity=rarity,
        level=level if family.has_log_link else level - offset / weight,
        slack=abs(float(family.slack(level))) if family.is_bounded else 0.0,
        has_offset=bool(has_offset),
        is_binary=not others,
        sampling_weight=squares / weight,
        one_event=min(least, 1.0) if family.has_unit_dispersion else least * zeros / nobs,
        row_deviance=rarity**power * weight / nobs if family.unreachable else 0.0,
    )


def _least(y: Array, weights: Array | float, power: float) -> float:
    with np.errstate(all="ignore"):
        return float(np.where(y > 0, weights * y**power, np.inf).min())


def _level(family: Family, mean: float) -> float:
    with np.errstate(all="ignore"):
        level = float(family.link(np.array([mean]))[0])
    if family.has_log_link and mean > 0:
        return math.log(mean)  # statsmodels' link stops at the log of its epsilon.
    # The response's mean may itself be outside the link's range.
    return level if family.bounds[0] < level < family.bounds[1] else 1.0
