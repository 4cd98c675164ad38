"""A table with its caption, as text, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tabulate import tabulate

from sgp.files import write_text

TERMINAL_WIDTH = 100
PAGE_WIDTH = 55  # characters; a wider LaTeX table is shrunk to the line if it needs to be
GAP = "  "
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, [ and * would belong to the \\ before it
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]  # "GROUP\nNAME" puts a heading over neighbouring columns of the same group
    rows: list[list[str]]
    words: int = 1  # the number of leading columns that hold words, not numbers
    title: str = ""  # in the report, above a table that follows another
    bold: Collection[tuple[int, int]] = ()  # cells, by row and column

    def text(self, *, fit: bool = False) -> str:
        """With `fit`, the columns that a terminal has no room for continue below, beside the first column again."""
        blocks = [[0]]
        for _, group in self._groups(range(1, len(self.header))):
            for columns in [group] if self._width([0, *group]) <= TERMINAL_WIDTH else [[each] for each in group]:
                if fit and len(blocks[-1]) > 1 and self._width(blocks[-1] + columns) > TERMINAL_WIDTH:
                    blocks.append([0])
                blocks[-1] += columns
        caption = textwrap.fill(self.caption, TERMINAL_WIDTH, break_on_hyphens=False)
        return "\n\n".join([caption, *("\n".join(self._lines(block)) for block in blocks)]) + "\n"

    def markdown(self) -> str:
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.rows))
        for row, column in self.bold:
            rows[row][column] = f"**{rows[row][column]}**"
        alignment = ["left" if column < self.words else "right" for column in range(len(header))]
        body = tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment)
        return f"{_markdown(self.caption)}\n\n{body}\n"

    def latex(self, label: str) -> str:
        columns = range(len(self.header))
        rows = [[_latex(cell) for cell in row] for row in ([self._name(column) for column in columns], *self.rows)]
        for cells in rows[1:]:
            cells[self.words :] = [
                re.sub(r"-(?=\d)", "$-$", cell).replace("{*}", "$^*$") for cell in cells[self.words :]
            ]
        for row, column in self.bold:
            rows[row + 1][column] = rf"\textbf{{{rows[row + 1][column]}}}"
        header, *body = (" & ".join(row) + r" \\" for row in rows)
        if any(name for name, _ in self._groups(columns)):
            groups = self._groups(columns)
            spans = " & ".join(rf"\multicolumn{{{len(group)}}}{{c}}{{{_latex(name)}}}" for name, group in groups)
            rules = "".join(rf"\cmidrule(lr){{{group[0] + 1}-{group[-1] + 1}}}" for name, group in groups if name)
            header = f"{spans} \\\\\n{rules}\n{header}"
        alignment = "".join("l" if column < self.words else "r" for column in columns)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        tabular = "\n".join([*lines, r"\end{tabular}"])
        if self._width(columns) > PAGE_WIDTH:
            tabular = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%" + f"\n{tabular}}}"
        caption = f"\\caption{{{_latex(self.caption)}}}\n\\label{{{label}}}"
        return f"\\begin{{table}}\n\\centering\\small\n{caption}\n{tabular}\n\\end{{table}}\n"

    def _name(self, column: int) -> str:
        return self.header[column].rpartition("\n")[2]

    def _groups(self, columns: Sequence[int]) -> list[tuple[str, list[int]]]:
        groups = groupby(columns, lambda column: self.header[column].rpartition("\n")[0])
        return [(name, list(group)) for name, group in groups]

    def _width(self, columns: Sequence[int]) -> int:
        return max(map(len, self._lines(columns)))

    def _lines(self, columns: Sequence[int]) -> list[str]:
        widths = {c: max(len(cell) for cell in (self._name(c), *(row[c] for row in self.rows))) for c in columns}
        headings = []
        for name, group in self._groups(columns):
            span = len(GAP.join(" " * widths[column] for column in group))
            widths[group[0]] += max(len(name) - span, 0)
            headings.append(name.center(span))
        names, rule = {c: self._name(c) for c in columns}, {c: "-" * widths[c] for c in columns}
        lines = [
            GAP.join((str.ljust if c < self.words else str.rjust)(row[c], widths[c]) for c in columns).rstrip()
            for row in (names, rule, *(dict(enumerate(row)) for row in self.rows))
        ]
        return [top, *lines] if (top := GAP.join(headings).rstrip()) else lines


def write_tables(tables: Sequence[Table], stem: Path) -> None:
    """Write STEM.md and STEM.tex."""
    write_text(stem.with_suffix(".md"), "\n".join(table.markdown() for table in tables))
    preamble = "% Needs \\usepackage{booktabs,graphicx}\n"
    names = ["-".join(re.findall("[a-z0-9]+", (table.title or table.caption).lower())[:5]) for table in tables]
    labels = [f"tab:{name}" + f"-{at + 1}" * (names.count(name) > 1) for at, name in enumerate(names)]
    write_text(stem.with_suffix(".tex"), preamble + "\n".join(map(Table.latex, tables, labels)))


def _markdown(text: str) -> str:
    """Escape what could be markup. An underscore inside a word and an interval's brackets cannot."""
    return re.sub(r"[\\`*|<>&~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(LATEX))
