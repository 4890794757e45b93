"""Standard graphs, run by ONNX Runtime and by OpenVINO, against the runtime on the same noise."""

import itertools
import json

import msgspec
import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

import edgebayes as eb
from edgebayes.bundle import ArrayInput, Bundle, Modality, Trust, read_bundle
from edgebayes.compute import allow_bfloat16, ov
from edgebayes.errors import ExportError, InputError
from edgebayes.features import motion
from edgebayes_export.exporting import Source, build_bundle
from edgebayes_export.formats import draw_inputs, write_onnx, write_openvino
from edgebayes_export.formats.onnx_graph import to_onnx
from export.zoo import CHAINS, GRAPHS, Custom, ours, trained_batch_norm
from head.reference import make_rows
from head.zoo import HEADS


def pretrained_shape(name):
    backbone = timm.create_model(name, num_classes=0)
    size = 160 if "vit" in name else 32
    return nn.Sequential(backbone, ours(backbone(torch.zeros(2, 3, size, size)).shape[1], 4))


def many_operations(self, x):
    x = F.pad(x[:, :, ::2, 1:], (1, 0, 2, 2), "reflect")
    x = self.norm(self.leaky(F.hardswish(x) + F.hardsigmoid(x) * F.mish(x)))
    x = torch.cat([F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, 4)], 1).flatten(2)[:, 1]
    x = torch.where((x > 0) & (x != 1), F.softplus(x), F.gelu(x, approximate="tanh")).clamp(-1, 2)
    x = F.normalize(x.gather(1, torch.arange(16)[None] % 5)).expand(2, -1).log_softmax(1)
    return self.out(4 * x.amax(0, keepdim=True))


MODULES = {
    "many operations": (
        lambda: Custom(
            many_operations,
            leaky=nn.PReLU(2),
            norm=trained_batch_norm(nn.BatchNorm2d, 2),
            out=ours(16, 4),
        ),
        (2, 8, 8),
    ),
    **{name: CHAINS[name] for name in ("every activation", "dropout in eval mode")},
    **{name: GRAPHS[name] for name in GRAPHS if name.startswith(("ensemble", "bayesian-torch"))},
    **{name: GRAPHS[name] for name in ("residual", "dropout between blocks", "vbll dense")},
    "vision transformer": (lambda: pretrained_shape("test_vit"), (3, 160, 160)),
    "efficientnet": (lambda: pretrained_shape("test_efficientnet_gn"), (3, 32, 32)),
    "convnext": (lambda: pretrained_shape("test_convnext"), (3, 32, 32)),
}


def bundle_of(module, shape):
    return build_bundle({"input": Source(module.eval(), torch.randn(1, *shape))}, list("abcd"))


def run_onnx(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def run_openvino(path, inputs):
    return ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)


def assert_agrees(outputs, belief, name="input"):
    for measure in ("probabilities", "entropy", "mutual_information"):
        expected = getattr(belief, measure)
        np.testing.assert_allclose(outputs[f"{name}.{measure}"][0], expected, atol=2e-3)


@pytest.mark.parametrize("name", MODULES)
def test_both_formats_agree_with_the_runtime(name, tmp_path):
    make, shape = MODULES[name]
    bundle = bundle_of(make(), shape)
    write_onnx(bundle, tmp_path / "m.onnx", samples=7)
    write_openvino(bundle, tmp_path / "m.xml", samples=7)
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert not [node for node in model.graph.node if "Random" in node.op_type]
    assert json.loads(model.metadata_props[0].value) == list("abcd")

    x = torch.randn(1, *shape).numpy()
    inputs = draw_inputs(bundle, samples=7, seed=5) | {"input": x}
    expected = eb.Model(bundle, samples=7, seed=5).predict(input=x[0])
    assert_agrees(run_onnx(tmp_path / "m.onnx", inputs), expected)
    assert_agrees(run_openvino(tmp_path / "m.xml", inputs), expected)


def test_operations_that_only_other_frameworks_produce():
    ops, x = ov.opset13, torch.rand(2, 3, 6, 5).numpy()
    parameter = ops.parameter(x.shape, np.float32)
    parameter.output(0).get_tensor().set_names({"x"})
    normalised = ops.batch_norm_inference(parameter, *torch.rand(4, 3).numpy(), 1e-3)
    bounds = np.array([[-1, 9, 1], [0, 2, 0], [1, 1, 2]])
    sliced = ops.strided_slice(normalised, *bounds, [0, 1, 0], [0, 0, 1], [], [1, 0, 0])
    sliced.output(0).get_tensor().set_names({"y"})
    model = ov.Model([sliced], [parameter])
    expected = run_openvino(model, {"x": x})["y"]
    assert expected.shape == (2, 3, 5)
    np.testing.assert_allclose(run_onnx(to_onnx(model, {}), {"x": x})["y"], expected, atol=1e-5)


def test_the_temperature_is_applied(tmp_path):
    bundle = bundle_of(ours(12, 4), (12,))
    x = 5 * torch.randn(1, 12).numpy()
    before = eb.Model(bundle).predict(input=x[0])
    modality = msgspec.structs.replace(bundle.modalities["input"], trust=Trust(temperature=3.0))
    bundle = msgspec.structs.replace(bundle, modalities={"input": modality})
    write_onnx(bundle, tmp_path / "m.onnx")
    outputs = run_onnx(tmp_path / "m.onnx", draw_inputs(bundle) | {"input": x})
    assert_agrees(outputs, eb.Model(bundle).predict(input=x[0]))
    assert outputs["input.entropy"] > before.entropy + 0.05


def test_a_backbone_that_may_run_in_bfloat16_is_checked_in_float32(tmp_path, monkeypatch):
    first, second = nn.Linear(64, 64), nn.Linear(64, 12)
    first.bias.data += 30  # which leaves bfloat16 few bits for the signal
    second.bias.data -= 30 * second.weight.data.sum(1)
    bundle = bundle_of(nn.Sequential(nn.LayerNorm(64), first, second, ours(12, 4)), (64,))
    modality = bundle.modalities["input"]
    tolerant = msgspec.structs.replace(modality, backbone=allow_bfloat16(modality.backbone))
    monkeypatch.delenv("EDGEBAYES_FLOAT32", raising=False)
    write_onnx(msgspec.structs.replace(bundle, modalities={"input": tolerant}), tmp_path / "m.onnx")
    x = torch.rand(1, 64).numpy()
    outputs = run_onnx(tmp_path / "m.onnx", draw_inputs(bundle) | {"input": x})
    assert_agrees(outputs, eb.Model(bundle).predict(input=x[0]))


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    module = Custom(lambda self, x: self.out(x.cumsum(1)), out=ours(12, 4))
    bundle = bundle_of(module, (12,))
    with pytest.raises(ExportError, match="CumSum operation that has no translation"):
        write_onnx(bundle, tmp_path / "m.onnx")
    with pytest.raises(InputError, match=r"ends in \.xml"):
        write_openvino(bundle, tmp_path / "m.bin")
    with pytest.raises(InputError, match="samples"):
        write_openvino(bundle, tmp_path / "m.xml", samples=0)
    assert not list(tmp_path.iterdir())


def test_a_trained_bundle_runs_in_onnx_runtime(bundle, tmp_path, monkeypatch):
    bundle = read_bundle(bundle)
    write_onnx(bundle, tmp_path / "m.onnx")
    video, audio = (bundle.modalities[name].input for name in ("video", "audio"))
    count, rate = round(video.fps * bundle.windowing.length), audio.sample_rate
    picture = torch.randint(256, (video.height // 8, video.width // 8, 3), dtype=torch.uint8)
    picture = np.kron(picture.numpy(), np.ones((8, 8, 1), np.uint8))
    frames = np.stack([np.roll(picture, 3 * index, axis=1) for index in range(count)])
    sound = 0.1 * torch.randn(round(rate * bundle.windowing.length)).numpy()

    flow = [motion.movement(*pair) for pair in itertools.pairwise(map(motion.sketch, frames))]
    movement = motion.pool(np.zeros((count, 0), np.float32), flow)
    inputs = {"video": frames[None], "video.motion": movement[None], "audio": sound[None]}
    outputs = run_onnx(tmp_path / "m.onnx", inputs | draw_inputs(bundle))
    monkeypatch.setenv("EDGEBAYES_FLOAT32", "1")  # as ONNX Runtime computes
    expected = eb.Model(bundle).predict(video=frames, fps=video.fps, audio=sound, sample_rate=rate)
    for name, belief in expected.modalities.items():
        assert_agrees(outputs, belief, name)


@pytest.mark.parametrize("name", ["pruned fours", "LeNet", "point maps before the noise"])
def test_winners_convolutions_and_pools_agree_with_the_runtime(name, tmp_path):
    head = HEADS[name]
    labels = tuple(map(str, range(head.classes)))
    bundle = Bundle(labels, {"input": Modality(ArrayInput((head.features,)), head)})
    write_onnx(bundle, tmp_path / "m.onnx", samples=7)
    write_openvino(bundle, tmp_path / "m.xml", samples=7)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)

    x = make_rows(head, 1)
    inputs = draw_inputs(bundle, samples=7, seed=5) | {"input": x}
    expected = eb.Model(bundle, samples=7, seed=5).predict(input=x[0])
    assert_agrees(run_onnx(tmp_path / "m.onnx", inputs), expected)
    assert_agrees(run_openvino(tmp_path / "m.xml", inputs), expected)
