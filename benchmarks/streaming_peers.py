"""Streaming a file as a careful engineer would write it without edgebayes.

Every script decodes once with FFmpeg's threads, scales and converts only the frames it uses in one
step, and resamples the sound once. None checks for dead sensors or measures familiarity. The
motion features are part of the model's definition, so they are borrowed from it.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from bayesian_torch.layers import LinearFlipout

from edgebayes.bundle import Bundle, Dense, Floats, Graph, LayerHead
from edgebayes.compute import ov, read_graph
from edgebayes.features import motion
from edgebayes.media import Pixels
from edgebayes_export.backbones.image import FrameEmbedding
from edgebayes_export.backbones.whisper import WhisperEmbedding, WhisperLogMel
from head_peers import measures

Script = Callable[[Path], list[int]]  # the label of each window


@dataclass(eq=False)
class Shot:
    pixels: Pixels
    sketch: Pixels
    movement: Floats | None  # since the shot before
    embedding: Floats | None = None


@dataclass(frozen=True)
class Excerpt:
    """One window: the shots to embed, the movements within it, and its sound (1, samples)."""

    shots: list[Shot]
    movements: list[Floats]
    sound: Floats


def excerpts(bundle: Bundle, path: Path) -> Iterator[Excerpt]:
    video, rate = bundle.modalities["video"].input, bundle.modalities["audio"].input.sample_rate
    length, hop = bundle.windowing.length, bundle.windowing.hop
    frames, samples = round(length * video.fps), round(length * rate)
    scaler, resampler = VideoReformatter(), av.AudioResampler("flt", "mono", rate)
    shots: deque[Shot] = deque()
    sounds: list[Floats] = []
    slots = heard = 0
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        for frame in itertools.chain(container.decode(video=0, audio=0), [None]):
            if not isinstance(frame, av.VideoFrame):  # None drains the resampler
                for part in resampler.resample(frame):
                    sounds.append(part.to_ndarray()[0])
                    heard += part.samples
            elif (frame.time + 1e-3) * video.fps >= slots:
                pixels = scaler.reformat(
                    frame, video.width, video.height, "rgb24", interpolation="AREA", threads=1
                ).to_ndarray()
                sketch = motion.sketch(pixels)
                movement = motion.movement(shots[-1].sketch, sketch) if shots else None
                shots.append(Shot(pixels, sketch, movement))
                slots += 1
            while len(shots) >= frames and heard >= samples:
                shown, sound = list(itertools.islice(shots, frames)), np.concatenate(sounds)
                movements = [it.movement for it in shown[1:]]
                yield Excerpt(shown[:: video.stride], movements, sound[None, :samples])
                sounds, heard = [sound[round(hop * rate) :]], heard - round(hop * rate)
                for _ in range(round(hop * video.fps)):
                    shots.popleft()


def decode_only(path: Path) -> list[int]:
    """Every frame and sound, and nothing else."""
    with av.open(path) as container:
        container.streams.video[0].thread_type = "AUTO"
        deque(container.decode(video=0, audio=0), maxlen=0)
    return []


def torch_script(bundle: Bundle, threads: int, samples: int = 40) -> Script:
    """A window's frames in one batch, each backbone once, and all passes as one Flipout batch."""
    torch.set_num_threads(threads)
    names = bundle.provenance["backbones"]
    seer = FrameEmbedding(names["video"]).eval().to(memory_format=torch.channels_last)
    listener = torch.nn.Sequential(WhisperLogMel(names["audio"]), WhisperEmbedding(names["audio"]))
    listener.eval()
    parts = [(_flipout(it.head, samples), it.trust) for it in bundle.modalities.values()]

    @torch.inference_mode()
    def label(excerpt: Excerpt) -> int:
        embeddings = seer(torch.from_numpy(np.stack([it.pixels for it in excerpt.shots])))
        seen = torch.from_numpy(motion.pool(embeddings.numpy(), excerpt.movements))[None]
        features = seen, listener(torch.from_numpy(excerpt.sound))
        scores = (
            trust.weight * measures(head(row)[:, None] / trust.temperature)[0, :-2].log()
            for row, (head, trust) in zip(features, parts, strict=True)
        )
        return int(sum(scores).argmax())

    return lambda path: list(map(label, excerpts(bundle, path)))


def _flipout(head: LayerHead, samples: int) -> Callable[[torch.Tensor], torch.Tensor]:
    projection, *noisy = (layer for layer in head.layers if isinstance(layer, Dense))
    first = torch.tensor(projection.weight_mean), torch.tensor(projection.bias_mean)
    layers = [LinearFlipout(*it.weight_mean.shape[::-1]) for it in noisy]
    for layer, it in zip(layers, noisy, strict=True):
        layer.mu_weight.data, layer.mu_bias.data = map(torch.tensor, (it.weight_mean, it.bias_mean))
        rhos = (torch.tensor(std).expm1().log() for std in (it.weight_std, it.bias_std))
        layer.rho_weight.data, layer.rho_bias.data = rhos

    def logits(row: torch.Tensor) -> torch.Tensor:
        x = torch.nn.functional.linear(row, *first).repeat(samples, 1)
        for index, layer in enumerate(layers):
            x = layer(x.relu() if index else x, return_kl=False)
        return x

    return logits


class OpenVinoScripts:
    """The bundle's graphs with OpenVINO's defaults and any `settings`, and no uncertainty."""

    def __init__(self, bundle: Bundle, **settings: str) -> None:
        self._bundle = bundle
        video, audio = bundle.modalities["video"], bundle.modalities["audio"]
        core = ov.Core()
        self._seer = core.compile_model(read_graph(video.backbone), "CPU", settings)
        joined = _joined(audio.input.front_end, audio.backbone)
        self._listener = core.compile_model(joined, "CPU", settings)

    def afresh(self, path: Path) -> list[int]:
        return self._in_turn(path, reuse=False)

    def cached(self, path: Path) -> list[int]:
        return self._in_turn(path, reuse=True)

    def queued(self, path: Path) -> list[int]:
        """`cached` through asynchronous queues. It gives its labels only when the file ends."""
        sights, sounds = ov.AsyncInferQueue(self._seer), ov.AsyncInferQueue(self._listener)
        results = {}
        for queue in (sights, sounds):
            queue.set_callback(
                lambda it, key: results.update({key: it.get_output_tensor().data[0].copy()})
            )
        windows, begun = [], set()
        for index, excerpt in enumerate(excerpts(self._bundle, path)):
            for shot in set(excerpt.shots) - begun:
                sights.start_async([shot.pixels[None]], shot)
            sounds.start_async([excerpt.sound], index)
            begun = set(excerpt.shots)
            windows.append(excerpt)
        sights.wait_all()
        sounds.wait_all()
        return [
            self._label(excerpt, [results[it] for it in excerpt.shots], results[index])
            for index, excerpt in enumerate(windows)
        ]

    def _in_turn(self, path: Path, reuse: bool) -> list[int]:
        labels = []
        for excerpt in excerpts(self._bundle, path):
            for shot in excerpt.shots:
                if shot.embedding is None or not reuse:
                    shot.embedding = self._seer(shot.pixels[None])[0][0]
            heard = self._listener(excerpt.sound)[0][0]
            labels.append(self._label(excerpt, [it.embedding for it in excerpt.shots], heard))
        return labels

    def _label(self, excerpt: Excerpt, embeddings: list[Floats], heard: Floats) -> int:
        scores = 0
        seen = motion.pool(np.stack(embeddings), excerpt.movements)
        for x, modality in zip((seen, heard), self._bundle.modalities.values(), strict=True):
            for layer in modality.head.layers:
                is_dense = isinstance(layer, Dense)
                # NumPy's BLAS would start threads of its own, which then compete with OpenVINO's.
                x = (
                    np.einsum("oi,i", layer.weight_mean, x) + layer.bias_mean
                    if is_dense
                    else x.clip(0)
                )
            scores += modality.trust.weight / modality.trust.temperature * x
        return int(np.argmax(scores))


def _joined(first: Graph, second: Graph) -> ov.Model:
    before, after = read_graph(first), read_graph(second)
    after.get_parameters()[0].output(0).replace(before.get_result().input_value(0))
    return ov.Model(after.get_results(), before.get_parameters())
