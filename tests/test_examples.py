"""The examples in the README, the manual and the notebooks all run."""

import ast
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, finish, start

import ilm_jax as ilm

README = (ROOT / "README.md").read_text()
PAGES = sorted(ROOT.glob("docs/*.md")) + sorted(ROOT.glob("*.md"))
EARLIER_RUNS = {
    "runs/obverter": ilm.Obverter,
    **dict.fromkeys(["runs/semi", "runs/demo", "runs/long"], ilm.SemiSupervised),
}
"""The folders that a page's Python reads, and that a command above it has made."""


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def has_plot(cell):
    return any("image/png" in output.get("data", {}) for output in cell.outputs)


def run_cell(source, names):
    """Returns what a notebook would show: the value of a last expression with no semicolon."""
    body = ast.parse(source).body
    last = body.pop().value if isinstance(body[-1], ast.Expr) and not source.endswith(";") else None
    exec(compile(ast.Module(body, []), "cell", "exec"), names)
    return last and eval(compile(ast.Expression(last), "cell", "eval"), names)


@pytest.fixture
def small_runs(tmp_path, monkeypatch):
    """Every run has two replicates, and images get one short generation. Nothing else is changed."""
    simulate = ilm.simulate

    def small(model, *sweep, **options):
        if isinstance(model, ilm.ImageModel):
            model, options = model.replace(epochs=1, auto_steps=1), options | {"generations": 1}
        return simulate(model, *sweep, **options | {"replicates": 2})

    monkeypatch.setattr(ilm, "simulate", small)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    demo = re.search(r"ilm-jax run .*", (ROOT / "Makefile").read_text())[0]
    commands = [demo, *re.findall(r"^ilm-jax .*", "".join(blocks(README, "sh")), re.MULTILINE)]
    for command in commands:
        assert finish(start(*shlex.split(command, comments=True)[1:], cwd=tmp_path))
    assert len(list(tmp_path.glob("runs/*/summary.png"))) >= 3


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
@pytest.mark.slow
def test_a_pages_python_runs_from_top_to_bottom(page, small_runs, tmp_path):
    code = "".join(blocks(page.read_text(), "python")).replace("/absolute/path", tmp_path.as_posix())
    for folder, model in EARLIER_RUNS.items():
        if folder in code:
            ilm.simulate(model(), generations=2, out=folder)
    if "words.csv" in code:
        Path("words.csv").write_text(blocks(page.read_text(), "csv")[0])
    Path("page.py").write_text(code, encoding="utf-8")
    runpy.run_path("page.py")
    for name in re.findall(r'save_figure\(.*?"([\w/]+\.\w+)"\)', code):
        assert Path(name).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def is_broken(target, section):
        path = page.parent / target if target else page
        if not (path.exists() and section):
            return not path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return section not in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if is_broken(*link)] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_runs_and_shows_the_plots_that_it_stores(path, small_runs):
    names, stored, shown = {"__name__": "notebook"}, [], []
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            stored.append(has_plot(cell))
            shown.append(
                hasattr(value := run_cell(cell.source, names), "_repr_png_") and bool(value._repr_png_())
            )
    assert shown == stored and any(stored)


@pytest.mark.slow
def test_a_run_is_saved_and_shown_in_a_real_notebook(tmp_path):
    """Jupyter has an event loop and signal handlers of its own."""
    source = f"""
        import sys; sys.path.append({str(ROOT / "tests")!r})
        from support import Walk, ilm
        ilm.plot(ilm.simulate(Walk(), replicates=3, generations=9, out="walk"))
    """
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(textwrap.dedent(source))])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert has_plot(notebook.cells[0]) and ilm.load(tmp_path / "walk").attrs["finished"]
