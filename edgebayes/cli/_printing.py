"""How commands print. Results go to standard output and everything else to standard error."""

from __future__ import annotations

import contextlib
import json
from typing import TYPE_CHECKING, Any

import click

from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes import Prediction


def print_json(value: Any) -> None:
    import msgspec

    # msgspec writes numbers 15 times as fast. Only json escapes what a terminal might misread.
    with contextlib.suppress(TypeError, UnicodeError):
        line = msgspec.json.format(msgspec.json.encode(value), indent=0)
        if line.isascii():
            click.echo(line.decode())
            return
    click.echo(json.dumps(value))


def in_words(prediction: Prediction) -> str:
    """One line: the answer, whether it is certain, and the modalities left out."""
    left_out = ", ".join(
        f"{name} {belief.reason}" for name, belief in prediction.modalities.items() if belief.reason
    )
    answer = "no evidence"
    if prediction.label is not None:
        verdict = "certain" if prediction.certain else "not certain"
        answer = (
            f"{prediction.label} {prediction.confidence:.0%}, {verdict} "
            f"(uncertainty {prediction.uncertainty:.2f})"
        )
    return printable(f"{answer}  [{left_out}]" if left_out else answer)
