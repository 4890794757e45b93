"""Records one pass of a module as an OpenVINO graph."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from edgebayes.compute import ov
from edgebayes.errors import ExportError
from edgebayes_export.importing.draws import Draw, ReplayedNoise
from edgebayes_export.importing.folding import fold_constants
from edgebayes_export.importing.peers import drawing_weights
from edgebayes_export.importing.probe import Probe, describe_layer
from edgebayes_export.nn.outputs import logits_of
from edgebayes_export.nn.stick_breaking import StickBreakingLayer


@dataclass(frozen=True)
class Traced:
    """`model` takes the input, then one tensor for each of `draws`. Its shapes are static."""

    module: nn.Module
    adapter: nn.Module  # from the graph's input to the module's
    model: ov.Model
    draws: tuple[Draw, ...]

    @property
    def stick_breaking(self) -> set[str]:
        """The names of the stick-breaking layers that a pass runs."""
        names = {draw.layer for draw in self.draws}
        return {it for it in names if isinstance(self.module.get_submodule(it), StickBreakingLayer)}

    def replay(self, x: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """What the module itself gives on the same inputs as `model`."""
        with drawing_weights(self.module):
            return _OnePass(self.module, self.adapter)(x, *noise)


class _OnePass(nn.Module):
    def __init__(self, module: nn.Module, adapter: nn.Module) -> None:
        super().__init__()
        self.source, self.adapter = module, adapter
        self.training = False

    def forward(self, x: Tensor, *noise: Tensor) -> Tensor:
        with ReplayedNoise(noise):
            return logits_of(self.source(self.adapter(x.clone())))


def trace(module: nn.Module, example: Tensor, adapter: nn.Module | None = None) -> Traced:
    """Convert a prepared module, or refuse by name the layer that a graph cannot stand for."""
    adapter = adapter or nn.Identity()
    adapted = adapter(example)
    with drawing_weights(module), warnings.catch_warnings():
        probe = Probe(module, adapted)
        _refuse_hidden_randomness(probe, Probe(module, adapted))
        _refuse_branches(module, adapted, probe)
        logits_of(probe.output)
        warnings.simplefilter("ignore")  # the probe has answered what the tracer would warn of
        model = _convert(_OnePass(module, adapter), (example, *probe.noise))
    return Traced(module, adapter, model, tuple(probe.draws))


def _refuse_hidden_randomness(probe: Probe, again: Probe) -> None:
    changed = (
        name
        for (name, first), (other, second) in zip(probe.checksums, again.checksums, strict=False)
        if name != other or not np.allclose(first, second, rtol=1e-6, atol=0)
    )
    for name in (*probe.foreign_randomness, *changed):
        raise ExportError(
            f"{probe.describe(name)} varies from call to call in a way that cannot be exported, "
            "and a graph would freeze it. Its noise must come from dropout or from torch's "
            "normal, uniform or Bernoulli functions. If it should not sample, call its eval()."
        )


def _refuse_branches(module: nn.Module, example: Tensor, probe: Probe) -> None:
    for index, name in enumerate(probe.reads):
        try:
            Probe(module, example, inverted=index)
        except ExportError:
            continue  # the other branch raises, so this is an assertion
        raise ExportError(
            f"{probe.describe(name)} takes a tensor's value into Python (by `if`, `.item()` or "
            "`.numpy()`), and a graph would keep the example's value for every input. "
            "Compute with tensors instead, as `torch.where` does."
        )


def _convert(one_pass: _OnePass, inputs: tuple[Tensor, ...]) -> ov.Model:
    script = None
    try:
        script = torch.jit.trace(one_pass, inputs, check_trace=False)
        ports = [(list(x.shape), ov.Type(x.numpy().dtype)) for x in inputs]
        model = ov.convert_model(script, example_input=inputs, input=ports)
    except Exception as error:  # OpenVINO's front end has no common base for its errors
        raise ExportError(_explain(one_pass.source, script, str(error))) from error
    return fold_constants(model)


def _explain(module: nn.Module, script: torch.jit.ScriptModule | None, report: str) -> str:
    summary = report.rpartition("Summary:")[2]
    missing = set(re.findall(r"\w+::\w+", summary))
    for node in script.inlined_graph.nodes() if script else ():
        if node.kind() in missing:
            name = node.scopeName().rpartition("/")[2].removeprefix("__module.source").lstrip(".")
            return (
                f"{describe_layer(module, name)} uses {node.kind()}, which OpenVINO cannot convert."
            )
    return f"OpenVINO cannot convert the module: {summary.strip()[:500]}"
