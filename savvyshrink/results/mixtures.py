"""The values of a term's cells in rows that are averages over some levels.

Absorbed effects hold the main effects of the margins that their factor fixes, and how much of those
they hold depends on the coding. So a made-up row means something only if it gives the absorbed
factor and those margins one and the same mixture of its levels. `Tie` finds that mixture.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from savvyshrink.data import Dataset
from savvyshrink.estimators.shrinker import reciprocal
from savvyshrink.linalg.matrices import Array
from savvyshrink.linalg.null_space import CLEAR
from savvyshrink.results.hypotheses import selector
from savvyshrink.terms import Margin, Term


@dataclass(frozen=True)
class Mixture:
    """Some margins' values in n rows, as ``loads @ weights @ points[margin]``.

    An average has an entry for every level, so ``loads @ weights`` is not written out.

    Attributes
    ----------
    loads : sparse array, (n, averages)
        With one row, it stands for any number of them.
    weights : sparse array, (averages, points)
    points : mapping of sparse arrays, (points, size)
    """

    loads: sparse.csr_array
    weights: sparse.csr_array
    points: Mapping[str, sparse.csr_array]

    @classmethod
    def of(cls, name: str, values: Any) -> Self:
        """One margin, with these rows of values."""
        identity = selector(np.arange(values.shape[1]), values.shape[1])
        return cls(sparse.csr_array(values), identity, {name: identity})

    @classmethod
    def of_one(cls, name: str, weights: Array) -> Self:
        """One factor, with the same average in every row."""
        return cls.of(name, weights[None]).taking(np.zeros(1, dtype=int))

    def cells(self) -> sparse.csr_array:
        """The values of the margins' products, which are not the products of their values."""
        products = cell_values(list(self.points.values()), self.weights.shape[1])
        return self.loads @ (self.weights @ products)

    def taking(self, rows: Array) -> Self:
        """A few rows, each as often as it is asked for."""
        loads = selector(rows, self.loads.shape[0])
        return replace(self, loads=loads, weights=self.loads @ self.weights)


@dataclass(frozen=True)
class Tie:
    """An absorbed factor, and the margins that are constant within its levels.

    Attributes
    ----------
    name : str
    points : mapping of sparse arrays, (levels, size)
        The values of each margin in each level, the absorbed factor's own included.
    factors : frozenset of str
        Those of them that are not numbers.
    products : sequence of tuples of str
        The products of those margins that the absorbed effects stand in for.
    """

    name: str
    points: Mapping[str, sparse.csr_array]
    factors: frozenset[str]
    products: Sequence[tuple[str, ...]] = ()

    @classmethod
    def of(cls, absorbed: Margin, dataset: Dataset) -> Self:
        margins, fixes = (
            dataset.margins,
            {absorbed.name: np.arange(absorbed.size), **absorbed.fixes},
        )
        factors = frozenset(name for name in fixes if margins[name].levels is not None)
        points = {
            name: selector(each, margins[name].size)
            if name in factors
            else sparse.csr_array(each.reshape(len(each), -1))
            for name, each in fixes.items()
        }
        implied = (tuple(m.name for m in t.margins) for t in dataset.spanned_terms if not t.columns)
        products = [each for each in implied if fixes.keys() >= set(each)]
        return cls(absorbed.name, points, factors, products)

    @property
    def size(self) -> int:
        return self.points[self.name].shape[0]

    def among(self, is_used: Array) -> Self:
        """With only these levels."""
        at = np.flatnonzero(is_used)
        return replace(self, points={name: each[at] for name, each in self.points.items()})

    def agreeing(self, values: Mapping[str, Any]) -> Mixture:
        """The average of the levels that have each row's factors, or of all if none has."""
        names = [name for name in self.points if name in values and name in self.factors]
        own = _product(self.points, names, self.size).indices
        cells, groups, counts = np.unique(own, return_inverse=True, return_counts=True)
        means = sparse.diags_array(1 / counts) @ selector(groups, len(cells)).T

        wanted = _product(values, names, height_of(values)).tocoo()
        at = np.searchsorted(cells, wanted.col).clip(max=len(cells) - 1)
        entries = wanted.data * (cells[at] == wanted.col), (wanted.row, at)
        loads = sparse.csr_array(entries, (wanted.shape[0], len(cells)))
        shares = loads.sum(axis=1)
        loads = sparse.diags_array(reciprocal(shares)) @ loads
        return Mixture(
            sparse.hstack([loads, sparse.csr_array(shares[:, None] == 0)], "csr"),
            sparse.vstack([means, sparse.csr_array(np.full((1, self.size), 1 / self.size))], "csr"),
            self.points,
        )

    def regressed(self, values: Mapping[str, Any]) -> Mixture:
        """The weights that predict anything about a level from these values, by least squares.

        Unlike `agreeing`, they match numbers too, and combinations that no level has.
        """
        products = [each for each in self.products if values.keys() >= set(each)]
        # The largest grouping is taken out first, or it would fill a square matrix.
        groupings = (each for each in products if self.factors.issuperset(each))
        grouping = max(groupings, key=self._width, default=())
        found = self.agreeing({name: values[name] for name in grouping})
        if not (others := [each for each in products if not set(each) <= set(grouping)]):
            return found

        def features(at: Mapping[str, Any]) -> Array:
            return np.hstack([_product(at, each, height_of(at)).toarray() for each in others])

        own = features(self.points)
        means, units = found.weights @ own, reciprocal(np.linalg.norm(own, axis=0))
        within = own - self.agreeing({name: self.points[name] for name in grouping}).loads @ means
        slopes = linalg.pinv(within * units, atol=CLEAR, rtol=0)
        gaps = sparse.csr_array((features(values) - found.loads @ means) * units)
        return Mixture(
            sparse.hstack([repeated(found.loads, gaps.shape[0]), gaps], "csr"),
            sparse.vstack([found.weights, sparse.csr_array(slopes)], "csr"),
            self.points,
        )

    def _width(self, product: Sequence[str]) -> int:
        return math.prod(self.points[name].shape[1] for name in product)


def mixtures_of(values: Mapping[str, Any]) -> list[Mixture]:
    return [Mixture.of(name, each) for name, each in values.items()]


def mixtures_for(term: Term, mixtures: Sequence[Mixture]) -> list[Mixture]:
    """Those that are the first to have one of a term's margins, each with only such margins."""
    wanted, found = [margin.name for margin in term.margins], []
    for each in mixtures:
        if points := {name: each.points[name] for name in wanted if name in each.points}:
            found.append(replace(each, points=points))
            wanted = [name for name in wanted if name not in points]
    return found


def term_cells(
    term: Term, mixtures: Sequence[Mixture], height: int, shape: Sequence[int] = ()
) -> sparse.csr_array:
    """The values of a term's cells in each row. With carried levels, they have a larger `shape`."""
    mixtures, shape = mixtures_for(term, mixtures), shape or [m.size for m in term.margins]
    cells = cell_values([repeated(each.cells(), height) for each in mixtures], height)
    sizes = {name: at.shape[1] for each in mixtures for name, at in each.points.items()}
    codes = dict(zip(sizes, unravel(cells.indices, sizes.values()), strict=True))
    places = np.ravel_multi_index([codes[m.name] for m in term.margins], shape, order="F")
    return sparse.csr_array((cells.data, places, cells.indptr), (height, math.prod(shape)))


def unravel(cells: Array, sizes: Collection[int]) -> tuple[Array, ...]:
    """Each margin's code in these cells, the first varying fastest."""
    return np.unravel_index(cells, tuple(sizes), order="F")


def cell_values(margins: Sequence[Any], height: int) -> sparse.csr_array:
    """In each row, every product of one value from each margin, the first varying fastest."""
    ones = sparse.csr_array(np.ones((height, 1)))
    return reduce(_row_products, map(sparse.csr_array, margins), ones)


def repeated(rows: Any, height: int) -> sparse.csr_array:
    """These rows, or one row as many times."""
    rows = sparse.csr_array(rows)
    return rows if rows.shape[0] == height else rows[np.zeros(height, dtype=int)]


def height_of(values: Mapping[str, Any]) -> int:
    """The n of margins that each have one row of values, or n."""
    return max((each.shape[0] for each in values.values()), default=1)


def _product(values: Mapping[str, Any], names: Sequence[str], height: int) -> sparse.csr_array:
    return cell_values([repeated(values[name], height) for name in names], height)


def _row_products(fast: sparse.csr_array, slow: sparse.csr_array) -> sparse.csr_array:
    first = fast.tocoo()
    pairs = slow[first.row].tocoo()
    columns = pairs.col.astype(np.int64) * fast.shape[1] + first.col[pairs.row]
    entries = first.data[pairs.row] * pairs.data, (first.row[pairs.row], columns)
    return sparse.csr_array(entries, (fast.shape[0], fast.shape[1] * slow.shape[1]))
