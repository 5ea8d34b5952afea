"""What holds for the package as a whole."""

import ast
import graphlib

import pytest
from support import ROOT, python

import ilm_jax as ilm

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "ilm_jax").rglob("*.py")
}


def imports(module):
    """Those that are only for type checkers do not count."""
    lines = ast.parse(SOURCES[module].read_text()).body
    for node in (node for line in lines if not isinstance(line, ast.If) for node in ast.walk(line)):
        if isinstance(node, ast.ImportFrom):
            yield from {node.module, *(f"{node.module}.{name.name}" for name in node.names)} & SOURCES.keys()


def test_no_modules_import_each_other_in_a_circle():
    order = list(graphlib.TopologicalSorter({name: imports(name) for name in SOURCES}).static_order())
    assert order.index("ilm_jax.iterated.scoring") < order.index("ilm_jax.iterated.chain")


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("iterated", "languages images category run store results analysis cli"),
        ("category", "iterated languages images run store results analysis cli"),
        ("run", "iterated category results analysis cli"),
        ("store", "iterated category run results analysis cli"),
        ("results", "run analysis cli"),
    ],
)
def test_imports_run_one_way(package, forbidden):
    members = [name for name in SOURCES if name.startswith(f"ilm_jax.{package}.")]
    used = {imported.split(".")[1] for name in members for imported in imports(name)}
    assert used and not used & set(forbidden.split())


def test_every_public_name_loads():
    assert "simulate" in ilm.__all__ and all(getattr(ilm, name) is not None for name in ilm.__all__)


@pytest.mark.slow
def test_a_type_checker_sees_the_public_names(tmp_path):
    (program := tmp_path / "study.py").write_text("import ilm_jax\nreveal_type(ilm_jax.load('runs/demo'))")
    output = python("-m", "mypy", program, cwd=ROOT)
    assert "xarray.core.dataset.Dataset" in output
