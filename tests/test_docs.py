"""Runs the examples: a page's ```python blocks and `$ psr-gym` lines, in order, in one folder."""

import re
import shlex
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

import pytest

from psr_experiments.cli.app import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    namespace = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        for peer in re.findall(r"^from (stable_baselines3|sb3_contrib)", code, re.MULTILINE):
            if find_spec(peer) is None:
                code = ""  # Peers are an optional extra; the rest of the page still runs.
        invalidate_caches()  # An example may have written a module.
        if language == "python":
            exec(compile(code, name(page), "exec"), namespace)
        else:
            for line in re.findall(r"^\$ psr-gym (.*)", code, re.MULTILINE):
                assert main(shlex.split(line)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
