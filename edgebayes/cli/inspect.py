from collections.abc import Iterator
from typing import Any

import click

from edgebayes.cli._options import bundle_argument, json_option
from edgebayes.cli._printing import print_json
from edgebayes.text import printable

_PACKED = {
    "packed_dense": ("inputs", "units", "weights"),
    "packed_convolution": ("input maps", "maps", "weights"),
}


@click.command()
@bundle_argument
@json_option
def command(bundle: str, as_json: bool) -> None:
    """Check a bundle and show what it holds."""
    from edgebayes.bundle import read_bundle
    from edgebayes.description import describe

    description = describe(read_bundle(bundle))
    if as_json:
        print_json(description)
        return
    for modality in description["modalities"].values():
        if modality["head"]["type"] == "packed":
            modality["head"]["layers"] = list(map(_what_was_kept, modality["head"]["layers"]))
    click.echo("\n".join(map(printable, _outline(description))))


def _outline(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict) and any(isinstance(it, dict | list) for it in value.values()):
            yield f"{indent}{name}:"
            yield from _outline(value, indent + "  ")
        elif isinstance(value, list) and any(isinstance(it, dict) for it in value):
            yield f"{indent}{name}:"
            yield from (f"{indent}  - {_inline(it)}" for it in value)
        else:
            yield f"{indent}{name}: {_inline(value)}"


def _what_was_kept(layer: dict[str, Any]) -> dict[str, Any]:
    """A packed layer's figures, each beside what it is compared with."""
    if layer["type"] not in _PACKED:
        return layer
    titles = zip(("inputs", "outputs", "weights"), _PACKED[layer["type"]], strict=True)
    rule = "" if layer["fraction_bits"] is None else f" ({layer['fraction_bits']} by variance)"
    return {
        "type": layer["type"],
        **{title: f"{layer[key]:,} of {layer[f'original_{key}']:,}" for key, title in titles},
        "fraction bits": f"{layer['stored_fraction_bits']}{rule}",
        "stored bits": f"{layer['mean_bits']} + {layer['std_bits']}",
        "bytes": f"{layer['bytes']:,}",
    }


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_inline(it)}" for name, it in value.items())
    if isinstance(value, list):
        return ", ".join(map(_inline, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
