"""Bundles that a release wrote open in every later one, and answer as they did."""

import json
from importlib import import_module
from pkgutil import iter_modules

import msgspec
import pytest

import edgebayes.bundle
from bundle.specimens import RELEASED, answer_of
from edgebayes.bundle import FORMAT_VERSION, read_bundle
from edgebayes.bundle.record import Record


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, f"{path}/{name}")
    else:
        yield path, value


def kinds_in(value):
    if isinstance(value, Record):
        return {type(value)} | kinds_in(msgspec.structs.astuple(value))
    if isinstance(value, dict):
        return kinds_in(tuple(value.values()))
    return set().union(*map(kinds_in, value)) if isinstance(value, tuple) else set()


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*.ebm")), ids=lambda it: f"{it.parent.name}/{it.stem}"
)
def test_it_answers_as_it_did(path):
    then = dict(leaves(json.loads(path.with_suffix(".json").read_text())))
    now = dict(leaves(answer_of(path)))
    assert {name: now[name] for name in then} == pytest.approx(then, abs=2e-3)


def test_every_kind_of_record_has_a_specimen():
    for module in iter_modules(edgebayes.bundle.__path__):
        import_module(f"edgebayes.bundle.{module.name}")
    bundles = tuple(map(read_bundle, RELEASED.glob(f"{FORMAT_VERSION}/*.ebm")))
    assert set(Record.__subclasses__()) - kinds_in(bundles) == set()
