"""Small models of plain arrays, whose inputs are their logits, and labelled files for them."""

import csv

import numpy as np

from edgebayes.bundle import ArrayInput, Bundle, Dense, LayerHead, Modality, write_bundle


def write_model(path, labels, names=("input",)):
    size = len(labels)
    weight, bias = np.eye(size, dtype=np.float32), np.zeros(size, np.float32)
    head = LayerHead(size, (Dense(weight, bias, np.full_like(weight, 0.03), bias + 0.03),))
    modalities = {name: Modality(ArrayInput((size,)), head) for name in names}
    write_bundle(Bundle(tuple(labels), modalities), path)
    return path


def write_examples(folder, labels, count, names=("input",), signal=3.0, seed=0, group_size=1):
    """List examples whose inputs are exact log-likelihoods: a model that echoes them is calibrated.

    `signal` is how many standard deviations the true label stands out by.
    """
    random = np.random.default_rng(seed)
    folder.mkdir()
    rows = []
    for index in range(count):
        truth = index % len(labels)
        noise = random.standard_normal((len(names), len(labels)))
        logits = (signal * (signal * (np.arange(len(labels)) == truth) + noise)).astype(np.float32)
        if len(names) == 1:
            np.save(path := folder / f"{index}.npy", logits[0])
        else:
            np.savez(path := folder / f"{index}.npz", **dict(zip(names, logits, strict=True)))
        rows.append((path.name, labels[truth], index // group_size))
    with (folder / "clips.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return folder / "clips.csv"
