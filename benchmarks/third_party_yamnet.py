"""Google's YAMNet, as TFLite, on the official folds of ESC-10 (Piczak 2015), with defaults."""

import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import edgebayes_export as ebx
from edgebayes.evaluation import evaluate
from edgebayes_export.laplace import classifier_bundle
from esc10 import read_folds
from third_party_common import own_classifier_variants, print_scores
from trust_common import data_parser, write_list

AUDIOSET_NAMES = {
    "baby_cry": "Baby cry, infant cry",
    "chainsaw": "Chainsaw",
    "clock_tick": "Tick-tock",
    "dog_bark": "Dog",
    "fire_crackling": "Fire",
    "helicopter": "Helicopter",
    "person_sneeze": "Sneeze",
    "rain": "Rain",
    "rooster": "Crowing, cock-a-doodle-doo",
    "sea_waves": "Waves, surf",
}


def main() -> None:
    data = (
        data_parser(f"{__doc__} The model is yamnet/*.tflite.", "esc10/clips.csv").parse_args().data
    )
    (yamnet,) = data.parent.glob("yamnet/*.tflite")
    classifier = classifier_bundle(yamnet)
    folds = {replace(it, label=AUDIOSET_NAMES[it.label]): n for it, n in read_folds(data).items()}
    rows = defaultdict(list)
    for fold in sorted(set(folds.values())):
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            train = write_list((it for it in folds if folds[it] != fold), work / "train.csv")
            test = write_list((it for it in folds if folds[it] == fold), work / "test.csv")
            ebx.train(train, work / "trained.ebm", audio_backbone=yamnet, quiet=True)
            bundles = own_classifier_variants(classifier, train, work)
            for title, bundle in (bundles | {"backbone for `train`": work / "trained.ebm"}).items():
                rows[title].append(evaluate(bundle, test, quiet=True).overall)
    print_scores(rows)


if __name__ == "__main__":
    main()
