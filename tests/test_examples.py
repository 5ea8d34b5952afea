"""The README's examples, the notebooks and the experiments all run."""

import re
import shlex

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, finish, python, start

README = (ROOT / "README.md").read_text()
EXPERIMENTS = sorted(path for path in (ROOT / "experiments").glob("*.py") if path.stem != "common")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_readmes_commands(tmp_path):
    demo = re.search(r"ilm-jax run .*", (ROOT / "Makefile").read_text())[0]
    commands = [demo, *re.findall(r"^ilm-jax .*", "".join(blocks(README, "sh")), re.MULTILINE)]
    for command in commands:
        assert finish(start(*shlex.split(command, comments=True)[1:], cwd=tmp_path))
    assert len(list(tmp_path.glob("runs/*/summary.png"))) >= 3


def test_the_readmes_python(tmp_path):
    python("-c", "".join(blocks(README, "python")), cwd=tmp_path)
    assert list(tmp_path.glob("*.pdf"))


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("docs/*.md")) + sorted(ROOT.glob("*.md")), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.stem)
def test_an_experiment_draws_its_figure(script, tmp_path):
    python(script, "--quick", f"--out={tmp_path}")
    assert list(tmp_path.glob(f"{script.stem}*.png"))
    assert script.stem in (ROOT / "Makefile").read_text().split()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_the_plots_that_it_stores(path, tmp_path):
    def plots(notebook):
        return sum(
            "image/png" in output.get("data", {})
            for cell in notebook.cells
            for output in cell.get("outputs", [])
        )

    notebook = nbformat.read(path, as_version=4)
    stored = plots(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert plots(notebook) == stored > 0
