"""Bundles whose checksums are sound and whose contents are not."""

import copy
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgebayes as eb
from bundle.fuzzer import SPECIMENS, make_case, try_bundle
from bundle.mutations import Forgery
from bundle.specimens import answer_of
from edgebayes.bundle import read_bundle, write_bundle
from edgebayes.bundle.packed import pack_bits, unpack_bits
from edgebayes.compute import CompiledGraph, ov, store_graph

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("forgeries") / "forged.ebm"


def refuse(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(eb.BundleError, match=cause):
        eb.load(path)


@settings(seeded, max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_a_mutated_bundle_is_refused_or_predicts_and_can_be_written_again(path, seed):
    name, content, _ = make_case(seed, ("layers", "packed", "sequence"))
    path.write_bytes(content)
    if try_bundle(path, name) == "predicted":
        write_bundle(read_bundle(path), again := path.with_name("again.ebm"))
        write_bundle(read_bundle(again), path)
        assert path.read_bytes() == again.read_bytes()


@seeded
@given(data=st.data(), width=st.integers(1, 32))
def test_packed_bits_are_one_little_endian_number(data, width):
    codes = data.draw(st.lists(st.integers(0, 2**width - 1), max_size=40))
    number = sum(code << width * index for index, code in enumerate(codes))
    packed = pack_bits(np.array(codes, np.uint32), width)
    assert packed.tobytes() == number.to_bytes(-(-width * len(codes) // 8), "little")
    assert unpack_bits(packed, len(codes), width).tolist() == codes


def test_a_small_file_does_not_inflate_without_bound(path):
    forgery = Forgery(SPECIMENS["graph"])
    refuse(path, forgery.sealed(zipfile.ZIP_BZIP2), "other than deflate")
    forgery.members["graphs/0.bin"] += bytes(2**26)
    refuse(path, forgery.sealed(zipfile.ZIP_DEFLATED), "would inflate")


@pytest.mark.parametrize("name", ["layers", "graph"])
def test_a_tensor_or_graph_is_used_once(path, name):
    forgery = Forgery(SPECIMENS[name])
    forgery.model["modalities"]["copy"] = forgery.model["modalities"]["input"]
    refuse(path, forgery.sealed(), "used twice")


def test_modalities_are_limited_though_they_take_no_room(path):
    forgery = Forgery(SPECIMENS["layers"])
    empty = {"type": "layers", "features": 3, "layers": []}
    modality = {"input": {"type": "array", "shape": [3]}, "head": empty}
    forgery.model["modalities"] = {str(index): copy.copy(modality) for index in range(65)}
    refuse(path, forgery.sealed(), "up to 64 modalities")


def test_a_tensor_type_that_numpy_lacks_is_named(path):
    forgery = Forgery(SPECIMENS["layers"])
    header = b'{"0":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}'
    forgery.members["tensors.safetensors"] = len(header).to_bytes(8, "little") + header + b"\0"
    refuse(path, forgery.sealed(), "type that NumPy lacks")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda it: it.model["calibration"].update(error_rate=7.0), "between 0 and 1"),
        (lambda it: it.model["modalities"]["audio"]["trust"].update(weight=1e300), "weight must"),
        (lambda it: it.put_tensor(it.model["trained_on"], np.zeros((2, 2))), "trained_on"),
    ],
)
def test_calibration_is_checked(path, change, cause):
    change(forgery := Forgery(SPECIMENS["media"]))
    refuse(path, forgery.sealed(), cause)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_distance_that_overflows_is_unfamiliar(path):
    forgery = Forgery(SPECIMENS["media"])
    name = forgery.model["modalities"]["audio"]["trust"]["familiarity"]["directions"]
    forgery.put_tensor(name, np.full_like(forgery.tensors[name], -3e38))
    path.write_bytes(forgery.sealed())
    answer = answer_of(path)
    assert answer["modalities"]["audio"]["reason"] == "unfamiliar"
    assert 0 <= answer["uncertainty"] <= 1


def test_a_small_graph_cannot_ask_for_a_huge_tensor():
    ops = ov.opset13
    value = ops.parameter([1], np.float32)
    graph = store_graph(ov.Model(ops.reduce_sum(ops.broadcast(value, [2**15] * 2), [0]), [value]))
    with pytest.raises(eb.BundleError, match="over the limit"):
        CompiledGraph(graph)
