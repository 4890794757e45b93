"""Tells ucf7 clips from their own time reversal, with and without the trend and motion features.

A clip and its reversal hold the same frames, so a model that only averages them must guess.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import edgebayes_export as ebx
from edgebayes.dataset import Example, list_clips
from edgebayes.evaluation import Estimate, evaluate
from edgebayes.features.motion import block_sizes
from edgebayes.media import open_clip, write_clip
from edgebayes_export.training import pipeline
from tables import print_table
from trust_common import data_parser, write_list

# Which of the appearance, trend and motion blocks the head gets.
VARIANTS = {
    "appearance alone": (1, 0, 0),
    "with trend": (1, 1, 0),
    "with motion": (1, 0, 1),
    "with both (the default)": (1, 1, 1),
}


def across_groups(examples: list[Example], count: int) -> list[Example]:
    """`count` clips of one activity, from as many groups as there are."""
    groups = defaultdict(list)
    for example in examples:
        groups[example.group].append(example)
    return [it for turn in itertools.zip_longest(*groups.values()) for it in turn if it][:count]


def both_ways(example: Example, folder: Path) -> Iterator[Example]:
    """Silent copies. The forward one is encoded afresh too, or the codec would give it away."""
    with open_clip(example.path) as clip:
        times, pictures = zip(*((it.time, it.pixels()) for it in clip.frames), strict=True)
    height, width, _ = pictures[0].shape
    for label, ordered in (("forward", pictures), ("reversed", pictures[::-1])):
        path = folder / f"{example.label}-{example.path.stem}-{label}.mp4"
        with write_clip(path, size=(width, height)) as writer:
            for time, pixels in zip(times, ordered, strict=True):
                writer.add_frame(time, pixels)
        yield Example(path, label, example.group)


def copies_by_activity(clips: Path, count: int, folder: Path) -> dict[str, list[Example]]:
    folder.mkdir()
    return {
        label: [copy for it in across_groups(list(own), count) for copy in both_ways(it, folder)]
        for label, own in itertools.groupby(list_clips(clips), lambda example: example.label)
    }


def train_on_blocks(clips: Path, bundle: Path, blocks: tuple[int, int, int]) -> None:
    """Ordinary training, except that the blocks left out are scaled to zero."""
    feature_scale = pipeline.feature_scale

    def masked(*arguments: object) -> np.ndarray:
        scale = feature_scale(*arguments)
        return scale * np.repeat(blocks, block_sizes(len(scale))).astype(scale.dtype)

    with mock.patch.object(pipeline, "feature_scale", masked):
        ebx.train(clips, bundle, quiet=True)


def main() -> None:
    parser = data_parser(__doc__, "ucf7/train.csv")
    parser.add_argument("--clips", type=int, default=20, help="a class, in each split")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        work, bundle = Path(folder), Path(folder, "model.ebm")
        train, test = (
            copies_by_activity(arguments.data / f"{split}.csv", arguments.clips, work / split)
            for split in ("train", "test")
        )
        training = write_list(itertools.chain(*train.values()), work / "train.csv")
        test["all"] = list(itertools.chain(*test.values()))
        top1: dict[str, list[Estimate]] = defaultdict(list)
        for blocks in VARIANTS.values():
            train_on_blocks(training, bundle, blocks)
            for activity, examples in test.items():
                listed = write_list(examples, work / "test.csv")
                top1[activity].append(evaluate(bundle, listed, quiet=True).overall.top1)

    print(f"Forward or reversed? Top-1 on {len(test['all'])} test copies; chance is 50%.\n")
    together = top1.pop("all")
    rows = [[activity, *(f"{it.value:.1%}" for it in row)] for activity, row in top1.items()]
    print_table(["", *VARIANTS], [*rows, ["all", *(f"{it:.1%}" for it in together)]])


if __name__ == "__main__":
    main()
