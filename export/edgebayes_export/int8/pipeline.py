"""Tries each backbone of a bundle in INT8, decides, and calibrates again."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from edgebayes.bundle import Bundle, Modality, read_bundle, write_bundle
from edgebayes.calibration import recalibrate
from edgebayes.compute import CompiledGraph
from edgebayes.dataset import (
    Example,
    Observed,
    label_indices,
    list_clips,
    observe_clips,
    was_trained_on,
    with_evidence,
)
from edgebayes.errors import ExportError, InputError
from edgebayes.features import Extractor
from edgebayes.files import StrPath, check_writable
from edgebayes.progress import Reporter
from edgebayes_export.int8.comparison import compare
from edgebayes_export.int8.graphs import (
    is_quantized,
    quantize_modality,
    record_inputs,
    time_backbones,
)

_LEAST_SPEEDUP = 1.1
_FEWEST_CLIPS_TO_REPLACE_CALIBRATION = 30


def quantize(bundle: StrPath, clips: StrPath, output: StrPath, *, quiet: bool = False) -> Bundle:
    """Write the file `bundle` to `output`, with each backbone in INT8 where `clips` show that to
    be faster and harmless. `provenance["int8"]` of the result holds what was measured."""
    check_writable(output)
    quantized = quantize_bundle(read_bundle(bundle), clips, Reporter(quiet))
    write_bundle(quantized, output)
    return quantized


def quantize_bundle(bundle: Bundle, clips: StrPath, reporter: Reporter) -> Bundle:
    """`quantize` in memory."""
    examples = list_clips(clips)
    label_indices(examples, bundle.labels)  # refuse a strange label before the slow part
    extractor = Extractor(bundle.backbones, bundle.windowing)
    observed = with_evidence(observe_clips(extractor, examples, reporter), reporter)
    if not observed:
        raise InputError(f"None of the clips in {clips} can be used for INT8.")
    fresh = sum(not was_trained_on(bundle, clip) for clip in observed)
    if fresh < len(observed):
        reporter.note(
            f"The model was trained on {len(observed) - fresh} of these {len(observed)} clips. "
            "Those flatter its scores, so they count only for agreement with the float model."
        )

    modalities, findings = _choose(bundle, extractor, observed, reporter)
    for name in modalities:
        _report(name, findings[name], reporter)
    provenance = bundle.provenance | {"int8": findings}
    bundle = replace(bundle, modalities=modalities, provenance=provenance)

    promised = bundle.calibration
    if promised and fresh < _FEWEST_CLIPS_TO_REPLACE_CALIBRATION:
        if not all(it["refused"] for it in findings.values()):
            reporter.note("The calibration is carried over, corrected for what INT8 changed.")
        return bundle
    reporter.note(f"Calibrating on {fresh} clips.")
    promises = (promised.error_rate, promised.coverage) if promised else ()
    return recalibrate(bundle, clips, reporter, *promises)


def _choose(
    bundle: Bundle, extractor: Extractor, observed: Sequence[Observed], reporter: Reporter
) -> tuple[dict[str, Modality], dict[str, dict[str, Any]]]:
    """The modalities to ship, and the findings on each: `refused` is why it is unchanged."""
    modalities = dict(bundle.modalities)
    examples = {name: _examples_with(name, observed) for name in modalities}
    findings: dict[str, dict[str, Any]] = {}
    in_float = {}
    for name, modality in modalities.items():
        if modality.backbone is None:
            findings[name] = {"refused": "it has no backbone"}
        elif is_quantized(modality.backbone):
            findings[name] = {"refused": "it is quantized already"}
        elif not examples[name]:
            findings[name] = {"refused": "none of the clips has it"}
        else:
            in_float[name] = CompiledGraph(modality.backbone)

    candidates, seconds = {}, {}
    for name, inputs in record_inputs(extractor, in_float, examples).items():
        reporter.note(f"Quantizing the {name} backbone on {len(inputs)} inputs.")
        try:
            candidates[name] = quantize_modality(modalities[name], inputs)
        except ExportError as error:
            findings[name] = {"refused": str(error)}
            continue
        seconds[name] = time_backbones([modalities[name], candidates[name]], inputs[0])
    if not candidates:
        return modalities, findings

    in_int8 = replace(bundle, modalities=modalities | candidates)
    trial = Extractor(in_int8.backbones, bundle.windowing)
    again = observe_clips(trial, [clip.example for clip in observed], reporter)
    for name, candidate in candidates.items():
        comparison, (before, after) = compare(bundle, name, observed, again), seconds[name]
        slow = "INT8 is not faster here" if before < _LEAST_SPEEDUP * after else None
        findings[name] = {
            "refused": comparison.harm() or slow,
            "agreement": comparison.agreement,
            "float": comparison.before.scores | _costs(modalities[name], before),
            "int8": comparison.after.scores | _costs(candidate, after),
        }
        if not findings[name]["refused"]:
            modalities[name] = replace(candidate, trust=comparison.carry_over(candidate.trust))
    return modalities, findings


def _examples_with(name: str, observed: Sequence[Observed]) -> list[Example]:
    return [
        clip.example
        for clip in observed
        if any(window.observations[name].features is not None for window in clip.windows)
    ]


def _costs(modality: Modality, seconds: float) -> dict[str, float]:
    assert modality.backbone
    return {"milliseconds": 1e3 * seconds, "megabytes": len(modality.backbone.weights) / 1e6}


def _report(name: str, findings: dict[str, Any], reporter: Reporter) -> None:
    refused = findings["refused"]
    reporter.note(f"{name} stays as it was: {refused}." if refused else f"{name} runs in INT8.")
    if "agreement" not in findings:
        return
    reporter.note(f"  {'':20}{'float':>10}{'INT8':>10}{'change':>10}")
    for measure, before in findings["float"].items():
        after = findings["int8"][measure]
        title = measure.replace("_", " ")
        reporter.note(f"  {title:20}{before:10.3f}{after:10.3f}{after - before:+10.3f}")
    reporter.note(f"  The label is the same in {findings['agreement']:.1%} of windows.")
