"""The packed head: its bits, its checks, and the pruning and precision that lead to it."""

import numpy as np
import pytest

from edgebayes.bundle import (
    Activation,
    Affine,
    ArrayInput,
    Bundle,
    Dense,
    LayerHead,
    Modality,
    PackedHead,
    Winners,
    read_bundle,
    write_bundle,
)
from edgebayes.bundle.packed import Grid, Maps, PackedLayer, pack_bits, unpack_bits
from edgebayes.errors import BundleError
from edgebayes.head import Sampling
from edgebayes.head.engines import open_engine
from edgebayes.head.graph_engine import GraphEngine
from edgebayes_export.compression import compress, remove_dead_units
from edgebayes_export.compression.precision import fraction_bits


def bits(*values):
    return np.array(values, np.uint8)


def floats(values):
    return np.array(values, np.float32)


def by_hand():
    """Two blocks on three inputs. Input 1 is unread, and block 1 does not read input 0."""
    return PackedLayer(
        shape=(4, 3),
        units=2,
        read=bits(0b101),
        gates=bits(0b1011),
        means=Grid(-1.0, 0.5, 3, bits(0b10_001_000, 0b1_100_011_0, 0b11)),
        log_stds=Grid(-2.0, 1.0, 1, bits(0b100001)),
        bias_mean=floats([0, 1, 2, 3]),
        original=(6, 3),
    )


def sparse(outputs, inputs):
    return PackedLayer(
        shape=(outputs, inputs),
        read=np.zeros(inputs // 8, np.uint8),
        means=Grid(0.0, 1.0, 1, bits()),
        bias_mean=np.zeros(outputs, np.float32),
        original=(outputs, inputs),
    )


@pytest.mark.parametrize("width", [1, 3, 8, 13, 25, 32])
def test_codes_take_exactly_their_bits(width):
    codes = np.random.default_rng(0).integers(2**width, size=101)
    packed = pack_bits(codes, width)
    assert int.from_bytes(packed, "little") == sum(int(c) << width * i for i, c in enumerate(codes))
    assert len(packed) == -(-101 * width // 8)
    np.testing.assert_array_equal(unpack_bits(packed, 101, width), codes)


def test_a_layer_unpacks_as_the_format_says(tmp_path):
    modality = Modality(ArrayInput((3,)), PackedHead(3, (by_hand(), Winners(2))))
    write_bundle(Bundle(tuple("abcd"), {"x": modality}), tmp_path / "m.ebm")
    head = read_bundle(tmp_path / "m.ebm").modalities["x"].head
    layer = head.unpack().layers[0]
    means = [[-1, 0, -0.5], [0, 0, 0.5], [0, 0, 1], [0, 0, 2.5]]
    np.testing.assert_array_equal(layer.weight_mean, means)
    high, low = np.exp([-1, -2])
    stds = [[high, 0, low], [low, 0, low], [0, 0, low], [0, 0, high]]
    np.testing.assert_allclose(layer.weight_std, stds, rtol=1e-6)

    engines = open_engine(head, Sampling(8)), GraphEngine(head, Sampling(8))
    native, graph = (engine.logits(floats([[1, 2, 3]])) for engine in engines)
    np.testing.assert_allclose(native, graph, atol=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (4, 3, 1)}, "need 2 positive lengths"),
        ({"shape": (4, 2**40)}, "may number up to"),
        ({"maps": Maps(3, 3)}, "need 4 positive lengths"),
        ({"units": 3}, "do not divide"),
        ({"units": 0}, "do not divide"),
        ({"original": (2, 3)}, "cannot have been pruned"),
        ({"fraction_bits": 24}, "fraction_bits"),
        ({"read": bits(5, 0)}, "read must be 1 bytes"),
        ({"read": floats([5])}, "read must be 1 bytes"),
        ({"read": bits(0b1001)}, "bits set past its end"),
        ({"gates": bits(0b0001)}, "the means must be 1 bytes"),
        ({"bias_mean": floats([0, 1])}, "bias_mean"),
        ({"bias_std": floats([1, 1, 1, -1])}, "negative"),
        ({"means": Grid(np.nan, 1.0, 1, bits(0))}, "must lie within"),
        ({"means": Grid(0.0, 1e39, 1, bits(0))}, "must lie within"),
        ({"log_stds": Grid(99.0, 1.0, 1, bits(0))}, "must lie within"),
        ({"shape": (4, 5), "original": (4, 5)}, "takes 5 values but is given 3"),
    ],
)
def test_an_inconsistent_layer_is_refused(change, message):
    with pytest.raises(BundleError, match=message):
        PackedHead(
            3,
            (
                PackedLayer(
                    **{
                        name: change.get(name, getattr(by_hand(), name))
                        for name in PackedLayer.__struct_fields__
                    }
                ),
            ),
        )


def test_a_small_file_cannot_demand_much_memory():
    with pytest.raises(BundleError, match="would unpack to 67,108,864 weights"):
        PackedHead(2**16, (sparse(2**10, 2**16),))
    modality = Modality(ArrayInput((2**12,)), PackedHead(2**12, (sparse(2**10, 2**12),)))
    with pytest.raises(BundleError, match="would unpack to 8,388,608 weights"):
        Bundle(tuple(map(str, range(2**10))), {"a": modality, "b": modality})


def test_the_rule_counts_the_places_above_twice_the_variance():
    stds = np.exp(np.random.default_rng(0).uniform(-10, 1, 50)).astype(np.float32)
    counts = [sum(2 * float(std) ** 2 < 2.0**-i for i in range(1, 24)) for std in stds]
    assert [fraction_bits(std[None]) for std in stds] == counts
    assert fraction_bits(stds) == np.ceil(np.mean(counts))
    assert fraction_bits(floats([0.5, 0.25])) == 1  # 0 and 2: the inequality is strict


@pytest.mark.parametrize(
    ("between", "kept"),
    [
        (Activation("relu"), 2),
        (Activation("sigmoid"), 3),
        (Affine(floats([1, 2, 3, 4]), floats([1, 0, 1, 0])), 2),
        (Affine(floats([1, 2, 3, 4]), floats([0, 1, 0, 0])), 3),
    ],
)
def test_only_units_that_cannot_matter_are_removed(between, kept):
    """Unit 0 is unread, unit 1 is always 0, and unit 2 is its bias."""
    first = Dense(floats([[1, 2], [0, 0], [0, 0], [3, 4]]), floats([1, 0, 1, 0]))
    last = Dense(floats([[0, 1, 2, 3], [0, -2, 1, 0]]), floats([0, 0]))
    head = LayerHead(2, (first, between, last))
    pruned = remove_dead_units(head)
    assert pruned.widths[1] == kept
    before, after = (open_engine(it, Sampling(1)).logits(floats([[1, 2]])) for it in (head, pruned))
    np.testing.assert_allclose(after, before, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e6])
def test_weights_of_any_size_survive_packing(size):
    rng = np.random.default_rng(0)
    mean, std = (
        floats(size * rng.normal(size=(4, 50))),
        floats(np.exp(rng.uniform(-14, 0, (4, 50)))),
    )
    head = LayerHead(50, (Dense(mean, floats([0] * 4), std),))
    (layer,) = compress(head, floats(rng.normal(size=(8, 50)))).head.unpack().layers
    assert np.linalg.norm(layer.weight_mean - mean) <= 0.1 * np.linalg.norm(mean)
    assert np.abs(np.log(layer.weight_std / std)).max() <= 0.25
