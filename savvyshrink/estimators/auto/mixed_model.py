"""A design rewritten as a mixed model: free features, groups, and the plain numbers."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from savvyshrink.estimators.auto.equations import Equations, Features, Strata, Values
from savvyshrink.estimators.auto.groups import MAX_DENSE, Group
from savvyshrink.estimators.auto.variances import Grouping
from savvyshrink.estimators.reduction import Reduction, unit_scale
from savvyshrink.linalg.gram import ALIAS_FLOOR, Gram, factorise, gram_of
from savvyshrink.linalg.matrices import (
    Array,
    Operand,
    as_array,
    compress,
    scale_rows,
    squared_norms,
)
from savvyshrink.moments.problem import Problem
from savvyshrink.terms import Term

# How far above the common centre the log variance of all the numbers together is expected.
NUMBERS_OFFSET = 1.5
# What is left of a column, a feature or a free direction is rounding if under this share of it.
COLUMN_ROUNDING, FEATURE_ROUNDING, CANCELLED = 1e-14, 1e-11, 1e-10
# A penalty under this share of a group's sum of squares would be lost in rounding.
LEAST_PENALTY = 1e-12
# Level means that are fuller than this are held dense.
MAX_DENSITY = 0.1


@dataclass(frozen=True)
class Link:
    """What the step of a GLM adds to its weighted problem.

    Attributes
    ----------
    weight_slopes : ndarray, (k,), optional
        ``X' dw/dη`` for the working weights w, unless those are constant.
    widest_spread : float
        The most that a term's prior may spread the linear predictor. Where a term separates every
        row, nothing else would bound it.
    first : Problem, optional
        That of the constant fit, if the columns are to be scaled by their spreads in it.
    """

    weight_slopes: Array | None
    widest_spread: float
    first: Problem | None = None


@dataclass(frozen=True)
class MixedModel:
    """Free features, then groups, then an orthonormal basis of the plain numbers.

    While the groups' variances are learned, that basis is one more group.

    Attributes
    ----------
    numbers : ndarray of int
        The columns that are neither free nor in a group.
    numbers_gram : Gram
        Their Σ once the free features are partialled out. Its root gives them in the basis.
    undetermined : ndarray of bool, (k,)
        The columns that are collinear with others that no group's prior tells apart.
    """

    groups: list[Group]
    grouping: Grouping
    numbers: Array
    numbers_gram: Gram
    undetermined: Array

    @classmethod
    def of(
        cls,
        problem: Problem,
        groups: list[Group],
        is_free: Array,
        directions: Array,
        link: Link | None,
    ) -> "MixedModel":
        strata, is_number = Strata.of(problem.gram), ~is_free
        for group in groups:
            is_number[group.term.run] = False
        numbers = np.flatnonzero(is_number)
        of_levels = [strata.holds(group.term) and group.is_main_effect for group in groups]
        bases = _Bases.of(strata, is_free, directions, numbers, levels_free=not any(of_levels))

        blocks = [
            _reference(g) if at else g.recipes for g, at in zip(groups, of_levels, strict=True)
        ]
        offsets, are_cells = [g.offset for g in groups], [g.are_cells for g in groups]
        if bases.gram.rank:
            blocks, offsets = [*blocks, bases.numbers], [*offsets, NUMBERS_OFFSET]
            of_levels, are_cells = [*of_levels, False], [*are_cells, False]
        features = _features(problem, strata, [bases.free, *blocks], bases.gram.rank)
        widths = [block.shape[1] for block in [bases.free, *blocks]]
        members = np.eye(len(widths)).repeat(widths, axis=1)[1:]
        squares = members @ features.squared_norms + np.multiply(of_levels, strata.totals.sum())
        # The numbers' basis is orthonormal once the free levels, which it leaves in, are taken out.
        squares[len(groups) :] = bases.gram.rank
        grouping = Grouping(
            features,
            members,
            np.array(of_levels, dtype=float),
            units=np.where(squares > 0, squares / _count_rows(problem), 1.0),
            offsets=np.array(offsets),
            ceilings=np.append(np.full(len(groups), _ceiling(problem, link)), np.inf)[
                : len(offsets)
            ],
            n_free=widths[0] + (0 if any(of_levels) else int(np.count_nonzero(strata.totals))),
            are_cells=np.array(are_cells),
            weight_slopes=link.weight_slopes if link and any(are_cells) else None,
        )
        undetermined = bases.undetermined
        if problem.n_shown < problem.gram.size:
            for term in _absorbed_too(groups, grouping, widths[0]):
                undetermined[term.run] = True
        if undetermined.any():
            undetermined &= ~problem.gram.identified
        return cls(groups, grouping, numbers, bases.gram, undetermined)

    def equations(self, log_variances: Array) -> Equations:
        """The equations at these variances, with no penalty on the numbers."""
        return self.grouping.equations(log_variances, unpenalised=self.numbers_gram.rank)

    def reduce(self, equations: Equations, weight: float) -> Reduction:
        """The numbers' coordinates, with the groups and the free features as the nuisance."""
        strata, count = equations.features.strata, len(equations.triangle) - self.numbers_gram.rank
        root = equations.triangle[count:, count:] @ self.numbers_gram.root
        gram = replace(self.numbers_gram, root=root)
        units = unit_scale(gram, weight)
        basis = self.numbers_gram.scaled(units)
        return Reduction(
            gram.scaled(units),
            self.numbers,
            units,
            solve=lambda v: basis.least_squares(equations.solve(strata(v)).of_features[count:]),
            refit=lambda v: equations.params(equations.solve(strata(v), count)),
            inverse=lambda: equations.covariance(count),
        )


@dataclass(frozen=True)
class _Bases:
    """Orthonormal bases of the free features and of what they leave of the numbers."""

    free: Array
    numbers: Array
    gram: Gram
    undetermined: Array

    @classmethod
    def of(
        cls, strata: Strata, is_free: Array, directions: Array, numbers: Array, levels_free: bool
    ) -> "_Bases":
        is_listed = is_free.copy()
        is_listed[strata.levels] &= not levels_free
        free = np.flatnonzero(is_listed)
        listed, count = np.concatenate([free, numbers]), directions.shape[1] + len(free)
        recipes = _side_by_side([directions, _unit_columns(len(is_free), listed)])
        values = strata(recipes)
        values = Values(as_array(values.between), values.within)

        column_noise, is_aliased = np.zeros((2, len(is_free)))
        column_noise[strata.others] = strata.dense.noise
        is_aliased[strata.others] = ~strata.dense.identified
        shares = np.repeat([CANCELLED, COLUMN_ROUNDING], [directions.shape[1], len(listed)])
        noise = column_noise @ abs(recipes) + shares * np.sqrt(strata.squared_norms(values))
        noise += noise == 0
        root = values.within
        if not levels_free:
            root = np.vstack([np.sqrt(strata.totals)[:, None] * values.between, root])
        root = compress(root)

        free_gram, explained, rest = factorise(root[:, :count], noise[:count], root[:, count:])
        if free_gram.rank > 1 or levels_free:
            spread = np.sqrt(squared_norms(root[1:, count:].T))
            noise[count:] = np.maximum(noise[count:], ALIAS_FLOOR * spread * is_aliased[numbers])
        gram = gram_of(rest, noise[count:])
        of_free, of_numbers = free_gram.inverse_root, gram.inverse_root
        both = linalg.block_diag(of_free, of_numbers)
        both[:count, free_gram.rank :] = -of_free @ (explained @ of_numbers)
        bases = recipes @ both
        undetermined = np.zeros(len(is_free), dtype=bool)
        undetermined[numbers] = ~gram.identified
        if not directions.size:
            undetermined[free] = ~free_gram.identified
        return cls(bases[:, : free_gram.rank], bases[:, free_gram.rank :], gram, undetermined)


def _absorbed_too(groups: list[Group], grouping: Grouping, n_free: int) -> set[Term]:
    """The terms of which the free features and levels leave nothing."""
    features, terms = grouping.features, [group.term for group in groups]
    products = features.within_products
    if grouping.of_levels.any():
        products = products + features.between_products(features.strata.totals)
    left = grouping.members @ (products.diagonal() - squared_norms(products[:, :n_free]))
    is_seen = (left > CANCELLED * grouping.members @ features.squared_norms) | (
        grouping.of_levels > 0
    )
    return set(terms) - {term for term, seen in zip(terms, is_seen, strict=False) if seen}


def _count_rows(problem: Problem) -> float:
    """The number of rows, or for an estimate that comes without any, of its entries."""
    return problem.nobs if math.isfinite(problem.nobs) else problem.gram.size


def _ceiling(problem: Problem, link: Link | None) -> float:
    """The largest log variance that a group other than the numbers may have."""
    rows = _count_rows(problem)
    ceiling = -math.log(LEAST_PENALTY * rows)
    if link is None or not problem.scale:
        return ceiling
    return min(ceiling, math.log(link.widest_spread**2 * problem.weight / rows / problem.scale))


def _unit_columns(size: int, columns: Array) -> Operand:
    if size <= MAX_DENSE:
        return np.eye(size)[:, columns]
    entries = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return sparse.csc_array(entries, (size, len(columns)))


def _side_by_side(blocks: list[Operand]) -> Operand:
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csc_array(block) for block in blocks], format="csc").tocsr()
    return np.hstack(blocks)


def _reference(group: Group) -> Operand:
    """The feature of the level that has no column, if there is one."""
    return group.recipes[:, np.flatnonzero(np.diff(group.term.coding.indptr) == 0)]


def _features(problem: Problem, strata: Strata, blocks: list[Operand], n_numbers: int) -> Features:
    recipes = _side_by_side(blocks)
    values = strata(recipes)
    # The feature of an empty cell is zero, but for the rounding of the columns that make it.
    parts = np.sqrt(problem.gram.diagonal) @ abs(recipes)
    is_real = np.sqrt(strata.squared_norms(values)) > FEATURE_ROUNDING * parts
    is_real[: blocks[0].shape[1]] = is_real[len(is_real) - n_numbers :] = True
    between, within = values.between, values.within
    if not is_real.all():
        between, within = scale_rows(is_real, between.T).T, within * is_real
    if sparse.issparse(between):
        is_full = between.nnz >= MAX_DENSITY * math.prod(between.shape)
        between = between.toarray() if is_full else between.tocsr()
    return Features(strata, recipes, Values(between, within))
