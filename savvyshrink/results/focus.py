"""What a table of effects runs over, from the name that the user gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from savvyshrink.errors import unknown
from savvyshrink.lookup import find_term
from savvyshrink.results.predictor import Predictor, factors_of, numbers_of
from savvyshrink.terms import Margin, Term


@dataclass(frozen=True)
class Focus:
    """The levels of some factors, with either a slope for each or a curve over some variables."""

    factors: Sequence[Margin] = ()
    slope: Margin | None = None
    variables: Sequence[Any] = ()
    term: Term | None = None


def find_focus(predictor: Predictor, name: str) -> Focus:
    """Look up a term, a variable, or the variables of an interaction joined by colons."""
    dataset, margins = predictor.dataset, predictor.margins.values()
    if dataset.formula is None:
        raise ValueError(
            "effects needs a formula to know which columns belong together. Make the model with "
            "from_formula, or read each column's coefficient from params."
        )
    numbers = [margin for margin in margins if margin.levels is None]
    if name in dataset.spans and any(name in margin.reads for margin in numbers):
        for absorbed in (margin for margin in margins if name not in margin.reads):
            if any(predictor.margins[each].reads == (name,) for each in absorbed.fixes):
                raise ValueError(
                    f"{name!r} is constant within the absorbed {absorbed.name!r}, so has no effect "
                    f"of its own. Name one of its interactions, or {absorbed.name!r}."
                )
        return Focus(variables=[name])
    terms = [term for term in dataset.terms if term.margins]
    term = find_term(name, terms) or next((t for t in terms if _is_spelled(t, name)), None)
    if term is None:
        factors = [m for m in margins if m.levels is not None and name in (m.name, label_of(m))]
        if factors:
            return Focus(factors[:1])
        choices = [*(label_of(m) for m in margins), *(term.name for term in terms)]
        raise ValueError(unknown("term", name, choices))
    own = numbers_of(term)
    variables = _as_named(own, name)
    readers = [m for m in numbers if not set(variables).isdisjoint(m.reads)]
    if factors_of(term) and len(readers) == 1 and readers[0].size == 1:
        return Focus(factors_of(term), slope=own[0], term=term)
    return Focus(factors_of(term), variables=variables, term=term)


def label_of(margin: Margin) -> str:
    """The variable's own name, where it has only one."""
    return str(margin.reads[0]) if len(margin.reads) == 1 else margin.name


def _parts(name: str) -> list[str]:
    return [part.strip() for part in str(name).split(":")]


def _as_named(numbers: Sequence[Margin], name: str) -> list[Any]:
    """The variables that these margins read, in the order in which `name` has them."""
    read = [(margin.name, variable) for margin in numbers for variable in margin.reads]
    named = [v for part in _parts(name) for margin, v in read if part in (margin, str(v))]
    return list(dict.fromkeys([*named, *(variable for _, variable in read)]))


def _is_spelled(term: Term, name: str) -> bool:
    parts = set(_parts(name))
    if len(parts) > 1 and parts == {each for margin in term.margins for each in margin.reads}:
        return True
    return len(parts) == len(term.margins) and all(
        parts & {margin.name, label_of(margin)} for margin in term.margins
    )
