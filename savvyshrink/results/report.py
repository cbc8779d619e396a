"""Tables and notes as text, HTML, LaTeX and CSV, in which users' labels stay text."""

import html
import re
import textwrap
from collections.abc import Sequence
from itertools import groupby

import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from savvyshrink.results import latex

MIN_WIDTH, GAP = 78, 2
# Where a spreadsheet would start a formula. Some locales split cells at semicolons or tabs, and
# some take the full-width signs too.
FORMULA_START = re.compile(r"""(?:^|(?<=[;\t]))(?=[\s"]*[-+=@－＋＝＠])""")
# As the tables write one, or the dash that stands for no value.
NEGATIVE_NUMBER = re.compile(r"-(\d+(\.\d+)?(e[-+]\d+)?|inf)?")


class Panel(SimpleTable):
    """Rows of strings.

    `align` has an "l" or "r" for each column; the "l" columns are labels. `groups` has a title
    for each column, and neighbours with the same title stand together under it.
    """

    def __init__(
        self,
        rows: Sequence[Sequence[str]],
        align: str,
        headed: bool = True,
        groups: Sequence[str] = (),
    ) -> None:
        self.cells = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
        self.align, self.headed, self.groups = align, headed, list(groups)
        super().__init__(self.cells)

    @property
    def spans(self) -> list[tuple[str, list[int]]]:
        runs = groupby(range(len(self.groups)), self.groups.__getitem__)
        return [(title, list(columns)) for title, columns in runs]

    @property
    def widths(self) -> list[int]:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        for title, columns in self.spans:
            widths[columns[0]] += max(len(title) - _extent(widths, columns), 0)
        return widths

    @property
    def width(self) -> int:
        return sum(self.widths) + GAP * (len(self.align) - 1)

    def as_text(self, width: int = MIN_WIDTH) -> str:
        widths, width = self.widths, max(width, self.width)
        numeric = [at for at, side in enumerate(self.align) if side == "r"]
        for turn in range(width - self.width):
            widths[numeric[turn % len(numeric)]] += 1
        pad = [str.ljust if side == "l" else str.rjust for side in self.align]
        lines = [
            (" " * GAP).join(pad[at](cell, widths[at]) for at, cell in enumerate(row)).rstrip()
            for row in self.cells
        ]
        if self.headed:
            lines.insert(1, "-" * width)
        titles = [_banner(title, _extent(widths, columns)) for title, columns in self.spans]
        return "\n".join([(" " * GAP).join(titles).rstrip(), *lines] if titles else lines)

    def as_csv(self) -> str:
        cells = pd.DataFrame(self.cells).map(_escape_csv)
        return cells.to_csv(header=False, index=False, lineterminator="\n")

    def as_html(self) -> str:
        def element(text: str, side: str, heading: bool) -> str:
            tag = "th" if heading or side == "l" else "td"
            style = "left" if side == "l" else "right"
            return f'<{tag} style="text-align: {style}">{_escape_html(text)}</{tag}>'

        rows = [
            "".join(
                element(*pair, self.headed and not at) for pair in zip(row, self.align, strict=True)
            )
            for at, row in enumerate(self.cells)
        ]
        titles = [
            f'<th colspan="{len(columns)}" style="text-align: center">{_escape_html(title)}</th>'
            for title, columns in self.spans
        ]
        rows = ["".join(titles), *rows] if titles else rows
        return "\n".join(
            ['<table class="simpletable">', *(f"<tr>{r}</tr>" for r in rows), "</table>"]
        )

    def as_latex_tabular(self) -> str:
        return latex.table(self.cells, self.align, self.headed, self.groups)

    _repr_html_, _repr_latex_ = as_html, as_latex_tabular


def _extent(widths: Sequence[int], columns: Sequence[int]) -> int:
    return sum(widths[at] + GAP for at in columns) - GAP


def _banner(title: str, width: int) -> str:
    if not title or width < len(title) + 4:
        return title.center(width)
    return f" {title} ".center(width, "-")


class Report(Summary):
    """A title, tables and notes. Print it, or call `as_text`, `as_html` or `as_latex`."""

    def __init__(self, title: str, tables: Sequence[Panel], notes: Sequence[str]) -> None:
        super().__init__()
        self.title, self.tables = title, list(tables)
        self.notes = [f"[{number}] {note}" for number, note in enumerate(notes, 1)]

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add lines below the notes."""
        self.notes.extend(etext)

    def as_text(self) -> str:
        """The report as plain text."""
        width = max(MIN_WIDTH, *(table.width for table in self.tables))
        parts = [self.title.center(width).rstrip(), "=" * width]
        for table in self.tables:
            parts += [table.as_text(width), "=" * width]
        notes = [textwrap.fill(note, width, subsequent_indent=" " * 4) for note in self.notes]
        return "\n".join([*parts, *(["", "Notes:", *notes] if notes else [])])

    def as_html(self) -> str:
        """The report as an HTML fragment."""
        notes = "<br>\n".join(map(_escape_html, self.notes))
        tables = [table.as_html() for table in self.tables]
        return "\n".join([f"<h4>{_escape_html(self.title)}</h4>", *tables, f"<p>{notes}</p>"])

    def as_latex(self) -> str:
        """The report as LaTeX that needs no packages, and fits an article's text width."""
        title = rf"\textbf{{{latex.paragraph(self.title)}}}\par\nopagebreak"
        body = "\n\n\\medskip\n".join([title, *(table.as_latex_tabular() for table in self.tables)])
        notes = "\n\n".join(map(latex.paragraph, self.notes))
        top = [r"\begin{center}", body, r"\end{center}"]
        return "\n".join([*top, r"{\footnotesize\raggedright", notes + r"\par}"])

    def as_csv(self) -> str:
        """The tables as comma-separated text. An apostrophe keeps a label from being a formula."""
        return "\n".join(table.as_csv() for table in self.tables)

    def __repr__(self) -> str:
        return self.as_text()


def _escape_html(text: str) -> str:
    # Notebooks would typeset whatever stands between two dollar signs of one element.
    return html.escape(text).replace("$", "<span>$</span>")


def _escape_csv(text: str) -> str:
    return text if NEGATIVE_NUMBER.fullmatch(text) else FORMULA_START.sub("'", text)


def number(value: float, decimals: int = 4) -> str:
    """Fixed decimals, or scientific notation where those would hide the digits or run long."""
    if value == 0 or 10 ** (2 - decimals) / 10 <= abs(value) < 1e6:
        return f"{value:.{decimals}f}"
    return f"{value:.3e}" if abs(value) < 1e-4 or abs(value) >= 1e6 else f"{value:.3g}"


def count(value: float) -> str:
    """A whole number without decimals; anything else with two."""
    return f"{value:.0f}" if float(value).is_integer() else f"{value:.2f}"
