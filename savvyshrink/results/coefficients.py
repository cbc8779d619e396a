"""An estimate's coefficients with their errors, and the evidence on the true ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
    t_test_multi,
)

from savvyshrink.errors import unknown
from savvyshrink.inference.covariance import Covariance
from savvyshrink.linalg.matrices import Array
from savvyshrink.lookup import find_term, linear_constraints
from savvyshrink.results import foreign, hypotheses
from savvyshrink.results.record import Fit
from savvyshrink.terms import Term


class CoefficientResults(LikelihoodModelResults):
    """The part of the results that statsmodels' results have too.

    `params`, `bse` and `cov_params` describe the shrunk estimate. A hypothesis is about the true
    coefficients, so every test and `conf_int` is the unshrunk fit's. In `posterior`, all of them
    come from the posterior.
    """

    def __init__(self, model: Any, fit: Fit, is_posterior: bool = False) -> None:
        self.model, self.record, self.is_posterior = model, fit, is_posterior
        self.use_t = fit.cov_type.use_t

    @property
    def unshrunk(self) -> Self:
        """The fit without shrinkage, as the same kind of results."""
        return type(self)(self.model, self.record.unshrunk()) if self.record.unshrunk else self

    @property
    def posterior(self) -> Self:
        """The same estimate, with every error, interval and test from the posterior covariance.

        Its intervals cover on average, over coefficients or levels, and not for each one.
        """
        method = self.record.recipe.method
        if self.record.posterior is None and method.has_prior:
            raise AttributeError(
                "These results were saved by a release that had no posterior. Fit the model again."
            )
        if self.record.posterior is None:
            raise AttributeError(
                f"Method {method.name!r} has no prior, so no posterior. "
                "Fit with method 'auto', 'RR' or 'JS'."
            )
        return type(self)(self.model, self.record, is_posterior=True)

    @property
    def params(self) -> Any:
        """The coefficients."""
        return self._label(self.record.params)

    @property
    def bse(self) -> Any:
        """The coefficients' root mean squared errors, ``√diag(V + dd')``."""
        return self._label(np.sqrt(self._covariance.diagonal(self._shown)))

    @property
    def tvalues(self) -> Any:
        """The unshrunk coefficients over their standard errors."""
        return self._label(hypotheses.statistics(self._evidence, self._shown))

    @property
    def pvalues(self) -> Any:
        """The two-sided p-values of `tvalues`, from Student's t if `use_t`, else the normal."""
        return self._label(self._tail(hypotheses.statistics(self._evidence, self._shown)))

    @property
    def cov_type(self) -> str:
        """The kind of covariance V."""
        # statsmodels' tests of nested fits read this first, whatever kind of model is compared.
        foreign.refuse_shrunk_residuals(foreign.reader(), self.record.unshrunk is not None)
        return self.record.cov_type.name

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of t and F tests: with clusters, their number less one."""
        return self._estimate.cov_type.df

    def cov_params(self, r_matrix: Any = None, column: Any = None) -> Any:
        """``V + dd'``, or its part for the combinations `r_matrix` or some columns.

        Parameters
        ----------
        r_matrix : array, optional
            One combination of the coefficients in each row.
        column : name or position, or a list of them, optional
        """
        foreign.refuse_unsupported(foreign.reader())
        if r_matrix is not None:
            return self._covariance.matrix(self._padded(np.atleast_2d(r_matrix)))
        if column is None:
            shown = None if self._shown == self._size else self._picking(range(self._shown))
            matrix = self._covariance.matrix(shown)
            if not self._is_labelled:
                return matrix
            return pd.DataFrame(matrix, self._index, self._index, copy=False)
        wanted = list(column) if np.ndim(column) else [column]
        at = [self._position(each) for each in wanted]
        matrix = self._covariance.matrix(self._picking(at))
        if not np.ndim(column):
            return matrix[0, 0]
        by_name = all(isinstance(each, str) for each in wanted)
        return pd.DataFrame(matrix, wanted, wanted) if by_name else matrix

    def conf_int(self, alpha: float = 0.05) -> Any:
        """The unshrunk fit's lower and upper limits, at level ``1 − alpha``."""
        limits = self._limits(alpha)
        return pd.DataFrame(limits, self._index) if self._is_labelled else limits

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:
        """Test each hypothesis, given as a string such as ``"educ = 0"``, R, or a pair (R, q)."""
        r, q = self._parse(r_matrix)
        return hypotheses.t_test(self._evidence, r, q, self.use_t if use_t is None else use_t)

    def wald_test(
        self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True, cov_p: Any = None
    ) -> ContrastResults:
        """Test hypotheses jointly, with the coefficients' covariance `cov_p` if one is given.

        The statistic is always a scalar, whatever `scalar` says.
        """
        fit, (r, q) = self._evidence, self._parse(r_matrix)
        test = hypotheses.linear_test(fit, r, q, cov_p)
        return hypotheses.as_results(test, fit, self.use_t if use_f is None else use_f)

    def f_test(self, r_matrix: Any, cov_p: Any = None) -> ContrastResults:
        """`wald_test`, against the F distribution."""
        return self.wald_test(r_matrix, use_f=True, cov_p=cov_p)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """Test each term; then together the terms whose names hold each of `combine_terms`.

        Where the data identify only part of a term, as with an empty cell, that part is tested.
        """
        fit, terms = self._evidence, self._terms
        tests = [
            (term.name, hypotheses.term_test(fit, term))
            for term in terms
            if len(term.columns) > skip_single
        ]
        for part in combine_terms or ():
            columns = [at for term in terms if part in term.name for at in term.columns]
            tests.append((part, hypotheses.columns_test(fit, columns)))
        for name, constraint in extra_constraints or ():
            tests.append((name, hypotheses.linear_test(fit, *self._parse(constraint))))
        return hypotheses.wald_table(tests, fit, self.use_t)

    def t_test_pairwise(
        self, term_name: str, method: str | list[str] = "hs", alpha: float = 0.05
    ) -> MultiCompResult:
        """Compare each pair of a factor's levels, with statsmodels' multiple-testing `method`."""
        factors = [term for term in self._terms if term.levels is not None]
        term = find_term(term_name, factors)
        if term is None:
            raise ValueError(unknown("factor", term_name, (term.name for term in factors)))
        contrasts, labels = hypotheses.level_differences(term, len(self._names))
        frame = t_test_multi(self, contrasts, method=method, alpha=alpha, contrast_names=labels)
        return MultiCompResult(
            result_frame=frame,
            contrasts=contrasts,
            term=term,
            contrast_labels=labels,
            term_encoding_matrix=term.coding.toarray(),
        )

    @property
    def normalized_cov_params(self) -> None:
        """None: only an unshrunk estimate has a covariance that is a scale times ``Σ⁻¹``."""
        foreign.refuse_unsupported(foreign.reader())

    @property
    def _results(self) -> Self:
        """The same results in arrays, which statsmodels' functions look for under this name."""
        foreign.refuse_unsupported(foreign.reader())
        model = self.model.with_dataset(replace(self.model.dataset, labelled=False))
        return type(self)(model, self.record, self.is_posterior)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in foreign.ADVICE:
                raise AttributeError(f"These results have no {name}. {foreign.ADVICE[name]}")
            return object.__getattribute__(self, name)

    @property
    def _estimate(self) -> Fit:
        """The printed coefficients, with the covariance of their errors."""
        fit = self.record
        if not (self.is_posterior and fit.posterior):
            return fit
        # Least squares may have no residual degrees of freedom, but the shrunk fit leaves some.
        df = fit.cov_type.df if fit.cov_type.df > 0 else max(fit.nobs - fit.risks().edf, 1.0)
        cov_type = replace(fit.cov_type, df=df)
        return replace(fit, covariance=fit.posterior(), cov_type=cov_type)

    @property
    def _covariance(self) -> Covariance:
        return self._estimate.covariance if self.is_posterior else self.record.errors()

    @property
    def _evidence(self) -> Fit:
        """What tests and intervals rest on."""
        unshrunk = self.record.unshrunk
        if self.is_posterior or unshrunk is None or not self.record.covariance.exists:
            return self._estimate
        return unshrunk()

    def _limits(self, alpha: float) -> Array:
        fit = self._evidence
        margin = self._critical(alpha) * np.sqrt(fit.covariance.diagonal(self._shown))
        return fit.params[: self._shown, None] + np.outer(margin, [-1, 1])

    def _critical(self, alpha: float) -> float:
        return hypotheses.critical_value(alpha, self.use_t, self.df_resid_inference)

    def _tail(self, statistics: Array) -> Array:
        t, df = -np.abs(statistics), self.df_resid_inference
        return 2 * (special.stdtr(df, t) if self.use_t else special.ndtr(t))

    # The record's coefficients end with the absorbed effects, which are not shown.

    @property
    def _names(self) -> list[str]:
        return list(self.model.dataset.names)

    @property
    def _index(self) -> pd.Index:
        """Always a new object, since table packages rename the index in place."""
        return pd.Index(self._names)

    @property
    def _terms(self) -> list[Term]:
        return [term for term in self.model.dataset.terms if not term.absorbed]

    @property
    def _shown(self) -> int:
        return len(self.model.dataset.names)

    @property
    def _size(self) -> int:
        return len(self.record.params)

    @property
    def _is_labelled(self) -> bool:
        return self.model.dataset.labelled

    def _label(self, values: Array) -> Any:
        shown = values[: self._shown].copy()
        return pd.Series(shown, self._index, copy=False) if self._is_labelled else shown

    def _padded(self, contrasts: Array) -> Array:
        count = self._shown
        if contrasts.shape[1] != count:
            raise ValueError(f"Expected {count} values in each row, not {contrasts.shape[1]}.")
        return np.pad(contrasts, [(0, 0), (0, self._size - count)])

    def _parse(self, constraints: Any) -> tuple[Array, Array]:
        r, q = linear_constraints(constraints, self._names)
        return self._padded(r), q

    def _picking(self, columns: Sequence[int] | Array) -> sparse.csr_array:
        return hypotheses.selector(columns, self._size)

    def _position(self, column: Any) -> int:
        names = self.model.dataset.names
        if not isinstance(column, str):
            return range(len(names))[column]
        if column not in names:
            raise ValueError(unknown("column", column, names))
        return names.index(column)
