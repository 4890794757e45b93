"""Modules that the user names as package.module:factory. This runs the user's code."""

import functools
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from edgebayes.errors import EdgeBayesError, InputError


def make_module(reference: str, arguments: dict[str, Any]) -> nn.Module:
    """Import `reference`, and unless it is a module already, call it with `arguments`."""
    package, _, factory = reference.partition(":")
    if not package or not factory:
        raise InputError(f"Expected package.module:factory, got {reference!r}.")
    try:
        found: Any = functools.reduce(getattr, factory.split("."), importlib.import_module(package))
        module = found if isinstance(found, nn.Module) else found(**arguments)
    except EdgeBayesError:
        raise
    except Exception as error:  # the caller's own code may raise anything
        raise InputError(f"Cannot make {reference}: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{reference} gives a {type(module).__name__}, not a torch.nn.Module.")
    # A new module is in training mode by default, not by choice. A mixture of modes is a choice.
    return module.eval() if all(layer.training for layer in module.modules()) else module


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)
