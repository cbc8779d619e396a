"""What the columns of a design stand for."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import pandas as pd
from scipy import sparse

from savvyshrink.linalg.matrices import Array

Kind: TypeAlias = Literal["number", "factor", "ordered", "smooth"]


@dataclass(frozen=True, eq=False)
class Margin:
    """One of the factors that a term multiplies together.

    Attributes
    ----------
    name : str
        As it was written: ``"C(school)"``, ``"bs(age, df=15)"`` or ``"x"``.
    kind : str
        "ordered" is an ordered Categorical, and "smooth" is ``bs``, ``cr``, ``cc`` or ``te``.
    size : int
        The number of its levels, the reference included, or else of its columns.
    levels : Index, optional
        The labels of a factor, ordered or not. Combined levels are a MultiIndex.
    reads : tuple
        The columns of the data that it is computed from.
    positions : ndarray of int, optional
        The places of its levels among a Categorical's categories, if some of those have no rows.
    fixes : dict
        For an absorbed factor, the margins of `Term.implied` that are constant within its levels,
        each with its code or its numbers in every level.
    """

    name: str
    kind: Kind = "number"
    size: int = 1
    levels: pd.Index | None = None
    reads: tuple[Hashable, ...] = ()
    find_penalties: Callable[[], tuple[Array, ...]] = field(default=tuple, repr=False)
    positions: Array | None = None
    fixes: Mapping[str, Array] = field(default_factory=dict, repr=False)

    @cached_property
    def penalties(self) -> tuple[Array, ...]:
        """For a smooth, the quadratic forms ``∫ f'²`` and ``∫ f''²`` in its coefficients.

        The variable is rescaled to run from 0 to 1 between the outer knots. For a tensor product
        each is a sum over the directions.
        """
        return self.find_penalties()


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a formula, or one column of an array.

    A *cell* is one level or column from each margin, the first margin varying fastest. Its value
    in a row is the product of those levels' 0/1 indicators and those columns.

    Attributes
    ----------
    name : str
    columns : range
    variables : tuple of str
        What is multiplied together, sorted, with repeats: ``("age", "age")`` for
        ``I(age**2)``, ``("g", "x")`` for ``C(g):x``, ``("np.log(x)",)`` for ``np.log(x)``.
        Empty for the intercept.
    margins : tuple of Margin
        Empty for the intercept.
    absorbed : bool
        Whether it came from ``absorb=``.
    implied : tuple of Term
        The lower-order products of its margins that are not in the formula, but that absorbed
        effects span. They count as present, and have `indicators` but no columns.
    """

    name: str
    columns: range
    variables: tuple[str, ...] = ()
    margins: tuple[Margin, ...] = ()
    absorbed: bool = False
    find_coding: Callable[[], sparse.csr_array] | None = field(default=None, repr=False)
    find_indicators: Callable[[], sparse.csc_array] | None = field(default=None, repr=False)
    design_width: int = field(default=0, repr=False)
    implied: tuple["Term", ...] = ()

    @classmethod
    def of_column(cls, name: str, column: int, design_width: int) -> "Term":
        """A column that stands for nothing but itself."""
        columns = range(column, column + 1)
        return cls(
            name, columns, (name,), (Margin(name, reads=(name,)),), design_width=design_width
        )

    @property
    def run(self) -> slice:
        """`columns` as a slice, which indexes an array without a copy."""
        return slice(self.columns.start, self.columns.stop)

    @property
    def is_one_hot(self) -> bool:
        """Whether each column is the 0/1 indicator of one cell."""
        return bool(self.coding.nnz == len(self.columns) and (self.coding.data == 1).all())

    @property
    def n_cells(self) -> int:
        return math.prod(margin.size for margin in self.margins)

    @property
    def levels(self) -> pd.Index | None:
        """The labels of the levels, if the term is a factor's main effect."""
        return self.margins[0].levels if len(self.margins) == 1 else None

    @cached_property
    def coding(self) -> sparse.csr_array:
        """(cells, own columns): ``X[:, columns] == cell_values @ coding``."""
        if self.find_coding is None:
            return sparse.eye_array(len(self.columns), format="csr")
        return self.find_coding()

    @cached_property
    def indicators(self) -> sparse.csc_array:
        """(all columns, cells): ``X @ indicators == cell_values``.

        It draws on the intercept, lower-order terms and absorbed effects. A custom contrast with
        too few columns cannot mark each level, and gives the least-squares fit to the marks.
        """
        if self.find_indicators is None:
            shape = self.design_width, len(self.columns)
            return sparse.eye_array(*shape, k=-self.columns.start, format="csc")
        return self.find_indicators()
