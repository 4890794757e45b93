"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("## ")[1]
ORDER = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE)))
WORKSTATION = {"edgebayes_export", "nncf", "onnx", "timm", "torch", "transformers"}
PARTS = sorted(
    path.stem for path in (ROOT / "edgebayes").iterdir() if re.match(r"(?!py\.)[a-z]", path.name)
)


def imports_of(part):
    package = ROOT / "edgebayes" / part
    for path in package.rglob("*.py") if package.is_dir() else [package.with_suffix(".py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", PARTS)
def test_a_package_imports_only_from_those_before_it(part):
    imported = list(imports_of(part))
    own = {name[1] for name in imported if name[0] == "edgebayes" and len(name) > 1} & set(PARTS)
    assert own <= set(ORDER[: ORDER.index(part) + 1])
    assert part == "cli" or not WORKSTATION & {name[0] for name in imported}
    assert (part == "compute") == ("openvino" in {name[0] for name in imported})
