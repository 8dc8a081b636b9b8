"""Tables and sentences for the terminal. Every string is shown as it is: none is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_LEAST_TEXT = 12  # columns that folding leaves to a text


def say(text: str = "", *, bold: bool = False, wrap: bool = True) -> None:
    """Print a sentence. Pass `wrap=False` for a path or a command, which must survive being copied."""
    Console().print(_text(text), style="bold" if bold else None, soft_wrap=not wrap)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, align: str) -> None:
    """Print a table that fits the terminal, or 80 columns in a pipe. Long text folds, so nothing is cut off.

    `align` has one letter per column: "l" for text, which may fold, and "r" for numbers, which stay whole.
    """
    heads, body = [_text(header) for header in headers], [[_text(str(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0))
    needed = -2
    for side, head, *cells in zip(align, heads, *body, strict=True):
        longest = max(cell_len(line) for text in (head, *cells) for line in text.plain.split("\n"))
        needed += 2 + (longest if side == "r" else min(longest, _LEAST_TEXT))
        table.add_column(head, justify="right" if side == "r" else "left", no_wrap=side == "r", overflow="fold")
    for cells in body:
        table.add_row(*cells)
    Console(width=max(Console().width, needed)).print(table)  # a line that wraps is better than a number cut short


def _text(text: str) -> Text:
    """Spell out control characters, which a terminal would obey."""
    return Text("".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text))
