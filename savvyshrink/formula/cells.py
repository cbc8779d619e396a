"""Between a term's cells and the design's columns, as sparse Kronecker products."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from savvyshrink.formula.coding import Coding, Subterm
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Margin


class Entries(NamedTuple):
    """The nonzero entries of a matrix. SciPy's own classes are slow to make by the dozen."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Array) -> "Entries":
        rows, columns = np.nonzero(matrix)
        return cls(rows, columns, matrix[rows, columns])


def find_coding(margins: Sequence[Margin], own: Sequence[Subterm]) -> sparse.csr_array:
    """The values of a term's own columns in each of its cells."""
    blocks = []
    for subterm in own:
        pieces = {each.factor: _columns_by_level(each) for each in subterm.codings}
        lacking = (each for each in margins if each.name not in pieces)
        pieces |= {each.name: Entries.of(np.ones((1, each.size))) for each in lacking}
        blocks.append(_kronecker(pieces, subterm, margins))
    columns, cells, values = map(np.concatenate, zip(*blocks, strict=True))
    shape = math.prod(each.size for each in margins), own[-1].columns.stop - own[0].start
    return sparse.csr_array((values, (cells, columns - own[0].start)), shape)


def find_indicators(margins: Sequence[Margin], subterms: Sequence[Subterm]) -> sparse.csc_array:
    """A term's cells in terms of all the columns.

    A level's indicator is a share of the constant, plus contrasts. Multiplying that out over the
    margins gives pieces, and patsy has put each piece in exactly one subterm.
    """
    names = {each.name for each in margins}
    numbers = {each.name for each in margins if each.levels is None}
    holders = [
        subterm
        for subterm in subterms
        if {each.factor for each in subterm.codings if each.contrast is None} == numbers
        and all(each.is_full or each.factor in names for each in subterm.codings)
    ]
    inverses = {each: _invert(each) for subterm in holders for each in subterm.codings}
    constants = {each.factor: inverses[each][0] for each in inverses if not each.is_full}
    blocks = []
    for subterm in holders:
        pieces = constants | {each.factor: inverses[each][1] for each in subterm.codings}
        blocks.append(_kronecker(pieces, subterm, margins))
    columns, cells, values = map(np.concatenate, zip(*blocks, strict=True))
    shape = subterms[-1].columns.stop, math.prod(each.size for each in margins)
    return sparse.csc_array((values, (columns, cells)), shape)


def by_level(subterm: Subterm, values: dict[str, Array]) -> sparse.csr_array:
    """(levels, own columns): a subterm's values, given its factors' in each absorbed level."""
    columns, entries = np.broadcast_arrays(*subterm.entries(values))
    slots, levels = np.nonzero(entries)
    places = levels, columns[slots, levels] - subterm.start
    shape = entries.shape[1], len(subterm.columns)
    return sparse.csr_array((entries[slots, levels], places), shape, np.float64)


def _columns_by_level(coding: Coding) -> Entries:
    """The transposed contrast. For numbers, the identity."""
    contrast = np.arange(coding.width) if coding.contrast is None else coding.contrast
    if contrast.ndim == 2:
        return Entries.of(contrast.T)
    levels = np.flatnonzero(contrast >= 0)
    return Entries(contrast[levels], levels, np.ones(len(levels)))


def _invert(coding: Coding) -> tuple[Entries, Entries]:
    """Each level's indicator, as a multiple of the constant plus a combination of the columns."""
    contrast = np.arange(coding.width) if coding.contrast is None else coding.contrast
    n_constants = int(not coding.is_full)
    if contrast.ndim == 2 or len(contrast) != coding.width + n_constants:
        inverse = np.linalg.pinv(np.c_[np.ones((len(contrast), n_constants)), coding.matrix()])
        return Entries.of(inverse[:n_constants]), Entries.of(inverse[n_constants:])
    constant, dummies = Entries.of((contrast < 0)[None] * 1.0), _columns_by_level(coding)
    if coding.is_full:
        return constant, dummies
    # The reference level is what the others leave of the constant.
    others = dummies.rows, constant.columns.repeat(coding.width), -dummies.values
    return constant, Entries(*map(np.concatenate, zip(dummies, others, strict=True)))


def _kronecker(pieces: dict[str, Entries], subterm: Subterm, margins: Sequence[Margin]) -> Entries:
    """Multiply one piece for each factor, into a matrix of the design's columns by cells.

    A piece whose factor is not among the margins is summed over its levels.
    """
    down = _strides({each.factor: each.width for each in subterm.codings})
    across = _strides({each.name: each.size for each in margins})
    rows, columns, values = np.array([subterm.start]), np.array([0]), np.ones(1)
    for name, piece in pieces.items():
        rows = np.add.outer(rows, piece.rows * down.get(name, 0)).ravel()
        columns = np.add.outer(columns, piece.columns * across.get(name, 0)).ravel()
        values = np.outer(values, piece.values).ravel()
    return Entries(rows, columns, values)


def _strides(sizes: dict[str, int]) -> dict[str, int]:
    return {name: math.prod(list(sizes.values())[:j]) for j, name in enumerate(sizes)}
