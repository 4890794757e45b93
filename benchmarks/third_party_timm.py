"""An ImageNet classifier from timm on CIFAR-10 (Krizhevsky 2009), which it was not trained for.

Seven classes have a counterpart in ImageNet. The other three stand for what it has no label for.
"""

import tarfile
import tempfile
from collections import Counter
from pathlib import Path

from edgebayes.evaluation import evaluate
from edgebayes_export.laplace import classifier_bundle
from third_party_common import own_classifier_variants, print_scores
from trust_common import data_parser

ARCHIVE = "cifar10_jpeg_files.tar.gz"
MODEL = "timm/efficientnet_b0.ra_in1k"
PICTURES = 60  # of each class, in each split
IMAGENET_NAMES = {
    "airplane": "airliner",
    "automobile": "sports car",
    "cat": "tabby",
    "frog": "tailed frog",
    "horse": "sorrel",
    "ship": "container ship",
    "truck": "trailer truck",
}


def unpack(path: Path, work: Path) -> None:
    """The first pictures of each class, into train/, test/ and unknown/."""
    counts: Counter[tuple[str, str]] = Counter()
    with tarfile.open(path, "r|gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            split, label, _ = Path(member.name).parts
            counts[split, label] += 1
            if counts[split, label] > PICTURES or (
                split == "train" and label not in IMAGENET_NAMES
            ):
                continue
            known = IMAGENET_NAMES.get(label)
            folder = work / split / known if known else work / "unknown" / label
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{counts[split, label]}.jpg").write_bytes(archive.extractfile(member).read())


def main() -> None:
    data = data_parser(__doc__, f"images/{ARCHIVE}").parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        unpack(data / ARCHIVE, work)
        bundles = own_classifier_variants(classifier_bundle(MODEL), work / "train", work)
        print_scores(
            {
                title: [evaluate(it, work / "test", unknown=work / "unknown", quiet=True).overall]
                for title, it in bundles.items()
            }
        )


if __name__ == "__main__":
    main()
