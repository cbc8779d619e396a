"""Which columns a formula's terms make. patsy chooses the coding, on a sample of two rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeAlias

import pandas as pd
import patsy
from scipy import sparse

from savvyshrink.data.levels import LevelCounts, in_order
from savvyshrink.data.limits import check_shape, check_terms
from savvyshrink.data.mistakes import refuse_disguised_numbers, warn_of_twins
from savvyshrink.formula.binder import Factor
from savvyshrink.formula.cells import by_level, find_coding, find_indicators
from savvyshrink.formula.coding import Coding, Subterm, code_levels, is_treatment
from savvyshrink.formula.expressions import blaming
from savvyshrink.formula.implied import implied_terms
from savvyshrink.formula.survey import Survey
from savvyshrink.formula.syntax import Factors
from savvyshrink.linalg.matrices import Array
from savvyshrink.terms import Margin, Term

# The factors of one subterm, each with whether it gets a column for every level.
Plan: TypeAlias = tuple[tuple[str, bool], ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of a design.

    Attributes
    ----------
    subterms : tuple of Subterm
        In column order.
    levels : dict of Index
        The labels of each categorical factor. An ordered Categorical's are in its order.
    ordered : frozenset of str
        The factors that are ordered Categoricals.
    absorbed : tuple of str
        The absorbed factors. Each is one subterm, and they come last.
    declared : dict of Index
        All the categories of each Categorical that has some with no rows, and so with no level.
    implied : tuple of Subterm
        The lower-order terms that absorbed effects span. They shape the coding of the others, but
        their columns, which are numbered on from the last, are never made.
    fixed : dict
        For each absorbed factor, its `Margin.fixes`.
    """

    subterms: tuple[Subterm, ...]
    levels: dict[str, pd.Index]
    ordered: frozenset[str] = frozenset()
    absorbed: tuple[str, ...] = ()
    declared: dict[str, pd.Index] = field(default_factory=dict)
    implied: tuple[Subterm, ...] = ()
    fixed: dict[str, dict[str, Array]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.subterms[-1].columns.stop

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The column names, as patsy spells them. Absorbed columns have none."""
        return tuple(itertools.chain.from_iterable(map(self._names, self.shown.subterms)))

    @property
    def shown(self) -> "Layout":
        """Without the absorbed factors."""
        return Layout(self.subterms[: len(self.subterms) - len(self.absorbed)], self.levels)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of each factor's levels, or else of its columns."""
        codings = (each for subterm in self.subterms for each in subterm.codings)
        return {c.factor: c.width if c.contrast is None else len(c.contrast) for c in codings}

    def by_term(self) -> Iterator[tuple[Factors, list[Subterm]]]:
        return ((k, list(v)) for k, v in itertools.groupby(self.subterms, lambda s: s.term))

    def terms(
        self, margins: dict[str, Margin], variables: dict[str, list[str]]
    ) -> tuple[Term, ...]:
        """What each run of columns stands for, given each factor's margin and variables."""
        margins = dict(margins)
        used = {name for each in self.subterms if each.columns for name in each.term}
        for name, fixes in self.fixed.items():
            margins[name] = replace(margins[name], fixes={k: fixes[k] for k in fixes if k in used})

        def describe(factors: Factors, columns: range, **parts: Any) -> Term:
            read = tuple(sorted(name for factor in factors for name in variables[factor]))
            crossed = tuple(margins[name] for name in factors)
            indicators = partial(self._indicators, crossed)
            return Term(
                _term_name(factors), columns, read, crossed, find_indicators=indicators, **parts
            )

        implied = {frozenset(each.term): describe(each.term, range(0)) for each in self.implied}
        return tuple(
            describe(
                factors,
                columns,
                absorbed=any(name in self.absorbed for name in factors),
                find_coding=partial(find_coding, [margins[name] for name in factors], own),
                implied=tuple(term for key, term in implied.items() if key.issubset(factors)),
            )
            for factors, own in self.by_term()
            if (columns := range(own[0].start, own[-1].columns.stop))
        )

    def _indicators(self, margins: Sequence[Margin]) -> sparse.csc_array:
        found = find_indicators(margins, self.subterms + self.implied)
        return self._with_implied @ found if self.implied else found

    @cached_property
    def _with_implied(self) -> sparse.csc_array:
        """The columns and then the implied ones, each as a combination of the columns."""
        blocks = [sparse.eye_array(self.width)]
        for subterm in self.implied:
            able = (name for name, fixes in self.fixed.items() if fixes.keys() >= {*subterm.term})
            name = min(able, key=self.sizes.__getitem__)
            absorbed = Margin(name, "factor", self.sizes[name], self.levels[name])
            dummies = find_indicators([absorbed], self.subterms)
            blocks.append(dummies @ by_level(subterm, self.fixed[name]))
        return sparse.hstack(blocks, format="csc")

    def _names(self, subterm: Subterm) -> list[str]:
        pieces = [each.names(self.levels.get(each.factor)) for each in subterm.codings]
        if len(pieces) == 1:
            return pieces[0]
        return [_term_name(names[::-1]) for names in itertools.product(*pieces[::-1])]


def lay_out(
    terms: tuple[Factors, ...], absorbed: Factors, factors: dict[str, Factor], survey: Survey
) -> Layout:
    """Code the terms, given what the survey found of each factor."""
    found, n_rows, listed = survey.factors, survey.n_rows, {}
    for name, factor in factors.items():
        if isinstance(found[name], LevelCounts):
            if not factor.is_categorical:
                refuse_disguised_numbers(found[name], name, as_text=factor.values.code is None)
            listed[name] = found[name].levels() if factor.levels is None else factor.levels
    # ``levels=`` says how to code an ordered Categorical, but not which levels are neighbours.
    levels = {name: in_order(each, found[name].order) for name, each in listed.items()}
    _refuse_huge_interactions(terms, levels, n_rows)
    implied, fixed = implied_terms(terms, survey.fixed, levels)
    # patsy codes the terms as if the intercept and the implied terms were written beside them.
    unwritten = ((), *implied) if absorbed else ()
    every = _plans(tuple(dict.fromkeys(terms + unwritten)), frozenset(levels))
    plans = {term: plan for term, plan in every.items() if term not in unwritten}
    # The largest absorbed factor has a column for every level, and stands in for the intercept.
    largest = max(absorbed, key=lambda name: len(levels[name]), default=None)

    def size(factor: str, is_full: bool) -> int:
        return len(levels[factor]) - (not is_full) if factor in levels else found[factor]

    @cache
    def code(factor: str, is_full: bool) -> Coding:
        if factor not in levels:
            return Coding(factor, found[factor])
        with blaming(factor):
            coding = code_levels(factor, listed[factor], factors[factor].contrast, is_full)
        return coding.reordered(listed[factor], levels[factor])

    sizes = {
        _term_name(term): sum(math.prod(itertools.starmap(size, plan)) for plan in plans[term])
        for term in plans
    }
    if not (absorbed or any(sizes.values())):
        check_shape(n_rows, 0)
    check_terms(n_rows, sizes, [name for name in levels if is_treatment(factors[name].contrast)])
    plans |= {(name,): (((name, name == largest),),) for name in absorbed}

    def place(plans: dict[Factors, tuple[Plan, ...]], start: int) -> Iterator[Subterm]:
        for term in plans:
            for plan in plans[term]:
                yield (subterm := Subterm(term, tuple(itertools.starmap(code, plan)), start))
                start = subterm.columns.stop

    subterms = tuple(place(plans, 0))
    beyond = tuple(place({term: every[term] for term in implied}, subterms[-1].columns.stop))
    for name in levels:
        if factors[name].levels is None:
            warn_of_twins(levels[name], name)
    ordered = frozenset(name for name in levels if found[name].order is not None)
    declared = {
        name: categories
        for name in levels
        if name not in absorbed and (categories := found[name].beyond(levels[name])) is not None
    }
    return Layout(subterms, levels, ordered, absorbed, declared, beyond, fixed)


def _refuse_huge_interactions(
    terms: tuple[Factors, ...], levels: dict[str, Any], n_rows: int
) -> None:
    """Before patsy goes through every subset of their factors. Each cell needs some column."""
    for term in terms:
        sizes = [len(levels[name]) for name in term if name in levels]
        if len(sizes) > 2:
            check_terms(n_rows, {_term_name(term): max(math.prod(sizes) - max(sizes), 1)}, [])


@lru_cache(maxsize=64)
def _plans(
    terms: tuple[Factors, ...], categorical: frozenset[str]
) -> dict[Factors, tuple[Plan, ...]]:
    """Ask patsy for the order of the terms, and for the subterms that avoid redundancy."""
    sample = {
        factor: ["a", "b"] if factor in categorical else [0.0, 1.0]
        for term in terms
        for factor in term
    }
    stand_ins = [patsy.Term([patsy.LookupFactor(factor) for factor in term]) for term in terms]
    (info,) = patsy.design_matrix_builders([stand_ins], lambda: [sample], patsy.EvalEnvironment([]))

    def plan(subterm: patsy.SubtermInfo) -> Plan:
        full = [f for f, coded in subterm.contrast_matrices.items() if coded.matrix.shape[1] == 2]
        return tuple((factor.name(), factor in full) for factor in subterm.factors)

    return {
        tuple(factor.name() for factor in term.factors): tuple(map(plan, subterms))
        for term, subterms in info.term_codings.items()
    }


def _term_name(factors: Factors) -> str:
    return ":".join(factors) or "Intercept"
