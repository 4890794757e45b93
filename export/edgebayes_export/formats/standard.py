"""One static graph from each modality's input and noise to its measures of uncertainty."""

import functools
import json
from collections.abc import Sequence

import numpy as np

from edgebayes.bundle import ArrayInput, AudioInput, Bundle, Floats, Graph, Modality, VideoInput
from edgebayes.bundle.graph_head import GraphHead, Noise
from edgebayes.compute import ops, ov, read_graph
from edgebayes.errors import ExportError
from edgebayes.features import motion
from edgebayes.head import Sampling, draw_uniform
from edgebayes.head.graph_engine import batch_passes
from edgebayes.head.graph_layers import as_graph_head, reshape
from edgebayes.head.graph_noise import draw_noise
from edgebayes_export.importing.folding import fold_constants

MEASURES = ("probabilities", "entropy", "mutual_information")
MAX_HEAD_COPIES = 256


def standard_graph(bundle: Bundle, samples: int) -> ov.Model:
    """The modalities side by side, with `samples` passes each. Fusion is left to the caller."""
    Sampling(samples)  # refuses a number that is out of range
    parameters: list[ov.Node] = []
    results = []
    for name, modality in bundle.modalities.items():
        seconds = bundle.windowing.length if bundle.windowing else 0.0
        features = _features(name, modality, seconds, parameters)
        logits = _logits(name, as_graph_head(modality.head), features, samples, parameters)
        logits = ops.multiply(logits, np.float32(1 / modality.trust.temperature))
        for measure, value in zip(MEASURES, _summarise(logits), strict=True):
            results.append(ops.result(_named(value, f"{name}.{measure}")))
    model = ov.Model(results, parameters, "edgebayes")
    model.set_rt_info(json.dumps(bundle.labels), "labels")
    return model


def draw_inputs(bundle: Bundle, samples: int = 40, seed: int = 0) -> dict[str, Floats]:
    """The noise inputs of the standard graph, by name, as the runtime draws them for `seed`."""
    return {
        _noise_name(name, noise): (
            draw_uniform(seed, stream, noise.key, samples, noise.width)[None]
            if noise.kind == "mask"
            else draw_noise(noise, seed, stream, samples)
        )
        for stream, (name, modality) in enumerate(bundle.modalities.items())
        for noise in as_graph_head(modality.head).noise
    }


def _features(name: str, modality: Modality, seconds: float, parameters: list[ov.Node]) -> ov.Node:
    spec = modality.input
    graphs = [modality.backbone]
    if isinstance(spec, ArrayInput):
        x = _parameter(parameters, name, [1, *spec.shape], spec.dtype)
    elif isinstance(spec, AudioInput):
        x = _parameter(parameters, name, [1, round(spec.sample_rate * seconds)])
        offset = ops.reduce_mean(x, np.array([1]), keep_dims=True)
        x = ops.subtract(x, offset)  # as the runtime does
        graphs.insert(0, spec.front_end)
    elif isinstance(spec, VideoInput):
        frames = spec.frames_in(seconds)
        x = _parameter(parameters, name, [1, frames, spec.height, spec.width, 3], "uint8")
    else:
        raise ExportError(
            f"A standard graph takes arrays, video and audio. {name} is none of them."
        )
    if isinstance(spec, VideoInput) and spec.per_frame and modality.backbone:
        movement = _parameter(parameters, f"{name}.motion", [1, motion.MOTION_FEATURES])
        return ops.concat([_pool_frames(modality.backbone, x, spec.stride), movement], 1)
    for graph in filter(None, graphs):
        x = _call(_static(graph, x.shape), [x])
    return reshape(x, 1, modality.head.features)


def _pool_frames(graph: Graph, clip: ov.Node, stride: int) -> ov.Node:
    """The runtime's features of a window, but for the optical flow, which no standard graph has."""
    _, count, *size = clip.shape
    backbone = _static(graph, [1, *size])
    frames = [
        reshape(it, 1, *size) for it in ops.split(clip, np.int64(1), count).outputs()[::stride]
    ]
    embeddings = ops.concat([reshape(_call(backbone, [frame]), 1, -1) for frame in frames], 0)
    # Pooling is linear in the embeddings, so pooling an identity matrix reads off its weights.
    weights = motion.pool(np.eye(len(frames), dtype=np.float32), [])[: -motion.MOTION_FEATURES]
    return reshape(ops.matmul(weights.reshape(-1, len(frames)), embeddings, False, False), 1, -1)


def _logits(
    name: str, head: GraphHead, features: ov.Node, samples: int, parameters: list[ov.Node]
) -> ov.Node:
    """Logits (1, passes, classes), from as many copies of the head as the passes need."""
    if not head.noise:
        return _call(batch_passes(head, 1), [features])
    sizes = [min(head.max_passes, samples - done) for done in range(0, samples, head.max_passes)]
    if len(sizes) > MAX_HEAD_COPIES:
        raise ExportError(
            f"A standard graph of the {name} head holds at most "
            f"{MAX_HEAD_COPIES * head.max_passes} samples, got {samples}."
        )
    parts = []
    for noise in head.noise:
        given = _parameter(parameters, _noise_name(name, noise), [1, samples, noise.width])
        values = _from_standard_noise(noise, given)
        parts.append(ops.variadic_split(values, np.int64(1), np.array(sizes)).outputs())
    batched = functools.cache(lambda passes: fold_constants(batch_passes(head, passes)))
    calls = zip(sizes, *parts, strict=True)
    return ops.concat([_call(batched(size), [features, *noise]) for size, *noise in calls], 1)


def _noise_name(modality: str, noise: Noise) -> str:
    return f"{modality}.{'normal' if noise.kind == 'normal' else 'uniform'}{noise.key}"


def _from_standard_noise(noise: Noise, given: ov.Node) -> ov.Node:
    """Masks and choices are made from uniform noise, so a caller needs only two generators."""
    if noise.kind == "mask":
        kept = ops.convert(ops.greater_equal(given, np.float32(noise.rate)), ov.Type.f32)
        return ops.multiply(kept, np.float32(1 / (1 - noise.rate)))
    if noise.kind == "choice":
        axis = np.array([2])
        best = ops.convert(ops.equal(given, ops.reduce_max(given, axis, True)), ov.Type.f32)
        return ops.divide(best, ops.reduce_sum(best, axis, True))
    return given


def _summarise(logits: ov.Node) -> tuple[ov.Node, ov.Node, ov.Node]:
    passes, over_passes = ops.softmax(logits, 2), np.array([1])
    mean = ops.reduce_mean(passes, over_passes)
    entropy = _entropy(mean, ops.log(ops.maximum(mean, np.float32(1e-7))))
    expected = ops.reduce_mean(_entropy(passes, ops.log_softmax(logits, 2)), over_passes)
    return mean, entropy, ops.relu(ops.subtract(entropy, expected))


def _entropy(probabilities: ov.Node, logarithms: ov.Node) -> ov.Node:
    return ops.negative(ops.reduce_sum(ops.multiply(probabilities, logarithms), np.array([-1])))


def _static(graph: Graph, shape: Sequence[int]) -> ov.Model:
    model = read_graph(graph)
    model.reshape(list(shape))
    return model


def _call(model: ov.Model, arguments: Sequence[ov.Node | ov.Output]) -> ov.Output:
    """Splice a copy of `model` into the graph of `arguments`. The copies share their weights."""
    model = model.clone()
    for node in model.get_ordered_ops():
        for value in node.outputs():
            value.get_tensor().set_names(set())
    for parameter, argument in zip(model.get_parameters(), arguments, strict=True):
        source = argument if isinstance(argument, ov.Output) else argument.output(0)
        for reader in parameter.output(0).get_target_inputs():
            reader.replace_source_output(source)
    return model.get_results()[0].input_value(0)


def _parameter(
    parameters: list[ov.Node], name: str, shape: list[int], dtype: str = "float32"
) -> ov.Node:
    parameters.append(_named(ops.parameter(shape, np.dtype(dtype)), name))
    return parameters[-1]


def _named(node: ov.Node, name: str) -> ov.Node:
    node.friendly_name = name
    node.output(0).get_tensor().set_names({name})
    return node
