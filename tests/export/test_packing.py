"""Export of SB-LWTA networks, and of variational heads with `pack=True`."""

import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn
from torch.nn import functional

import edgebayes as eb
import edgebayes_export as ebx
from edgebayes.bundle import Convolution, Dense, PackedHead, Winners, read_bundle
from edgebayes.bundle.graph_head import GraphHead
from edgebayes.bundle.packed import PackedLayer
from edgebayes.cli import main
from edgebayes.description import describe
from edgebayes.errors import ExportError, InputError
from edgebayes_export.compression import pipeline, precision, pruning
from edgebayes_export.formats import write_onnx
from edgebayes_export.importing.checkpoints import load_weights
from edgebayes_export.nn import StickBreakingConv2d, StickBreakingLayer, StickBreakingLinear


def thinned(module, share=0.5):
    """Closes `share` of the gates, and all that read each dense layer's first two inputs."""
    torch.manual_seed(0)
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, StickBreakingLayer):
                layer.weight_rho.uniform_(-4, -2)
                layer.bias_mean.normal_(0, 0.2)
                layer.gate_logit.uniform_(0, 4)
            if isinstance(layer, StickBreakingLinear):
                layer.gate_logit[torch.rand_like(layer.gate_logit) < share] = -9
                layer.gate_logit[:, :2] = -9
            elif isinstance(layer, StickBreakingConv2d):
                layer.gate_logit[1] = -9
    return module


def dense_net():
    return thinned(nn.Sequential(nn.Flatten(), ebx.nn.lwta_head(36, 4, (16, 8))))


def convolutional_net():
    return thinned(
        nn.Sequential(
            nn.Sequential(StickBreakingConv2d(3, 6, 3, padding=1), nn.MaxPool2d(3, 2, 1)),
            StickBreakingConv2d(6, 4, (3, 2), stride=(1, 2), units=1),
            nn.ReLU(),
            nn.Flatten(),
            StickBreakingLinear(16, 8, units=4),
            StickBreakingLinear(8, 4, units=1),
        )
    )


class OwnNet(nn.Module):
    def __init__(self, residual=False):
        super().__init__()
        self.out = StickBreakingLinear(8, 4, units=1)
        self.hidden = StickBreakingLinear(24, 8)
        self.maps = StickBreakingConv2d(4, 8, 3)
        self.norm = nn.BatchNorm2d(8)
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.residual = residual
        nn.init.uniform_(self.norm.weight, 0.5, 2)

    def forward(self, x):
        x = self.norm(self.maps(self.stem(x).relu()))
        x = functional.max_pool2d(x, (2, 6))
        x = x.view(x.size(0), -1)
        hidden = self.hidden(x)
        return self.out(hidden + x[:, :8] if self.residual else hidden)


def export(module, tmp_path, shape, **options):
    ebx.export(module, tmp_path / "model.ebm", torch.rand(1, *shape), **options)
    return read_bundle(tmp_path / "model.ebm")


def packed_layers(bundle):
    layers = describe(bundle)["modalities"]["input"]["head"]["layers"]
    return [layer for layer in layers if layer["type"].startswith("packed")]


@pytest.mark.parametrize(
    ("make", "shape", "outputs", "has_backbone"),
    [
        (dense_net, (1, 6, 6), [14, 6, 4], False),
        (convolutional_net, (3, 8, 8), [4, 3, 8, 4], False),
        (lambda: thinned(OwnNet()), (3, 8, 8), [6, 6, 4], True),
    ],
)
def test_a_gated_network_is_pruned_and_predicts_as_it_did(
    make, shape, outputs, has_backbone, tmp_path
):
    module = make()  # in training mode, as a loop leaves it
    inputs = torch.rand(4, *shape)
    bundle = export(module, tmp_path, shape, inputs=inputs)
    assert (bundle.modalities["input"].backbone is not None) == has_backbone
    assert [layer["outputs"] for layer in packed_layers(bundle)] == outputs
    report = bundle.provenance["compression"]["input"]
    assert (report["inputs"], report["made_up_inputs"]) == (64, 60)
    assert 0 < report["pruning"]["distance"] < 0.002
    assert 0 < report["rounding"]["distance"] < report["another_seed"]["distance"]

    model = eb.load(tmp_path / "model.ebm", samples=2000)
    with torch.no_grad():
        for x in inputs:
            passes = [module.eval()(x.expand(4, *shape)).softmax(1) for _ in range(250)]
            found = model.predict(input=x.numpy()).probabilities
            np.testing.assert_allclose(found, torch.cat(passes).mean(0), atol=0.05)


def test_a_module_pruned_before_export_reports_its_original_size(tmp_path):
    module = dense_net()
    before, after = (
        packed_layers(export(it, tmp_path, (36,))) for it in (module, ebx.nn.prune(module))
    )
    assert before == after
    assert [it["weights"] for it in after] == ebx.nn.weights_in_use(module)
    assert [it["original_weights"] for it in after] == [36 * 16, 16 * 8, 8 * 4]
    assert after[0]["inputs"] == 34


def test_lenet_300_100_at_the_papers_size_is_small(tmp_path):
    module = thinned(ebx.nn.lwta_head(784, 10, (300, 100)), share=0.924)
    bundle = export(module, tmp_path, (784,))
    assert sum(layer["weights"] for layer in packed_layers(bundle)) > 19_170
    assert (tmp_path / "model.ebm").stat().st_size < 40_000


def test_the_self_check_catches_faulty_packing(tmp_path, monkeypatch):
    pack = precision.Precision.pack_means
    monkeypatch.setattr(precision.Precision, "pack_means", lambda self, it: pack(self, it[::-1]))
    with pytest.raises(ExportError, match="does not unpack to its rounded weights"):
        export(dense_net(), tmp_path, (36,))


def test_the_self_check_catches_faulty_pruning(tmp_path, monkeypatch):
    def half_of_the_living(*layers, alive=pruning._alive):
        kept = alive(*layers)
        return kept & (np.arange(len(kept)) < len(kept) // 2)

    monkeypatch.setattr(pruning, "_alive", half_of_the_living)
    with pytest.raises(ExportError, match="does not match the module"):
        export(dense_net(), tmp_path, (36,))
    assert not (tmp_path / "model.ebm").exists()


def test_the_self_check_is_against_the_rounded_module(tmp_path, monkeypatch):
    """With the safeguards off, rounding ruins the head. That is reported, and is no mismatch."""
    monkeypatch.setattr(precision, "_LARGEST_ROUNDING_ERROR", 1.1)
    monkeypatch.setattr(pipeline, "_HARMLESS_DISTANCE", 1)
    layer, inputs = faint_layer()
    bundle = export(layer, tmp_path, inputs.shape[1:], pack=True, inputs=inputs)
    assert bundle.provenance["compression"]["input"]["rounding"]["changed"] > 0.3


def faint_layer():
    """Each weight is far within its noise, and together they are sure."""
    torch.manual_seed(0)
    layer, patterns = ebx.nn.VariationalLinear(2048, 3), torch.randn(3, 2048).sign()
    with torch.no_grad():
        layer.weight_mean.copy_(0.03 * patterns)
        layer.weight_rho.fill_(-1)
    return layer, 0.2 * patterns.repeat(30, 1) + 0.1 * torch.randn(90, 2048)


@pytest.mark.parametrize("guard", ["means", "predictions"])
def test_small_weights_with_large_variances_get_more_bits(guard, tmp_path, monkeypatch):
    layer, inputs = faint_layer()
    if guard == "predictions":
        monkeypatch.setattr(precision, "_LARGEST_ROUNDING_ERROR", 1.1)
    given = inputs if guard == "predictions" else None
    bundle = export(layer, tmp_path, inputs.shape[1:], pack=True, inputs=given)
    assert packed_layers(bundle)[0]["fraction_bits"] == 2
    assert bundle.provenance["compression"]["input"]["added_bits"][0] >= 3
    model = eb.load(tmp_path / "model.ebm")
    assert [model.predict(input=x.numpy()).label for x in inputs[:6]] == list("012012")


def test_variational_heads_are_packed_on_request(tmp_path):
    from bayesian_torch.layers import LinearFlipout

    for module in (ebx.nn.three_layer_head(64, 4, (32, 16)), LinearFlipout(64, 32)):
        plain = export(module, tmp_path, (64,)).modalities["input"].head
        packed = export(module, tmp_path, (64,), pack=True).modalities["input"].head
        assert not isinstance(plain, PackedHead)
        first, rounded, stored = plain.layers[0], packed.unpack().layers[0], packed.layers[0]
        assert isinstance(stored, PackedLayer)
        assert stored.stored_bytes < 0.3 * (first.weight_mean.nbytes + first.weight_std.nbytes)
        assert np.abs(rounded.weight_mean - first.weight_mean).max() <= stored.means.step / 2
        np.testing.assert_allclose(rounded.weight_std, first.weight_std, rtol=0.05)


def test_packing_can_be_declined(tmp_path):
    head = export(convolutional_net(), tmp_path, (3, 8, 8), pack=False).modalities["input"].head
    assert [type(it) for it in head.layers[:2]] == [Convolution, Winners]
    assert [len(it.bias_mean) for it in head.layers if isinstance(it, Convolution | Dense)] == [
        4,
        3,
        8,
        4,
    ]


def test_a_head_that_is_no_chain_is_exported_at_full_size(tmp_path):
    module = thinned(OwnNet(residual=True))
    with pytest.warns(UserWarning, match="stored at full size"):
        assert isinstance(export(module, tmp_path, (3, 8, 8)).modalities["input"].head, GraphHead)
    with pytest.raises(ExportError, match="cannot be packed: it is not a chain"):
        export(module, tmp_path, (3, 8, 8), pack=True)


def test_blocks_too_large_for_the_kernels_are_exported_at_full_size(tmp_path):
    with pytest.warns(UserWarning, match="up to 16 units a block"):
        bundle = export(ebx.nn.lwta_head(8, 3, (34,), units=17), tmp_path, (8,))
    assert isinstance(bundle.modalities["input"].head, GraphHead)


@pytest.mark.parametrize(("kernel", "kind"), [(3, PackedHead), (2, GraphHead)])
@pytest.mark.filterwarnings("ignore:.*(at full size|even kernel)")
def test_same_padding_is_packed_where_both_sides_get_as_much(kernel, kind, tmp_path):
    maps = StickBreakingConv2d(1, 4, 3), nn.Conv2d(4, 2, kernel, padding="same")
    module = nn.Sequential(*maps, nn.Flatten(), StickBreakingLinear(32, 3, units=1))
    assert isinstance(export(module, tmp_path, (1, 6, 6)).modalities["input"].head, kind)


@pytest.mark.parametrize("pack", [None, False])
def test_open_gates_that_lead_nowhere_are_refused(pack, tmp_path):
    first, last = module = ebx.nn.lwta_head(8, 3, (4,))
    first.gate_logit.data[0] = last.gate_logit.data[:, 2:] = -9
    with pytest.raises(ExportError, match=r"Layer '0'.* do not depend on the input"):
        export(module, tmp_path, (8,), pack=pack)


def test_a_checkpoint_saved_after_pruning_loads_into_the_full_network(tmp_path):
    trained = ebx.nn.prune(convolutional_net())
    trained[-1].bias_mean.data += torch.arange(4)
    torch.save(trained.state_dict(), tmp_path / "pruned.pt")
    options = ["--shape", "3,8,8", "--checkpoint", tmp_path / "pruned.pt", "-o", tmp_path / "m.ebm"]
    command = ["export", f"{__name__}:convolutional_net", *map(str, options)]
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    loaded, direct = read_bundle(tmp_path / "m.ebm"), export(trained, tmp_path, (3, 8, 8))
    assert [(it["outputs"], it["original_outputs"]) for it in packed_layers(loaded)] == [
        (4, 6), (3, 4), (8, 8), (4, 4),
    ]  # fmt: skip
    found, expected = (it.modalities["input"].head.layers[-1] for it in (loaded, direct))
    np.testing.assert_array_equal(found.bias_mean, expected.bias_mean)


@pytest.mark.parametrize("other", [(8, 2, (8,)), (6, 3, (8,)), (8, 3, (10,)), (8, 3, (8,), 4)])
def test_a_checkpoint_that_pruning_cannot_explain_is_refused(other, tmp_path):
    torch.save(ebx.nn.lwta_head(*other).state_dict(), tmp_path / "other.pt")
    with pytest.raises(InputError, match="does not fit Sequential: size mismatch"):
        load_weights(ebx.nn.lwta_head(8, 3, (8,)), tmp_path / "other.pt")


def test_what_cannot_be_packed_is_refused(tmp_path):
    with pytest.raises(ExportError, match="no Gaussian weights"):
        export(ebx.nn.three_layer_head(8, 3, (4,), "dropout"), tmp_path, (8,), pack=True)
    with pytest.raises(ExportError, match=r"Layer '0'.* every gate closed"):
        export(thinned(ebx.nn.lwta_head(8, 3, (4,)), share=1), tmp_path, (8,))
    with pytest.raises(
        InputError, match=r"examples of shape \(36,\), got float32 of shape \(3, 5\)"
    ):
        export(dense_net(), tmp_path, (36,), inputs=torch.rand(3, 5))


def test_a_packed_bundle_becomes_a_standard_graph(tmp_path):
    write_onnx(export(convolutional_net(), tmp_path, (3, 8, 8)), tmp_path / "model.onnx", 8)
    assert (tmp_path / "model.onnx").exists()  # only once it has matched the runtime


def test_the_commands_report_the_cost_and_what_was_kept(tmp_path):
    np.save(tmp_path / "inputs.npy", np.random.default_rng(0).random((70, 36)))
    path = str(tmp_path / "model.ebm")
    options = ["--shape", "36", "--inputs", str(tmp_path / "inputs.npy"), "-o", path]
    run = CliRunner().invoke
    exported = run(main, ["export", f"{__name__}:dense_net", *options])
    assert "on 70 inputs: pruning 0.000" in exported.output
    assert "inputs 34 of 36, units 14 of 16" in run(main, ["inspect", path]).output
    described = json.loads(run(main, ["inspect", path, "--json"]).stdout)
    assert described["modalities"]["input"]["head"]["layers"][0]["std_bits"] == 4
    assert (
        "--pack and --inputs go with"
        in run(main, ["export", path, "--pack", "-o", path + "2"]).output
    )
