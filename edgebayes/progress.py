"""How long jobs tell the user what they are doing. It all goes to standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from edgebayes.text import printable

Item = TypeVar("Item")


class Reporter:
    """Progress bars and notes. A `quiet` one shows only warnings."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def track(self, items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns, console=self._console, disable=self._quiet, redirect_stdout=False
        ) as progress:
            yield from progress.track(items, total, description=description)

    def note(self, message: str) -> None:
        if not self._quiet:
            self._console.print(printable(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {printable(message)}", style="yellow", soft_wrap=True)
