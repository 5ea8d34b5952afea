"""The README's examples, the notebooks and the experiments all run."""

import re
import runpy
import shlex
import sys

import nbformat
import pytest
from absl import flags
from absl.testing import flagsaver
from nbclient import NotebookClient
from support import ROOT, finish, python, start

README = (ROOT / "README.md").read_text()
EXPERIMENTS = sorted(
    path for path in (ROOT / "experiments").glob("*.py") if path.stem not in ("common", "published")
)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_readmes_commands(tmp_path):
    demo = re.search(r"ilm-jax run .*", (ROOT / "Makefile").read_text())[0]
    commands = [demo, *re.findall(r"^ilm-jax .*", "".join(blocks(README, "sh")), re.MULTILINE)]
    for command in commands:
        assert finish(start(*shlex.split(command, comments=True)[1:], cwd=tmp_path))
    assert len(list(tmp_path.glob("runs/*/summary.png"))) >= 3


@pytest.mark.slow
def test_the_readmes_python(tmp_path):
    python("-c", "".join(blocks(README, "python")), cwd=tmp_path)
    assert list(tmp_path.glob("*.pdf"))


@pytest.mark.parametrize(
    "page", sorted(ROOT.glob("docs/*.md")) + sorted(ROOT.glob("*.md")), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    def is_broken(target, section):
        path = page.parent / target if target else page
        if not (path.exists() and section):
            return not path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return section not in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if is_broken(*link)] == []


@pytest.mark.parametrize("script", EXPERIMENTS, ids=lambda script: script.stem)
@pytest.mark.slow
def test_an_experiment_draws_its_figure(script, tmp_path, monkeypatch):
    """They run in this process, where they can share their compiled programs."""
    main = runpy.run_path(str(script))["main"]
    monkeypatch.setattr(sys, "argv", [str(script)])
    flags.FLAGS.mark_as_parsed()
    with flagsaver.flagsaver(quick=True, out=str(tmp_path)):
        main()
    assert list(tmp_path.glob(f"{script.stem}*.png"))
    assert script.stem in (ROOT / "Makefile").read_text().split()


@pytest.mark.slow
def test_an_experiment_runs_as_a_script(tmp_path):
    assert "Wrote" in python(ROOT / "experiments" / "one_way.py", "--quick", f"--out={tmp_path}")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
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
