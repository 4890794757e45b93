"""Lets a package offer names whose modules are slow to import, and load each on first use."""

import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any


def lazy_names(
    package: str, homes: Mapping[str, Collection[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for `package`.

    `homes` has the names to take from each submodule. One with no names is offered itself.
    """

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in (names or [home]):
                module = importlib.import_module(f"{package}.{home}")
                return getattr(module, name) if names else module
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sys.modules[package].__all__
