"""Stopping early: fewer passes, the same decisions, and nothing that depends on the other rows."""

import numpy as np
import pytest

import edgebayes as eb
from edgebayes.bundle import (
    Activation,
    ArrayInput,
    Bundle,
    Convolution,
    Dense,
    Dropout,
    LayerHead,
    Modality,
    Trust,
    Winners,
)
from edgebayes.fusion import Evidence, decide
from edgebayes.head import SIMD_LEVELS, NativeEngine, Sampling, capped_simd, summarise
from edgebayes.head.graph_engine import GraphEngine
from edgebayes.head.graph_layers import as_graph_head
from edgebayes.runtime.stopping import hear_until_settled
from edgebayes.runtime.verdict import Judge
from live import toy

LABELS = ("a", "b", "c")
SAMPLES = 1000


def echo(noise=0.1, copies=200):
    """A costly head whose logits are its three inputs, if those are positive, and noise."""
    spread = np.tile(np.eye(3, dtype="f"), (copies, 1))
    hidden = Dense(spread, np.zeros(len(spread), "f"), np.full_like(spread, 0.01))
    last = Dense(spread.T / copies, np.zeros(3, "f"), bias_std=np.full(3, noise, "f"))
    return LayerHead(3, (hidden, Activation("relu"), last))


def bundle_of(*heads):
    weights = zip(heads, ("input", "other"), (1.0, 0.4), strict=False)
    modalities = {
        name: Modality(ArrayInput((3,)), head, trust=Trust(weight=weight))
        for head, name, weight in weights
    }
    return Bundle(LABELS, modalities)


def decisions(predictions):
    return [(it.label, it.certain) for it in predictions]


def small_heads():
    random = np.random.default_rng(0)

    def gaussians(*shape):
        mean = random.standard_normal(shape, "f") / 3
        return {"weight_mean": mean, "bias_mean": np.zeros(shape[0], "f"), "weight_std": abs(mean)}

    maps = Convolution(**gaussians(4, 1, 3, 3), height=4, width=4)
    first, last = Dense(**gaussians(16, 16)), Dense(**gaussians(3, 16))
    return {
        "dense": LayerHead(16, (first, Activation("relu"), last)),
        "maps": LayerHead(16, (maps, Winners(2, 4), Dropout(0.2), last)),
        "noiseless": LayerHead(16, (Dense(last.weight_mean, last.bias_mean),)),
    }


@pytest.mark.parametrize("samples", [40, 203])
@pytest.mark.parametrize("head", small_heads().values(), ids=small_heads())
@pytest.mark.parametrize("level", [*SIMD_LEVELS, "graph"])
def test_the_parts_of_a_run_are_the_passes_of_the_whole(level, head, samples):
    sampling = Sampling(samples, early_stop=True)
    with capped_simd("baseline" if level == "graph" else level):
        engine = (GraphEngine if level == "graph" else NativeEngine)(head, sampling)
    rows = np.random.default_rng(1).standard_normal((3, 16), "f")
    ends = (0, *sampling.looks, samples)
    spans = list(map(range, ends, ends[1:]))
    whole = NativeEngine(head, Sampling(samples)).logits(rows)
    parts = np.concatenate([engine.logits(rows, it) for it in spans], axis=1)
    assert len(spans) > 2
    np.testing.assert_allclose(parts, whole, atol=0.02 * whole.std(axis=1).max() + 1e-3)
    means = [engine.summarise(rows, it).probabilities * len(it) / samples for it in spans]
    np.testing.assert_allclose(sum(means), engine.summarise(rows).probabilities, atol=2e-3)
    with pytest.raises(eb.InputError, match="passes must start and stop"):
        engine.logits(rows, range(3, 16))


@pytest.mark.parametrize("kind", ["native", "graph", "fused", "averaged"])
def test_it_saves_passes_and_keeps_decisions(kind):
    head = echo(0.7, 400)
    heads = {"native": [head], "graph": [as_graph_head(head)]}.get(kind, [head, head])
    bundle, fusion = bundle_of(*heads), "average" if kind == "averaged" else "calibrated"
    rows = np.random.default_rng(0).uniform(0, 12, (60, 3)).astype("f")
    inputs = dict.fromkeys(bundle.modalities, rows)
    model = eb.Model(bundle, samples=SAMPLES, early_stop=True, fusion=fusion)
    early = model.predict_batch(**inputs)
    full = eb.Model(bundle, samples=SAMPLES, fusion=fusion).predict_batch(**inputs)
    assert decisions(early) == decisions(full)
    assert len(set(decisions(full))) == 6
    assert {it.passes for it in full} == {SAMPLES}
    assert np.mean([it.passes for it in early]) < 0.3 * SAMPLES
    assert len({it.passes for it in early}) > 2

    for index, batched in enumerate(early[:20]):
        alone = model.predict(**dict.fromkeys(inputs, rows[index]))
        assert alone.passes == batched.passes == alone.to_dict()["passes"]
        np.testing.assert_allclose(alone.probabilities, batched.probabilities, atol=1e-6)
        passes = model.sample(input=rows[index])["input"]
        assert len(passes) == SAMPLES
        used, belief = summarise(passes[None, : alone.passes]), alone.modalities["input"]
        np.testing.assert_allclose(belief.probabilities, used.probabilities[0], atol=2e-3)
        assert belief.mutual_information == pytest.approx(used.mutual_information[0], abs=2e-3)


def test_a_tie_and_a_confidence_at_the_gate_take_every_pass():
    model = eb.Model(bundle_of(echo(copies=400)), samples=SAMPLES, early_stop=True)
    rows = np.float32([[9, 9, 0], [1 + np.log(38), 1, 1], [12, 0, 0], [2, 1, 1]])
    tie, at_gate, clear, doubtful = model.predict_batch(input=rows)
    assert (tie.passes, at_gate.passes) == (SAMPLES, SAMPLES)
    assert (clear.passes, clear.certain) == (doubtful.passes, not doubtful.certain) == (64, True)


@pytest.mark.parametrize("share", [0.48, 0.52, 0.9, 0.94, 0.96])
def test_passes_of_all_or_nothing_near_a_border_seldom_mislead(share):
    """Such passes have the greatest variance that their mean allows."""
    votes = np.random.default_rng(0).random((2000, SAMPLES)) < share
    passes = np.stack([votes, ~votes, np.zeros_like(votes)], axis=2).astype("f")

    def hear(rows, span):
        chosen = passes[rows, span.start : span.stop]
        evidence = Evidence.absent(len(chosen), 1, 3)
        evidence.enter(0, summarise(chosen), -np.inf)
        return evidence

    judge = Judge(bundle_of(echo()), "calibrated", decide(None, "calibrated"))
    evidence, _ = hear_until_settled(hear, judge, Sampling(SAMPLES, early_stop=True))
    early, full = evidence.probabilities[:, 0, 0], votes.mean(axis=1)
    assert (
        np.mean(np.digitize(early, [0.4995, 0.9505]) != np.digitize(full, [0.4995, 0.9505])) < 0.04
    )


def test_every_pass_runs_where_stopping_cannot_help():
    row, head = np.float32([12, 0, 0]), echo(copies=400)
    cheap = eb.Model(bundle_of(head), early_stop=True)
    gated = eb.Model(bundle_of(head, head), samples=SAMPLES, early_stop=True, fusion="threshold")
    assert cheap.predict(input=row).passes == 40
    assert gated.predict(input=row, other=row).passes == SAMPLES
    with pytest.raises(eb.InputError, match="early_stop must be True or False"):
        eb.Model(bundle_of(head), early_stop="yes")


def test_clips_and_streams_stop_early_too(tmp_path, monkeypatch):
    monkeypatch.setattr("edgebayes.runtime.stopping._LEAST_VALUES", 0)
    monkeypatch.setattr("edgebayes.runtime.passes._MOST_WAITING", 2)
    clip = toy.write_scenes(tmp_path / "red.mp4", [("red", 3)])
    full, early = (eb.Model(toy.bundle(), early_stop=it) for it in (False, True))
    answers = [early.predict(clip), *early.stream(clip)]
    assert decisions(answers) == decisions([full.predict(clip), *full.stream(clip)])
    assert max(it.passes for it in answers) < 40
    np.testing.assert_allclose(early.sample(clip)["audio"], full.sample(clip)["audio"], atol=1e-6)
    assert early.predict(audio=np.zeros(8000), sample_rate=8000).passes == 0


@pytest.mark.parametrize("heads", [1, 2])
def test_bad_features_are_still_refused(heads):
    model = eb.Model(bundle_of(*[echo(copies=400)] * heads), samples=SAMPLES, early_stop=True)
    row = np.float32([np.nan, 0, 0])
    with pytest.raises(eb.InputError, match="NaN"):
        model.predict(input=row)
    with pytest.raises(eb.InputError, match="NaN"):
        model.predict_batch(input=[row, row])
