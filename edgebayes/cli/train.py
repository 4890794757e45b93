from typing import Any

import click
from click.core import ParameterSource

from edgebayes.cli._options import output_option, quiet_option

_FOR_MEDIA = ("method", "pack", "video_backbone", "audio_backbone", "fine_tune")
_FOR_SEQUENCES = ("name", "skeleton", "rate", "lags", "states")


def _parse_rates(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> float | dict[str, float] | None:
    pairs = (text.rpartition("=") for text in texts)
    rates = {name: click.FLOAT(number, option, context) for name, _, number in pairs}
    if "" in rates and len(texts) > 1:
        raise click.BadParameter("give one number for all modalities, or NAME=NUMBER for each.")
    return rates.get("", rates or None)


@click.command()
@click.argument("clips")
@output_option
@click.option(
    "--method",
    type=click.Choice(["variational", "lwta", "dropout", "deterministic"]),
    default="variational",
    show_default=True,
    help="The kind of head. lwta gives the smallest.",
)
@click.option(
    "--pack/--no-pack",
    default=None,
    help="Store the head's weights in a few bits each.  [default: for lwta]",
)
@click.option("--video-backbone", help="A timm name, a model file, or 'none'.")
@click.option("--audio-backbone", help="A Whisper name, a model file, or 'none'.")
@click.option(
    "--fine-tune",
    type=click.IntRange(min=0),
    metavar="N",
    help="Also train the last N blocks of each backbone, and keep them where that helps.",
)
@click.option("--name", help="The name of a sequence modality.  [default: sequence]")
@click.option("--skeleton", help="The joints' layout: kinect20, coco17, mediapipe33 or penn13.")
@click.option(
    "--rate",
    multiple=True,
    callback=_parse_rates,
    metavar="[NAME=]NUMBER",
    help="A sequence's frames a second, so that live frames can be resampled to it.",
)
@click.option("--lags", type=int, help="How far back a sequence's state may look.  [default: 2]")
@click.option("--states", type=int, help="Hidden states for each label of sequences.")
@click.option("--window", type=float, help="Seconds that a prediction spans.  [default: up to 3]")
@click.option("--seed", default=0, show_default=True, help="Seed of the folds and the training.")
@quiet_option
def command(clips: str, output: str, **options: Any) -> None:
    """Train a model on labelled clips.

    CLIPS is a folder with a subfolder for each label, or a CSV file with the columns path, label
    and optionally group. The clips are media files, or sequences as .npy, .npz or .csv.

    A model file is ONNX, OpenVINO IR or TFLite, followed by whatever it does not say itself, as in
    net.onnx,pixels=imagenet or net.onnx,rate=16000. 'none' leaves that sensor out.
    """
    from edgebayes.assembly import holds_sequences, train_sequences

    of_sequences = holds_sequences(clips)
    for name in _FOR_MEDIA if of_sequences else _FOR_SEQUENCES:
        del options[name]
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            kind = "sequences" if of_sequences else "media"
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {kind}.")
    options = {name: None if it == "none" else it for name, it in options.items() if it is not None}
    if of_sequences:
        train_sequences(clips, output, **options)
    else:
        from edgebayes_export import train

        train(clips, output, **options)
    if not options.get("quiet"):
        click.echo(f"Wrote {output}.", err=True)
