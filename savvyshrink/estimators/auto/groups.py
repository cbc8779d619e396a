"""Factors and curves as groups of features, each with one prior variance.

Features are stated on a term's cells, not on its columns, so no coding or reference level matters.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from savvyshrink.linalg.matrices import Array, Operand
from savvyshrink.moments.problem import Problem
from savvyshrink.terms import Margin, Term

Margins: TypeAlias = tuple[Margin, ...]

# How far above the common centre a group's log variance is expected. Curves are presumed smooth:
# the data have to ask for a random walk, or for bands that differ from their neighbours.
OFFSETS = {"levels": 0.0, "line": 0.0, "bend": 0.0, "walk": -3.0, "bands": -4.0}
# Each further margin of a term adds this.
INTERACTION = -1.0
# Up to this many columns, dense matrices are quicker than sparse ones.
MAX_DENSE = 200
# A random walk over ordered levels is held as this many of its slowest waves.
MAX_WAVES = 24
# A penalty's eigenvalues under this share of the largest are zeros.
UNPENALISED = 1e-11


@dataclass(frozen=True)
class Group:
    """Features whose coefficients are independent, with one variance.

    Attributes
    ----------
    term : Term
    recipes : ndarray or sparse array, (k, features)
        Each feature as a combination of the design's columns.
    offset : float
        How far above the common centre its log variance is expected.
    are_cells, is_main_effect : bool
        Whether the features are 0/1 indicators, and whether of the levels of a single factor.
    """

    term: Term
    recipes: Operand
    offset: float
    are_cells: bool
    is_main_effect: bool


@dataclass(frozen=True)
class _Basis:
    """Combinations of a margin's levels or columns, and their means if they are to be centred."""

    shape: str
    matrix: Operand
    means: Array | None = None

    @property
    def are_levels(self) -> bool:
        return self.shape in ("levels", "bands")


def make_groups(problem: Problem, is_free: Array) -> list[Group]:
    """The groups of every term that is not free, nor just numbers."""
    if not any(margin.kind != "number" for term in problem.terms for margin in term.margins):
        return []
    cells, groups = _Cells(problem), []
    covered = set(cells.present)
    for term in problem.terms:
        if is_free[term.run].all() or cells.is_numbers(term):
            continue
        groups += cells.groups(term, term.margins)
        # ``a:b`` spans what ``a*b`` does, and has the same groups.
        for margins in _without_factors(term.margins):
            if _key(margins) not in covered:
                covered.add(_key(margins))
                groups += cells.groups(term, margins)
    return groups


def _key(margins: Margins) -> frozenset[str]:
    return frozenset(margin.name for margin in margins)


def _subsets(margins: Margins) -> Iterator[Margins]:
    for count in range(len(margins) + 1):
        yield from combinations(margins, count)


def _without(margins: Margins, dropped: Margins) -> Margins:
    return tuple(margin for margin in margins if margin not in dropped)


def _without_factors(margins: Margins) -> Iterator[Margins]:
    factors = tuple(margin for margin in margins if margin.levels is not None)
    return (_without(margins, dropped) for dropped in _subsets(factors) if dropped)


@dataclass(frozen=True)
class _Cells:
    """The products of margins that a design spans."""

    problem: Problem

    @cached_property
    def terms(self) -> list[Term]:
        written = self.problem.terms
        return [*written, *(lower for term in written for lower in term.implied)]

    @cached_property
    def present(self) -> set[frozenset[str]]:
        return {_key(term.margins) for term in self.terms} | {_key(())}

    def is_numbers(self, term: Term) -> bool:
        """Whether it multiplies only numbers, and two-level factors that act as numbers."""
        return all(
            margin.kind == "number"
            or (
                margin.levels is not None
                and margin.size <= 2
                and _key(_without(term.margins, (margin,))) in self.present
            )
            for margin in term.margins
        )

    def groups(self, term: Term, margins: Margins) -> list[Group]:
        """One group for each choice of a basis from every margin."""
        groups = []
        for bases in product(*(self._bases(margin, margins) for margin in margins)):
            if all(basis.matrix.shape[1] for basis in bases):
                offset = sum(OFFSETS[b.shape] for b in bases) + INTERACTION * (len(bases) - 1)
                are_cells = all(basis.are_levels for basis in bases)
                is_main = are_cells and len(term.margins) == 1
                features = self._features(margins, bases)
                groups.append(Group(term, features, offset, are_cells, is_main))
        return groups

    def _indicators(self, margins: Margins) -> Operand | None:
        """The cells of these margins, summed from any term that adds only factors to them."""
        if not margins:
            constant = self.problem.constant
            return None if constant is None else constant[:, None]
        for term in self.terms:
            names = [margin.name for margin in term.margins]
            extra = [m for m in term.margins if m.name not in _key(margins)]
            if _key(margins) <= _key(term.margins) and all(m.levels is not None for m in extra):
                cells = term.indicators
                cells = cells.toarray() if self.problem.gram.size <= MAX_DENSE else cells
                if names == [margin.name for margin in margins]:
                    return cells
                sizes = [margin.size for margin in term.margins]
                at = np.unravel_index(np.arange(term.n_cells), sizes, order="F")
                at = tuple(at[names.index(margin.name)] for margin in margins)
                cell = np.ravel_multi_index(at, [margin.size for margin in margins], order="F")
                return cells @ sparse.csr_array(
                    (np.ones(len(cell)), cell, np.arange(len(cell) + 1))
                )
        return None

    def _features(self, margins: Margins, bases: tuple[_Basis, ...]) -> Operand:
        """The product of the bases, with ``(x − mean)`` multiplied out over lower-order terms."""
        centred = tuple(m for m, b in zip(margins, bases, strict=True) if b.means is not None)
        features: Any = 0
        for dropped in _subsets(centred):
            factors = [
                basis.matrix if basis.means is None or margin not in dropped else -basis.means[None]
                for margin, basis in zip(margins, bases, strict=True)
            ]
            if (cells := self._indicators(_without(margins, dropped))) is not None:
                features = features + cells @ reduce(_kron, factors[::-1])
        return features

    def _bases(self, margin: Margin, margins: Margins) -> list[_Basis]:
        if margin.levels is None:
            can_centre = self._indicators(_without(margins, (margin,))) is not None
            moments = self._moments(margin) if can_centre else None
            if margin.kind == "smooth":
                return _smooth_bases(margin, moments)
            return [_Basis("line", np.eye(margin.size), moments and moments[0])]
        identity = np.eye if margin.size <= MAX_DENSE else sparse.eye_array
        if margin.kind == "ordered" and margin.size > 2 and len(margins) == 1:
            return [_Basis("bands", identity(margin.size)), *_ordered_bases(margin)]
        return [_Basis("levels", identity(margin.size))]

    def _moments(self, margin: Margin) -> tuple[Array, Array] | None:
        """The weighted mean and covariance of a margin's columns, if the design shows them."""
        cells, constant = self._indicators((margin,)), self.problem.constant
        if cells is None or constant is None:
            return None
        gram, columns = self.problem.gram, cells @ np.eye(margin.size)
        totals = gram.dot(constant)
        means = totals @ columns / (weight := totals @ constant)
        centred = columns - np.outer(constant, means)
        return means, centred.T @ gram.dot(centred) / weight


def _kron(slow: Operand, fast: Operand) -> Operand:
    if sparse.issparse(slow) or sparse.issparse(fast) or slow.size * fast.size > MAX_DENSE**2:
        return sparse.kron(sparse.csc_array(slow), sparse.csc_array(fast), format="csc")
    return np.kron(slow, fast)


def _ordered_bases(margin: Margin) -> list[_Basis]:
    """A trend, a random walk and its integral, each with a mean square of 1 over the levels."""
    size = margin.size
    # Categories without rows still set the others apart.
    at = np.arange(size) if margin.positions is None else margin.positions - margin.positions[0]
    span = int(at[-1]) + 1
    frequencies = np.arange(1, min(span, MAX_WAVES))
    line = (np.arange(span)[:, None] + 0.5) / span
    waves = np.cos(math.pi * line * frequencies) / np.sin(math.pi * frequencies / 2 / span)
    bends = np.cumsum(waves, axis=0) - waves / 2
    line, waves, bends = (part[at] - part[at].mean(axis=0) for part in (line, waves, bends))
    bends -= line @ (line.T @ bends) / (line**2).sum()
    parts = {"line": line, "walk": waves, "bend": bends}
    return [_Basis(name, part * math.sqrt(size / (part**2).sum())) for name, part in parts.items()]


def _smooth_bases(margin: Margin, moments: tuple[Array, Array] | None) -> list[_Basis]:
    """The straight lines of a spline, and the bends that cost one unit of curvature each."""
    slope, curvature = margin.penalties
    bends, flat = _split(curvature, np.eye(margin.size))
    if moments is None:
        return [_Basis("line", flat), _Basis("bend", bends)]
    means, covariance = moments
    lines = _split(slope, flat)[0]
    walks = _split(slope, np.eye(margin.size))[0]
    regression = np.linalg.pinv(lines.T @ covariance @ lines) @ lines.T @ covariance
    parts = {"line": lines, "bend": bends - lines @ regression @ bends, "walk": walks}
    bases = []
    for shape, part in parts.items():
        # On few distinct values, a line can leave nothing of the bends but rounding.
        variance = np.vdot(part, covariance @ part)
        if variance > UNPENALISED * np.vdot(part, part) * (np.trace(covariance) + means @ means):
            part = part / math.sqrt(variance)
            bases.append(_Basis(shape, part, means @ part))
    return bases


def _split(penalty: Array, space: Array) -> tuple[Array, Array]:
    """Within `space`, the directions that have a penalty of 1, and those that have none."""
    values, vectors = np.linalg.eigh(space.T @ penalty @ space)
    costs = values > UNPENALISED * np.trace(penalty)
    return space @ vectors[:, costs] / np.sqrt(values[costs]), space @ vectors[:, ~costs]
