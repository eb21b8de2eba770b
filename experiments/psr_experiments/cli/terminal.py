"""Printing and progress bars. Text is never read as markup, since it may be the user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def console(stderr: bool = False, quiet: bool = False) -> Console:
    return Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)


def printable(text: str) -> str:
    """Text in which control characters are spelled out, so that a terminal only shows them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(*lines: str, stderr: bool = False) -> None:
    """Print each line whole, whatever it holds and whatever the terminal can encode."""
    screen = console(stderr)
    for line in lines:
        encoded = printable(line).encode(screen.encoding, "backslashreplace")
        screen.print(encoded.decode(screen.encoding), soft_wrap=True)


@contextmanager
def progress_bar(
    label: str, total: float | None = None, quiet: bool = False
) -> Iterator[Callable[..., None]]:
    """A bar on standard error, and `advance_to(done, total=None, label=None)` to move it."""
    if quiet:
        yield lambda *_: None
        return
    label_column = TextColumn("{task.description:<24}", markup=False)
    columns = label_column, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True), redirect_stdout=False) as bars:
        task = bars.add_task(label, total=total)

        def advance_to(done: float, total: float | None = None, label: str | None = None) -> None:
            bars.update(task, completed=done, total=total, description=label)

        yield advance_to
        bars.update(task, completed=1, total=1)
