import json
import zipfile

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.bundle import (
    FORMAT_VERSION,
    Activation,
    ArrayInput,
    Bundle,
    Dense,
    Graph,
    LayerHead,
    Modality,
    archive,
    read_bundle,
    write_bundle,
)

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
BIAS = np.ones(2, np.float32)


def small(backbone=None, labels=("a", "猫 <b>")):
    head = LayerHead(3, (Activation("relu"), Dense(WEIGHT, BIAS, WEIGHT / 7)))
    modalities = {"input": Modality(ArrayInput((3,)), head, backbone)}
    return Bundle(labels, modalities, provenance={"score": np.float32(0.5), "tiny": 1e-300})


@pytest.fixture
def path(tmp_path):
    write_bundle(small(Graph(b"<xml/>", b"weights")), tmp_path / "model.ebm")
    return tmp_path / "model.ebm"


def rewrite(path, change):
    with zipfile.ZipFile(path) as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target:
        for name, content in members.items():
            target.writestr(name, content)


def edit_manifest(path, change):
    def edit(members):
        manifest = json.loads(members["manifest.json"])
        change(manifest)
        members["manifest.json"] = json.dumps(manifest).encode()

    rewrite(path, edit)


def test_a_bundle_comes_back_as_it_was_written(path):
    bundle = read_bundle(path)
    modality = bundle.modalities["input"]
    assert bundle.labels == ("a", "猫 <b>")
    assert bundle.provenance == {"score": 0.5, "tiny": 1e-300}
    assert (modality.backbone.xml, modality.backbone.weights) == (b"<xml/>", b"weights")
    assert np.array_equal(modality.head.layers[1].weight_std, WEIGHT / 7)
    assert modality.head.layers[1].bias_std is None


def test_repacking_does_no_harm(path):
    edit_manifest(path, lambda manifest: None)
    assert read_bundle(path).labels[0] == "a"


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(eb.BundleError, match="truncated"):
            read_bundle(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path, tmp_path):
    whole, refused = path.read_bytes(), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            write_bundle(read_bundle(path), tmp_path / "again.ebm")
        except eb.BundleError:
            refused += 1
        else:
            assert (tmp_path / "again.ebm").read_bytes() == whole
    assert refused > len(whole) / 2


@pytest.mark.parametrize("member", ["tensors.safetensors", "graphs/0.xml", "graphs/0.bin"])
def test_an_altered_or_missing_member_is_named(path, member):
    rewrite(path, lambda members: members.update({member: members[member][:-1] + b"!"}))
    with pytest.raises(eb.BundleError, match=f"{member} does not match its checksum"):
        read_bundle(path)
    rewrite(path, lambda members: members.pop(member))
    with pytest.raises(eb.BundleError, match=f"{member} is missing"):
        read_bundle(path)


def test_an_altered_manifest_is_refused(path):
    edit_manifest(path, lambda manifest: manifest["model"]["labels"].reverse())
    with pytest.raises(eb.BundleError, match="manifest does not match its checksum"):
        read_bundle(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    edit_manifest(path, lambda it: it.update(format_version=FORMAT_VERSION + 1, model=None))
    with pytest.raises(eb.BundleError, match=r"newer.*Upgrade"):
        read_bundle(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model["labels"].append("c"), "2 outputs for 3 labels"),
        (lambda model: model["modalities"]["input"]["head"].update(features=4), "takes 3 values"),
        (lambda model: model["modalities"]["input"]["input"].update(shape=[-3]), "input shape"),
        (lambda model: model.update(modalities={}), "at least one modality"),
        (lambda model: model.update(labels=7), "Expected `array`"),
    ],
)
def test_sound_checksums_do_not_excuse_unsound_contents(path, change, cause):
    def forge(manifest):
        change(manifest["model"])
        manifest["checksums"]["model"] = archive._digest_json(manifest["model"])

    edit_manifest(path, forge)
    with pytest.raises(eb.BundleError, match=cause):
        read_bundle(path)


@pytest.mark.parametrize(
    ("std", "cause"),
    [
        (WEIGHT * np.nan, "NaN"),
        (-WEIGHT, "negative"),
        (WEIGHT.T, "shape"),
        (WEIGHT * 1j, "float32"),
    ],
)
def test_a_layer_checks_its_tensors(std, cause):
    with pytest.raises(eb.BundleError, match=cause):
        Dense(WEIGHT, BIAS, std)


def test_a_bundle_over_the_limit_is_neither_read_nor_written(path, monkeypatch):
    rewrite(path, lambda members: members.update(padding=bytes(3 << 20)))
    before = path.read_bytes()
    monkeypatch.setattr(archive, "MAX_BUNDLE_BYTES", 2 << 20)
    with pytest.raises(eb.BundleError, match="3 MiB, over the limit of 2"):
        read_bundle(path)
    with pytest.raises(eb.BundleError, match="over the limit"):
        write_bundle(small(Graph(b"", bytes(3 << 20))), path)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def disk_full(*arguments):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_bundle(small(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_other_things_are_not_bundles(tmp_path):
    with pytest.raises(eb.BundleError, match="No such file"):
        eb.load(tmp_path / "absent.ebm")
    with pytest.raises(eb.BundleError, match="directory"):
        eb.load(tmp_path)
    np.savez(tmp_path / "arrays.npz", x=WEIGHT)
    with pytest.raises(eb.BundleError, match="not a bundle"):
        eb.load(tmp_path / "arrays.npz")
