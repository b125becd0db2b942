"""One table of results in Markdown, CSV and LaTeX, with users' text escaped for each."""

from dataclasses import dataclass, field
from pathlib import Path

from s3t.messages import markdown_text
from s3t.storage.files import write_text
from s3t.tables.cells import Cell as Cell
from s3t.tables.cells import inert, write_csv

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "→": r"$\to$",
    "⊂": r"$\subset$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "³": r"$^3$",
    "Δ": r"$\Delta$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
}


def shown(cell: Cell) -> str:
    """A cell as text on one line. Numbers get two decimals, or four if they are small."""
    if isinstance(cell, float):
        return f"{cell:.2f}" if abs(cell) >= 0.1 or round(cell, 4) == 0 else f"{cell:.4f}"
    return "" if cell is None else " ".join(str(cell).split())


@dataclass
class ResultTable:
    """Rows of cells, with notes to go under them."""

    title: str
    header: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _lines(self) -> list[list[Cell]]:
        return [[*self.header], *self.rows]

    def markdown(self) -> str:
        """The table in Markdown, with its title as a heading."""

        def escape(cell: Cell) -> str:
            return markdown_text(shown(cell))

        lines = [f"| {' | '.join(map(escape, row))} |" for row in self._lines()]
        lines.insert(1, "|---" * len(self.header) + "|")
        return "\n\n".join([f"## {escape(self.title)}", "\n".join(lines), *map(escape, self.notes)]) + "\n"

    def latex(self) -> str:
        """A LaTeX `table` that needs no package, with the notes in its caption."""

        def escape(cell: Cell) -> str:
            return "".join(LATEX.get(char, char) for char in shown(cell))

        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in self._lines())
        caption = escape(" ".join([f"{self.title}.", *self.notes]))
        alignment = "l" + "r" * (len(self.header) - 1)
        lines = [
            r"\begin{table}",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, stem: Path) -> None:
        """Write the table as `.md`, `.csv` and `.tex`. The CSV keeps six decimals, and leaves out the notes."""
        write_text(stem.with_suffix(".md"), self.markdown())
        write_csv(stem.with_suffix(".csv"), (map(inert, row) for row in self._lines()))
        write_text(stem.with_suffix(".tex"), self.latex())
