"""Frozen against fine-tuned backbones, on groups held out of ucf7's training clips.

The split is the one by which `train` decides what to keep. The test clips are not used.
"""

import itertools
import tempfile
import time
from pathlib import Path

import edgebayes_export as ebx
from edgebayes.dataset import list_clips
from tables import print_table
from time_reversal import across_groups
from trust_common import data_parser, write_list


def main() -> None:
    parser = data_parser(__doc__, "ucf7/train.csv")
    parser.add_argument("--blocks", type=int, default=1, help="to tune, in each backbone")
    parser.add_argument("--clips", type=int, default=35, help="a class, at most")
    arguments = parser.parse_args()

    by_label = itertools.groupby(list_clips(arguments.data / "train.csv"), lambda it: it.label)
    examples = [it for _, own in by_label for it in across_groups(list(own), arguments.clips)]
    with tempfile.TemporaryDirectory() as folder:
        clips = write_list(examples, Path(folder, "train.csv"))
        start = time.process_time()
        bundle = ebx.train(clips, Path(folder, "model.ebm"), fine_tune=arguments.blocks)
        seconds = time.process_time() - start

    rows = [
        [
            f"{name}, {found['held_out_clips']} held-out clips",
            *(f"{found[it]['accuracy']:.1%}" for it in ("frozen", "tuned")),
            *(f"{found[it]['negative_log_likelihood']:.3f}" for it in ("frozen", "tuned")),
            "tuned" if found["kept"] else "frozen",
        ]
        for name, found in bundle.provenance["fine_tuning"].items()
    ]
    print(f"{len(examples)} clips, --fine-tune {arguments.blocks}: {seconds:.0f} s of CPU time.\n")
    print_table(["", "Top-1, frozen", "Top-1, tuned", "NLL, frozen", "NLL, tuned", "Kept"], rows)


if __name__ == "__main__":
    main()
