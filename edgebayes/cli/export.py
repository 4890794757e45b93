import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgebayes.text import printable

if TYPE_CHECKING:
    from edgebayes.bundle import Bundle

_FORMAT_BY_SUFFIX = {".onnx": "onnx", ".xml": "openvino"}
_SETTINGS = r",\s*\w+\s*="
_PLAIN_MODEL = re.compile(
    rf"^(timm/|hf-hub:)(?!.*\.(ebm|toml)$)|\.(onnx|xml|tflite)$|{_SETTINGS}", re.I
)


def _parse_shape(context: Any, parameter: Any, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.lower().replace("x", ",").split(",")))
    except ValueError:
        raise click.BadParameter(f"expected lengths such as 3,32,32, got {text!r}") from None


@click.command()
@click.argument("source")
@click.option("-o", "--output", required=True, help="The file to write.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["bundle", "onnx", "openvino"]),
    help="[default: onnx for .onnx, openvino for .xml, otherwise bundle]",
)
@click.option("--samples", default=40, show_default=True, help="Passes in a standard graph.")
@click.option("--checkpoint", help="The factory's weights: a state dict or .safetensors.")
@click.option("--shape", callback=_parse_shape, help="Of one input to the factory, as 3,32,32.")
@click.option("--example", help="One real input as a .npy file, instead of --shape.")
@click.option("--labels", help="The names of the classes, separated by commas.")
@click.option(
    "--pack/--no-pack",
    default=None,
    help="Store weights at the precision that their variances allow.  [default: for SB-LWTA]",
)
@click.option(
    "--inputs", help="Real inputs as a .npy file, on which to measure what packing costs."
)
@click.option("--window", type=float, help="Seconds that a model file's predictions span.")
@click.option("--laplace", metavar="CLIPS", help="Give a deterministic model uncertainty.")
@click.option("--only-seen-labels", is_flag=True, help="Drop the labels that --laplace lacks.")
@click.option("--int8", metavar="CLIPS", help="Quantize each backbone that gains by it.")
def command(
    source: str,
    output: str,
    file_format: str | None,
    samples: int,
    laplace: str | None,
    only_seen_labels: bool,
    int8: str | None,
    **factory: Any,
) -> None:
    """Export a trained model, checked against its own passes.

    SOURCE is package.module:factory, a .toml description of one or more modalities, or a bundle.
    It may also be a plain classifier: timm/NAME, or an ONNX, OpenVINO IR or TFLite file followed
    by whatever it does not say itself, as in net.onnx,pixels=imagenet. CLIPS is as for train.
    """
    from edgebayes.bundle import write_bundle
    from edgebayes.files import check_writable
    from edgebayes.progress import Reporter

    check_writable(output)
    file_format = file_format or _FORMAT_BY_SUFFIX.get(Path(output).suffix.lower(), "bundle")
    written = [Path(output), *([Path(output).with_suffix(".bin")] * (file_format == "openvino"))]
    model = re.split(_SETTINGS, source)[0]
    for given in filter(
        None, (source, model, factory["checkpoint"], factory["example"], factory["inputs"])
    ):
        if Path(given).resolve() in map(Path.resolve, written):
            raise click.UsageError(f"Writing {output} would overwrite the input {given}.")
    if int8 and file_format == "onnx":
        raise click.UsageError("INT8 cannot be written as ONNX. Choose bundle or openvino.")
    if only_seen_labels and not laplace:
        raise click.UsageError("--only-seen-labels goes with --laplace.")
    with warnings.catch_warnings(record=True) as caught:
        if laplace:
            warnings.filterwarnings("ignore", message=".* draws no noise")
        bundle = _bundle_from(source, **factory)
    for warning in caught:
        if warning.category is UserWarning:
            click.echo(f"Warning: {printable(str(warning.message))}", err=True)
    if laplace:
        from edgebayes_export.laplace import add_laplace

        bundle = add_laplace(bundle, laplace, Reporter(), only_seen_labels)
    if int8:
        from edgebayes_export.int8 import quantize_bundle

        bundle = quantize_bundle(bundle, int8, Reporter())
    if file_format == "bundle":
        write_bundle(bundle, output)
    else:
        from edgebayes_export.formats import write_onnx, write_openvino

        (write_onnx if file_format == "onnx" else write_openvino)(bundle, output, samples)
    click.echo(f"Wrote {printable(output)}", err=True)


def _bundle_from(
    source: str,
    checkpoint: str | None,
    shape: tuple[int, ...] | None,
    example: str | None,
    labels: str | None,
    window: float | None,
    pack: bool | None,
    inputs: str | None,
) -> "Bundle":
    from edgebayes.bundle import read_bundle

    names = tuple(label.strip() for label in labels.split(",")) if labels else None
    is_plain = _PLAIN_MODEL.search(source)
    is_factory = not is_plain and ":" in Path(source).name and not Path(source).exists()
    if not is_factory and (pack is not None or inputs):
        raise click.UsageError(
            "--pack and --inputs go with a SOURCE of the form package.module:factory, "
            f"got {source}. A description has the keys pack and inputs."
        )
    if is_plain:
        from edgebayes_export.backbones.settings import Pretrained
        from edgebayes_export.laplace import classifier_bundle

        if example:
            raise click.UsageError(f"--example goes with a factory, got {source}.")
        model = Pretrained.of(source).with_defaults(checkpoint=checkpoint, shape=shape)
        bundle = classifier_bundle(model, names, window)
        warnings.warn(f"{model} draws no noise. --laplace gives it uncertainty.", stacklevel=1)
        return bundle
    if window is not None:
        raise click.UsageError(f"--window goes with a plain classifier, got {source}.")
    if not is_factory and any((checkpoint, shape, example, labels)):
        raise click.UsageError(
            "--checkpoint, --shape, --example and --labels go with a SOURCE of the form "
            f"package.module:factory, got {source}."
        )
    if is_factory and not (shape or example):
        raise click.UsageError("Give the input's --shape, or an --example.")
    if not is_factory and Path(source).suffix.lower() != ".toml":
        return read_bundle(source)

    from edgebayes_export.compression import summarise_report
    from edgebayes_export.exporting import description as described

    if is_factory:
        array = described.ArrayDescription(shape or (), example=example)
        modality = described.ModalityDescription(
            source, array, checkpoint, pack=pack, inputs=inputs
        )
        bundle = described.build_described(
            described.Description({"input": modality}, names), Path()
        )
    else:
        bundle = described.build_described(described.read_description(source), Path(source).parent)
    for name, report in bundle.provenance.get("compression", {}).items():
        click.echo(f"{name}: {summarise_report(report)}", err=True)
    return bundle
