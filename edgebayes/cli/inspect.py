from collections.abc import Iterator
from typing import Any

import click

from edgebayes.cli._options import bundle_argument, json_option
from edgebayes.cli._printing import print_json
from edgebayes.text import printable

_PACKED = {"packed_dense": ("inputs", "units"), "packed_convolution": ("input maps", "maps")}


@click.command()
@bundle_argument
@json_option
def command(bundle: str, as_json: bool) -> None:
    """Check a bundle and show what it holds."""
    from edgebayes.bundle import read_bundle
    from edgebayes.runtime.description import describe

    description = describe(read_bundle(bundle))
    if as_json:
        print_json(description)
    else:
        click.echo("\n".join(map(printable, _outline(description))))


def _outline(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and any(isinstance(it, dict | list) for it in value.values()):
            yield f"{indent}{name}:"
            yield from _outline(value, indent + "  ")
        elif isinstance(value, list) and any(isinstance(it, dict) for it in value):
            yield f"{indent}{name}:"
            yield from (f"{indent}  - {_item(it)}" for it in value)
        else:
            yield f"{indent}{name}: {_inline(value)}"


def _item(value: Any) -> str:
    if not (isinstance(value, dict) and value.get("type") in _PACKED):
        return _inline(value)
    inputs, outputs = _PACKED[value["type"]]
    kept = (
        f"{value[key]:,} of {value[f'original_{key}']:,} {title}"
        for key, title in (("inputs", inputs), ("outputs", outputs), ("weights", "weights"))
    )
    rule = "" if value["fraction_bits"] is None else f" ({value['fraction_bits']} by variance)"
    return (
        f"type {value['type']}, {', '.join(kept)}, "
        f"{value['stored_fraction_bits']} fraction bits{rule}, "
        f"stored in {value['mean_bits']} + {value['std_bits']} bits, {value['bytes']:,} bytes"
    )


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_inline(it)}" for name, it in value.items())
    if isinstance(value, list):
        return ", ".join(map(_inline, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
