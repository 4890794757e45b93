"""`bench` finds every stage of every kind of model."""

import json
import threading
import time

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import edgebayes as eb
from edgebayes.benchmarking.inputs import made_up
from edgebayes.bundle import read_bundle, write_bundle
from edgebayes.cli import main
from edgebayes.head.graph_layers import as_graph_head
from edgebayes.sequence import SequenceClassifier
from edgebayes.stopwatch import Stopwatch, stage
from evaluation.arrays import write_model
from live import toy

SENSORS = [f"{n} {it}" for n in ("video", "audio") for it in ("preprocessing", "backbone", "head")]


def test_a_stopwatch_leaves_out_inner_stages_and_sees_other_threads():
    def work():
        with stage("inner"):
            time.sleep(0.02)

    with Stopwatch({("outer", None): "outer", ("inner", None): "inner"}) as stopwatch:
        start = time.perf_counter()
        with stage("outer"), stage("unnamed"):
            work()
        elapsed, lap = time.perf_counter() - start, stopwatch.lap()
        assert lap["inner"] >= 0.02 and 0 < lap["outer"] <= elapsed - 0.02
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        assert list(stopwatch.lap()) == ["inner"]
    work()
    assert not stopwatch.lap()


def test_made_up_input_keeps_a_trained_model_busy(bundle):
    breakdown = eb.bench(bundle, seconds=0.01)
    assert list(breakdown.stages) == [*SENSORS, "familiarity", "fusion"]
    assert all(0 < it.mean_ms <= it.p99_ms for it in breakdown.stages.values())
    assert breakdown.without_evidence == {}
    assert (breakdown.passes, breakdown.real_time > 0) == (40, True)


def test_the_command_times_a_file_and_names_its_dead_sensor(tmp_path):
    write_bundle(toy.bundle(), path := tmp_path / "toy.ebm")
    clip = toy.write_scenes(tmp_path / "mute.mp4", [("red", 2)], audio=False)
    arguments = ["bench", str(path), "--file", str(clip), "--seconds", "0.05", "--samples", "7"]
    found = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)
    assert {"decoding", "video backbone"} <= found["stages"].keys()
    assert "audio backbone" not in found["stages"]
    assert found["without_evidence"] == {"audio missing": found["predictions"]}
    assert found["passes"] == 7
    words = CliRunner().invoke(main, arguments).stdout
    assert "video backbone (CPU)" in words and "times real time" in words


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("names", [("input",), ("left", "right")])
def test_arrays_have_heads_and_no_real_time(tmp_path, names, as_graph):
    path = write_model(tmp_path / "m.ebm", "abc", names)
    if as_graph:
        bundle = read_bundle(path)
        graphs = {n: replace(m, head=as_graph_head(m.head)) for n, m in bundle.modalities.items()}
        write_bundle(replace(bundle, modalities=graphs), path)
    breakdown = eb.bench(path, seconds=0.02)
    assert list(breakdown.stages) == [f"{it} head" for it in names] + ["fusion"] * (len(names) > 1)
    assert breakdown.real_time is None


def test_sequences_time_their_models(tmp_path):
    sequences = (
        np.random.default_rng(0).standard_normal((12, 30, 2)) + np.arange(12)[:, None, None] % 2
    )
    classifier = SequenceClassifier(seed=0).fit(list(sequences), ["a", "b"] * 6)
    write_bundle(eb.bundle_classifiers({"pose": classifier}), tmp_path / "m.ebm")
    breakdown = eb.bench(tmp_path / "m.ebm", seconds=0.02)
    assert {"pose HMMs", "pose head"} <= breakdown.stages.keys()
    assert breakdown.without_evidence == {}


def test_a_long_window_is_made_up_in_little_memory():
    video = made_up(toy.bundle(length=60, hop=60, names=["video"]))["video"]
    low, high = np.lib.array_utils.byte_bounds(video)
    assert len(video) > 60 * 30 and high - low < 2**25


def test_bad_arguments_are_named(tmp_path):
    path = write_model(tmp_path / "m.ebm", "abc")
    with pytest.raises(eb.InputError, match="seconds must be above 0"):
        eb.bench(path, seconds=0)
    with pytest.raises(eb.MediaError, match=r"absent\.npy"):
        eb.bench(path, tmp_path / "absent.npy")
