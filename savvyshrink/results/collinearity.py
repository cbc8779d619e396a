"""Noticing new rows that break a dependency among the columns, and so have no one prediction."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from savvyshrink.data import Dataset
from savvyshrink.errors import RankWarning, listing, warn
from savvyshrink.linalg.matrices import Array, Split, to_sparse
from savvyshrink.linalg.null_space import CLEAR
from savvyshrink.results.hypotheses import selector
from savvyshrink.results.record import Fit
from savvyshrink.results.unseen import Averaging, Margins
from savvyshrink.rows.table import Block


@dataclass(frozen=True)
class Dependencies:
    """Checks rows against all the dependencies at once, with one product.

    Attributes
    ----------
    probe : ndarray, (k,)
        An arbitrary mixture of them. A row that breaks any is all but sure to break this.
    size : float
        The sum of the product's terms in a typical row, beside which rounding is judged.
    names : str
        The terms that take part.
    averaging : Averaging, optional
    """

    probe: Array
    size: float
    names: str
    averaging: Averaging | None

    @classmethod
    def of(cls, dataset: Dataset, fit: Fit, averaging: Averaging | None) -> "Dependencies | None":
        """Those that nothing settles, if there are any."""
        # Where the columns outnumber the rows, every shrinking method rests on a prior.
        is_wide = not fit.df_resid or fit.undetermined.sum() >= fit.nobs
        if not fit.undetermined.any() or (is_wide and fit.recipe.shrinks):
            return None
        gram, null = fit.covariance.gram, _unsettled(dataset, fit)
        weight = fit.nobs if fit.constant is None else gram.squared_norm(fit.constant)
        units = np.sqrt(gram.diagonal / weight)
        sizes = units @ abs(null)
        shares = np.random.default_rng(0).uniform(1, 2, len(sizes))
        probe = null @ (shares / np.where(sizes > 0, sizes, 1.0))
        names = listing(term.name for term in dataset.terms if probe[term.run].any())
        return cls(probe, units @ abs(probe), names, averaging) if names else None

    def check(self, blocks: Iterable[tuple[Block, Margins]]) -> None:
        """Warn once if any of these rows breaks one."""
        if count := sum(int(self._breaks(*each).sum()) for each in blocks):
            warn(
                f"{self.names} were collinear, or zero, in the rows that were fitted, but are not "
                f"in {count} of the new rows. The data do not determine those predictions, which "
                "are arbitrary. Check the rows, or drop the redundant columns and fit again.",
                RankWarning,
            )

    def _breaks(self, block: Block, margins: Margins) -> Array:
        x, products = block.x, block.x @ self.probe
        for move in self.averaging.moves(margins) if self.averaging else ():
            products[move.rows] += move.times(self.probe)
        terms = abs(to_sparse(x) if isinstance(x, Split) else x) @ abs(self.probe)
        return abs(products) > CLEAR * (terms + self.size)


def _unsettled(dataset: Dataset, fit: Fit) -> sparse.csr_array:
    """The dependencies in which no term takes part that has a prior to settle them."""
    gram, shown = fit.covariance.gram, len(dataset.names)
    is_open = fit.undetermined | fit.recipe.set_aside(gram.size)
    is_open[shown:] = True
    if fit.constant is not None:
        is_open |= fit.constant != 0
    for term in dataset.formula_terms:
        is_open[term.run] = is_open[term.run].any()  # Or a large factor would be written out.
    if (is_open | gram.identified).all():
        null = gram.null_space
    else:
        columns = np.flatnonzero(is_open)
        null = selector(columns, gram.size).T @ gram.select(columns).null_space
    # An absorbed level has rows. If it seems to have none, iteration took it as a reference.
    is_real = ((null != 0).sum(axis=0) > 1) | (abs(null[shown:]).sum(axis=0) == 0)
    if fit.covariance.unbounded is not None and fit.totals:
        # Separated rows can lose all their weight, and what only they break then passes for one.
        sums = fit.totals()[:, 0]
        is_real &= abs(sums @ null) <= CLEAR * (abs(sums) @ abs(null))
    return sparse.csr_array(null)[:, np.flatnonzero(is_real)]
