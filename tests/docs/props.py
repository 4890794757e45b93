"""What each page's examples take for granted: files in the current folder, and Python names."""

import shutil
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from sklearn.pipeline import make_pipeline
from torch import nn

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import write_bundle
from edgebayes.sequence import SequenceClassifier, SkeletonFeatures
from live import toy
from sequence_samples import LABELS, gestures, poses
from third_party.files import SoundClassifier, picture_classifier, save, save_tflite

MODELS = """
import torch
from torch import nn
from edgebayes_export.nn import VariationalLinear


def make():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), VariationalLinear(3, 2))


def watcher(classes):
    return nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten(), VariationalLinear(3, classes))


def listener():
    return nn.Sequential(nn.Linear(48, 4), VariationalLinear(4, 3))


class LogMel(nn.Module):
    def forward(self, sound):
        return torch.log(sound.reshape(1, 48, -1).square().mean(2) + 1e-4)
"""


def hybrid(classes=2):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), ebx.nn.VariationalLinear(8, classes))
    return {"module": module, "x": torch.randn(1, 6), "ebx": ebx, "eb": eb}


def scenes(folder, labels, audio=True):
    """Short clips of one colour and pitch, in a folder for each of `labels`."""
    for label, colour in zip(labels, toy.LABELS, strict=False):
        Path(folder, label).mkdir(parents=True)
        for take in range(2):
            toy.write_scenes(
                Path(folder, label, f"{take}.mp4"), [(colour, 1 + take / 10)], audio=audio
            )
    return folder


def small_backbone():
    module = picture_classifier()
    module[-1] = nn.Linear(8, 2)
    save(module, (1, 3, 12, 16), Path("net.onnx"))
    return module


def kitchen(toy_path):
    """A bundle, and clips for it, under every name that the pages give them."""
    for name in ("kitchen.ebm", "M.ebm"):
        shutil.copy(toy_path, name)
    toy.write_scenes("clip.mp4", [("red", 2)])
    for name in ("new.mp4", "long.mp4"):
        shutil.copy("clip.mp4", name)
    scenes("CLIPS", toy.LABELS)
    for name in ("clips", "test-clips", "other-clips"):
        shutil.copytree("CLIPS", name)
    small_backbone()
    model = eb.load(toy_path)
    frame, block = toy.picture("red"), toy.tone("red", 0.1)
    return hybrid() | {"model": model, "frame": frame, "block": block}


def tour(toy_path):
    Path("demo-output").mkdir()
    shutil.copy(toy_path, "demo-output/demo.ebm")
    toy.write_scenes("demo-output/scene.mp4", [("red", 2)])
    return {}


def compression(toy_path):
    Path("models.py").write_text(
        "from edgebayes_export.nn import *\nmake = lambda: lwta_head(784, 10, (8,))"
    )
    torch.save(ebx.nn.lwta_head(784, 10, (8,)).state_dict(), "best.pt")
    x = torch.rand(8, 784)
    np.save("x.npy", x)
    return kitchen(toy_path) | {"batches": [(x, torch.arange(8))] * 2}


def exporting(toy_path):
    Path("models.py").write_text(MODELS)
    exec(MODELS, made := {})
    torch.save(made["make"]().state_dict(), "best.pt")
    torch.save(made["watcher"](3).state_dict(), "watcher.pt")
    safetensors.torch.save_model(made["listener"](), "listener.safetensors")
    return hybrid()


def devices(toy_path):
    names = hybrid()
    ebx.export(names["module"], "M.ebm", names["x"], labels=["cat", "dog"])
    for index, row in enumerate(np.random.default_rng(0).normal(size=(8, 6))):
        (folder := Path("CLIPS", ("cat", "dog")[index % 2])).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{index}.npy", np.float32(row))
    return names | {"clips": "CLIPS", "labels": ["cat", "dog"]}


def third_party_models(toy_path):
    module = small_backbone()
    listener = SoundClassifier()
    listener.classifier = nn.Linear(24, 2)
    save(listener, (1, 1600), Path("sound.onnx"))
    weights = [np.random.default_rng(0).normal(size=shape) for shape in ((8, 1600), (2, 8))]
    save_tflite(Path("yamnet.tflite"), (1, 1600), weights, ["cat", "dog"], rate=16_000)
    Path("labels.txt").write_text("cat\ndog\n")
    scenes("CLIPS", ("cat", "dog"))
    return {"ebx": ebx, "module": module, "clips": scenes("mute", ("cat", "dog"), audio=False)}


def sequences(toy_path):
    series, labels = gestures(6)
    skeletons, _ = poses(6, "coco17")
    write_bundle(toy.bundle(LABELS), "clips.ebm")
    for index, label in enumerate(labels):
        for root in ("SEQUENCES", "MORE_SEQUENCES", "RECORDINGS"):
            Path(root, label).mkdir(parents=True, exist_ok=True)
        np.save(f"SEQUENCES/{label}/{index}.npy", series[index])
        np.save(f"MORE_SEQUENCES/{label}/{index}.npy", series[index][1:])
        video = [toy.picture(toy.LABELS[LABELS.index(label)], index + at) for at in range(8)]
        arrays = {"video": video, "fps": 8, "pose": skeletons[index], "wrist": series[index]}
        np.savez(f"RECORDINGS/{label}/{index}.npz", **arrays)
    np.savetxt("new.csv", series[0], delimiter=",")
    pipeline = make_pipeline(SkeletonFeatures(), SequenceClassifier()).fit(skeletons, labels)
    return {
        "sequences": series,
        "new_sequences": series[:2],
        "labels": labels,
        "people": np.arange(len(labels)) % 3,
        "skeletons": skeletons,
        "pipeline": pipeline,
        "joints": skeletons[0],
        "readings": series[0],
    }
