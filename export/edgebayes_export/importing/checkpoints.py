"""Trained weights from a file. Nothing in the file is executed."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from edgebayes.errors import InputError
from edgebayes.files import StrPath
from edgebayes_export.nn.pruning import prune_like

_CONTAINERS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")  # of DataParallel and torch.compile


def load_weights(module: nn.Module, path: StrPath, ignore: tuple[str, ...] = ()) -> None:
    """Fill all of `module` from a checkpoint, but for the file's keys that start with `ignore`."""
    weights = _read(Path(path))
    if weights.keys() != module.state_dict().keys():
        weights = {_WRAPPERS.sub("", key): value for key, value in weights.items()}
    weights = {key: value for key, value in weights.items() if not key.startswith(ignore)}
    prune_like(module, weights)
    try:
        missing, unexpected = module.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path} does not fit {type(module).__name__}: {cause}") from error
    for keys, fault in ((missing, "lacks"), (unexpected, "has no place for")):
        if keys:
            subject = "it" if keys is missing else "the module"
            more = f" and {len(keys) - 3} more" if keys[3:] else ""
            raise InputError(
                f"{path} does not fit {type(module).__name__}: "
                f"{subject} {fault} {', '.join(keys[:3])}{more}."
            )


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"Cannot read {path}: it holds more than weights, and unpickling it could run code. "
            "Save them with torch.save(module.state_dict(), path)."
        ) from error
    except Exception as error:  # a damaged file can fail anywhere in either reader
        raise InputError(f"Cannot read {path}: it is damaged or not a checkpoint.") from error
    for key in _CONTAINERS:
        if isinstance(stored, Mapping) and isinstance(stored.get(key), Mapping):
            stored = stored[key]
    if not isinstance(stored, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in stored.items()
    ):
        raise InputError(
            f"Cannot read {path}: expected a state dict, alone or under one of {_CONTAINERS}."
        )
    return dict(stored)
