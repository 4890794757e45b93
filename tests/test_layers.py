"""Imports run one way, in the order of the tables in docs/architecture.md."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"edgebayes": ROOT / "edgebayes", "edgebayes_export": ROOT / "export/edgebayes_export"}
WORKSTATION = {"edgebayes_export", "nncf", "onnx", "timm", "torch", "transformers"}


def documented_order(package):
    sections = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = (it for it in sections if it.partition("\n")[0].endswith(f"{package}/`"))
    return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))


def imported_names(path):
    """Also those inside functions, and those for type checkers only."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which these tests cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def module_name(path, folder):
    return ".".join(path.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")


IMPORTS = {
    module_name(path, folder): set(imported_names(path)) - {"edgebayes.__version__"}
    for folder in FOLDERS.values()
    for path in (*folder.rglob("*.py"), *folder.rglob("*.pyi"))
}
PARTS = sorted(name for name in IMPORTS if re.fullmatch(r"\w+\.[a-z]\w*", name))


def imports_of(part):
    modules = (module for module in IMPORTS if f"{module}.".startswith(f"{part}."))
    return {name for module in modules for name in IMPORTS[module]}


@pytest.mark.parametrize("package", FOLDERS)
def test_the_tables_name_every_package(package):
    documented = sorted(f"{package}.{name}" for name in documented_order(package))
    assert documented == [part for part in PARTS if part.startswith(f"{package}.")]


@pytest.mark.parametrize("part", PARTS)
def test_a_package_imports_only_from_those_before_it(part):
    package, name = part.split(".")
    order = documented_order(package)
    later = {f"{package}.{other}" for other in order[order.index(name) + 1 :]}
    assert not later & {".".join(it.split(".")[:2]) for it in imports_of(part)}


@pytest.mark.parametrize("part", PARTS)
def test_heavy_libraries_stay_where_they_belong(part):
    libraries = {name.partition(".")[0] for name in imports_of(part)}
    assert (part == "edgebayes.compute") == ("openvino" in libraries)
    if part.startswith("edgebayes.") and part != "edgebayes.cli":
        assert not WORKSTATION & libraries


def test_no_modules_import_one_another_in_a_cycle():
    def home(name):
        return name if name in IMPORTS else name.rpartition(".")[0]

    graph = {module: set(map(home, names)) - {module} for module, names in IMPORTS.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # or a CycleError that names it
    assert order.index("edgebayes.errors") < order.index("edgebayes.bundle")


@pytest.mark.parametrize("name", ["edgebayes", "edgebayes.sequence", "edgebayes_export"])
def test_every_lazy_name_loads(name):
    package = importlib.import_module(name)
    assert [getattr(package, it).__name__.rpartition(".")[2] for it in dir(package)] == sorted(
        package.__all__
    )
    assert not hasattr(package, "absent")
