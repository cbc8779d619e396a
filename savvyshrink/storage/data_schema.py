"""The stored form of a dataset: its design, and its rows if they are kept."""

from collections import Counter
from dataclasses import replace
from typing import Any

from savvyshrink.data.array_matrix import ArrayMatrix
from savvyshrink.data.arrays import ArrayDesign
from savvyshrink.data.dataset import Dataset, Sample
from savvyshrink.data.frame import ModelFrame
from savvyshrink.data.partitions import InMemory
from savvyshrink.data.source import Source
from savvyshrink.formula.coding import Coding, Subterm
from savvyshrink.formula.design import FormulaDesign
from savvyshrink.formula.expressions import Expression, Scope
from savvyshrink.formula.layout import Layout
from savvyshrink.formula.matrix import FormulaMatrix
from savvyshrink.formula.splines import Spline, TensorProduct
from savvyshrink.formula.transforms import Center, Memorized, Standardize, Summary
from savvyshrink.rows.table import Table
from savvyshrink.storage.archive import Tree
from savvyshrink.storage.codecs import VALUE, Codec, from_user, listed, named, one_of, record
from savvyshrink.storage.references import UnstorableError

UNSTORABLE_VALUE = (
    "Cannot store {name}, which the formula uses: {reason}. Define a function at the top level of "
    "an importable module, or compute that term as a column of the data before fitting."
)
UNSTORABLE_LEVELS = "Cannot store the levels of {name}: {reason}. Convert them to text."

LEVELS = from_user(named(VALUE), UNSTORABLE_LEVELS)
EXPRESSION = record(
    Expression,
    term="factor",
    code="code",
    variables=("reads", listed(VALUE)),
    stage="stage",
    is_elementwise="is_elementwise",
)
TRANSFORM = one_of(
    {
        "center": (Center, record(Center, mean=("mean", VALUE))),
        "standardize": (
            Standardize,
            record(Standardize, count="count", mean=("mean", VALUE), squares=("squares", VALUE)),
        ),
        "summary": (Summary, record(Summary, value=("value", VALUE))),
        "spline": (
            Spline,
            record(Spline, kind="basis", knots="knots", degree="degree", coefficients="columns"),
        ),
        "tensor": (TensorProduct, record(TensorProduct, coefficients="columns")),
        "other": (
            Memorized,
            record(Memorized, transform=("class", VALUE), attributes=("attributes", VALUE)),
        ),
    }
)
SCOPE = record(
    Scope,
    constants=("constants", from_user(VALUE, UNSTORABLE_VALUE)),
    learned=("learned", from_user(named(TRANSFORM), UNSTORABLE_VALUE)),
)
CODING = record(
    Coding,
    factor="factor",
    width="width",
    contrast="contrast",
    is_full="is_full",
    suffixes=("suffixes", listed()),
)
SUBTERM = record(
    Subterm, term=("term", listed()), codings=("codings", listed(CODING)), start="start"
)
LAYOUT = record(
    Layout,
    subterms=("subterms", listed(SUBTERM)),
    levels=("levels", LEVELS),
    ordered=("ordered", Codec(sorted, frozenset)),
    absorbed=("absorbed", listed()),
    declared=("declared", LEVELS),
    implied=("implied", listed(SUBTERM)),
    fixed=("fixed", named(named())),
)
FORMULA_DESIGN = record(
    FormulaDesign,
    formula="formula",
    factors=("factors", named(EXPRESSION)),
    inputs=("inputs", listed(EXPRESSION)),
    scope=("scope", SCOPE),
    layout=("layout", LAYOUT),
    categories=("categories", from_user(VALUE, UNSTORABLE_LEVELS)),
    row_dependent=("row_dependent", listed()),
    spans=("spans", VALUE),
    singletons=("singletons", LEVELS),
    separated=("separated", LEVELS),
    keeps_blanks="keeps_blanks",
)
ARRAY_DESIGN = record(ArrayDesign, names=("names", listed()), is_made_up="names_are_made_up")
DESIGN = one_of({"formula": (FormulaDesign, FORMULA_DESIGN), "arrays": (ArrayDesign, ARRAY_DESIGN)})

WITHOUT_ROWS = record(
    lambda **fields: Dataset(samples=None, **fields),
    design=("design", DESIGN),
    labelled="labelled",
    response="response",
    success="success",
    dropped=("dropped", named(make=Counter)),
    offset_columns=("offset_columns", named(VALUE)),
)
SOURCE = record(
    lambda **fields: Source({}, **fields),
    size="size",
    index=("index", VALUE),
    positions="positions",
)
TABLE = record(
    Table,
    x=("x", Codec(lambda x: _values_of(x), lambda values: values)),
    y="y",
    weights="weights",
    counts="counts",
    offset="offset",
    trials="trials",
    groups="groups",
)


def _values_of(x: Any) -> Tree:
    """A formula's rows are the codes and numbers of its factors, not its columns."""
    return dict(x.values) if isinstance(x, FormulaMatrix) else x.block(slice(None))


def _write(dataset: Dataset) -> Tree:
    tree = WITHOUT_ROWS.write(dataset)
    # For readers in other languages. A formula's follow from its layout.
    tree["design"]["names"] = dataset.names
    return tree | {"rows": dataset.sample and _write_rows(dataset.sample)}


def _write_rows(sample: Sample) -> Tree:
    sample.frame.guard.check()
    try:
        return SOURCE.write(sample.frame.source) | TABLE.write(sample.table)
    except UnstorableError as error:
        raise ValueError(
            f"Cannot store the index of the data: {error}. Reset the index before fitting, or "
            "save with remove_data=True."
        ) from error


def _read(tree: Tree) -> Dataset:
    dataset = WITHOUT_ROWS.read(tree)
    if tree["rows"] is None:
        return dataset
    design, table = dataset.design, TABLE.read(tree["rows"])
    if isinstance(design, FormulaDesign):
        table = replace(table, x=FormulaMatrix(design.layout, table.x, len(table.y)))
    else:
        table = replace(table, x=ArrayMatrix(table.x))
    frame = ModelFrame(SOURCE.read(tree["rows"]), dropped=dataset.dropped)
    return replace(dataset, samples=InMemory(Sample(frame, table)))


DATASET = Codec(_write, _read)
