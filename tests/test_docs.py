"""Keeps the manual true: its examples run, its links lead somewhere, and it matches the code."""

import ast
import re
import shlex
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
import pytest
from gymnasium.envs.registration import load_env_creator

import psr_agents
import psr_gym
from psr_experiments.cli.app import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's ```python blocks and `$ psr-gym` lines run in order, in one folder."""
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


def documented():
    """The dotted names whose docstrings the API reference shows."""
    pages = (page.read_text("utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    return set(re.findall(r"^::: (\S+)", "\n".join(pages), re.MULTILINE))


@pytest.mark.parametrize("package", [psr_gym, psr_agents], ids=lambda package: package.__name__)
def test_the_reference_has_every_public_name(package):
    public = {f"{package.__name__}.{member}" for member in package.__all__} - {"psr_gym.envs"}
    assert public - documented() == set()


def test_the_reference_has_every_environment():
    specs = [spec for spec in gym.registry.values() if spec.namespace == "psr_gym"]
    classes = {load_env_creator(spec.entry_point) for spec in specs}
    assert classes
    assert classes - set(map(resolve_name, documented())) == set()


def test_troubleshooting_quotes_real_messages():
    """In a quoted message, "..." stands for the parts that vary."""
    folders = "psr_gym", "agents/psr_agents", "experiments/psr_experiments"
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    page = (ROOT / "docs" / "troubleshooting.md").read_text("utf-8")
    messages = re.findall(r"^> `(.*)`$", page, re.MULTILINE)
    parts = [part.strip() for message in messages for part in message.split("...")]
    assert parts
    assert [part for part in parts if part not in texts] == []
