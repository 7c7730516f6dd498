"""The package's modules import each other in one direction only. Imports in functions and in stubs count too."""

import ast
import inspect
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
import toy

import hf_dann
from hf_dann.adaptation.pseudo_labeler import PseudoLabeler

PACKAGE = Path(hf_dann.__file__).parent
# Each layer imports only from those before it.
LAYERS = """
errors progress processes files revisions downloads rendering
models data vectors metrics tasks runs hub inference building adaptation teachers training pipeline analysis
""".split()  # noqa: SIM905


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


PATHS = {get_module_name(path): path for pattern in ("*.py", "*.pyi") for path in PACKAGE.rglob(pattern)}
del PATHS["hf_dann.__main__"]


def list_imports(source, package):
    """Return the absolute names of the modules that `source` imports, from this package or any other."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" if f"{module}.{alias.name}" in PATHS else module for alias in node.names}
    return names


IMPORTS = {name: list_imports(path.read_bytes(), get_module_name(path.parent)) for name, path in PATHS.items()}


def get_layer_index(name):
    return LAYERS.index(name.split(".")[1]) if "." in name else len(LAYERS)


@pytest.mark.parametrize(
    "source", ["import hf_dann.errors", "def f():\n import hf_dann.errors as e", "from .. import errors"]
)
def test_every_import_form_is_seen(source):
    assert list_imports(source, "hf_dann.models") == {"hf_dann.errors"}


def test_layers_import_downward():
    imports = [(name, imported) for name in PATHS for imported in IMPORTS[name] & PATHS.keys()]
    assert len(imports) > 300
    assert [pair for pair in imports if get_layer_index(pair[1]) > get_layer_index(pair[0])] == []


def test_imports_are_acyclic():
    graph = {name: imported & PATHS.keys() for name, imported in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(PATHS)


def test_models_use_relative_imports():
    """A saved model carries these files as its remote code, which follows only relative imports."""
    for path in (PACKAGE / "models").glob("*.py"):
        imports = list_imports(path.read_bytes(), "remote_code")
        assert [name for name in imports if name.startswith("hf_dann")] == [], path.name


def test_pseudo_labeling_is_near_train(monkeypatch):
    def report_stack(*arguments):
        raise LookupError([frame.function for frame in inspect.stack(0)])

    monkeypatch.setattr(PseudoLabeler, "fit", report_stack)
    source, target = toy.reviews("books", 20), toy.unlabelled(toy.reviews("kitchen", 60))
    with pytest.raises(LookupError) as raised:
        hf_dann.train(source, target, vectors=toy.vectors(), max_steps=1, verbose=False)
    assert raised.value.args[0][1:3] == ["fit_dann", "train"]
