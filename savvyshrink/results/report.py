"""Tables and notes as text, HTML and LaTeX, in which users' labels stay text."""

import html
import textwrap
from collections.abc import Sequence

import pandas as pd
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

MIN_WIDTH, GAP = 78, 2

_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After a line break, a bare bracket or star would be read as its argument.
        **{character: "{" + character + "}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Panel(SimpleTable):
    """Rows of strings. `align` has an "l" or "r" for each column; the "l" columns are labels."""

    def __init__(self, rows: Sequence[Sequence[str]], align: str, headed: bool = True) -> None:
        self.cells = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
        self.align, self.headed = align, headed
        super().__init__(self.cells)

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.cells, strict=True)]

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
        return "\n".join(self._ruled(lines, "-" * width))

    def as_csv(self) -> str:
        return pd.DataFrame(self.cells).to_csv(header=False, index=False, lineterminator="\n")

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
        return "\n".join(
            ['<table class="simpletable">', *(f"<tr>{r}</tr>" for r in rows), "</table>"]
        )

    def as_latex_tabular(self) -> str:
        lines = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in self.cells]
        body = [r"\hline", *self._ruled(lines, r"\hline"), r"\hline"]
        return "\n".join([rf"\begin{{tabular}}{{{self.align}}}", *body, r"\end{tabular}"])

    _repr_html_, _repr_latex_ = as_html, as_latex_tabular

    def _ruled(self, lines: list[str], rule: str) -> list[str]:
        return [lines[0], rule, *lines[1:]] if self.headed else lines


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
        """The report as LaTeX that needs no packages."""
        title = rf"\textbf{{{self.title.translate(_LATEX)}}}"
        body = "\n\n\\medskip\n".join([title, *(table.as_latex_tabular() for table in self.tables)])
        notes = [rf"\noindent {note.translate(_LATEX)}" for note in self.notes]
        return "\n\n".join([f"\\begin{{center}}\n{body}\n\\end{{center}}", *notes])

    def as_csv(self) -> str:
        """The tables as comma-separated text."""
        return "\n".join(table.as_csv() for table in self.tables)

    def __repr__(self) -> str:
        return self.as_text()


def _escape_html(text: str) -> str:
    # Notebooks would typeset whatever stands between two dollar signs of one element.
    return html.escape(text).replace("$", "<span>$</span>")


def number(value: float, decimals: int = 4) -> str:
    """Fixed decimals, or scientific notation where those would hide the digits or run long."""
    if value == 0 or 10 ** (2 - decimals) / 10 <= abs(value) < 1e6:
        return f"{value:.{decimals}f}"
    return f"{value:.3e}" if abs(value) < 1e-4 or abs(value) >= 1e6 else f"{value:.3g}"


def count(value: float) -> str:
    """A whole number without decimals; anything else with two."""
    return f"{value:.0f}" if float(value).is_integer() else f"{value:.2f}"
