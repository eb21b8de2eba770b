"""Runs the docstrings' examples, and checks that every public name is explained.

An example may assume `np`, `gym`, `psr_gym` and `psr_agents`, and runs in an empty folder.
"""

import ast
import doctest
import inspect
import re
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
import numpy as np
import pytest

import psr_agents
import psr_experiments
import psr_gym

PACKAGES = [psr_gym, psr_agents]

IN_SUBMODULES = [
    "psr_gym.envs.one_state.OneStateEnv",
    "psr_gym.envs.one_state.TwoModePolicy",
    "psr_gym.envs.pocman.PocManEnv",
    "psr_gym.envs.pocman.RolloutPolicy",
    "psr_gym.envs.pomdp.POMDP",
    "psr_gym.envs.pomdp.env.POMDPFileEnv",
    "psr_gym.envs.pomdp.random_pomdp",
    "psr_gym.envs.tabular.TabularEnv",
    "psr_gym.envs.torus.TorusEnv",
    "psr_gym.model.latent.LatentStates",
]
TOP_LEVEL = [f"{package.__name__}.{name}" for package in PACKAGES for name in package.__all__]
PUBLIC = TOP_LEVEL + IN_SUBMODULES


def docstrings(node, name):
    """The name and the docstring of a module, class or function, and of those inside it."""
    yield name, ast.get_docstring(node) or ""
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from docstrings(child, f"{name}.{child.name}")


def examples():
    """They are read from the source, so that collecting them imports nothing."""
    for package in psr_gym, psr_agents, psr_experiments:
        folder = Path(package.__file__).parent
        for path in sorted(folder.rglob("*.py")):
            if ">>>" in (source := path.read_text("utf-8")):
                module = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
                for name, text in docstrings(ast.parse(source), module):
                    if ">>>" in text:
                        yield pytest.param(name, text, id=name)


def entries(documented, *sections):
    """The names that these sections of a Google-style docstring explain, one to an entry."""
    pattern = rf"^(?:{'|'.join(sections)}):\n((?: +.*\n|\n)*)"
    bodies = re.findall(pattern, f"{inspect.getdoc(documented)}\n", re.MULTILINE)
    return set(re.findall(r"^    \*{0,2}(\w+)(?: \(.*\))?:\s+\S", "".join(bodies), re.MULTILINE))


def parameters(function):
    return set(inspect.signature(function).parameters) - {"self", "cls"}


def is_ours(member):
    return getattr(member, "__module__", "").startswith("psr_")


@pytest.mark.parametrize(("name", "text"), list(examples()))
@pytest.mark.filterwarnings("ignore::UserWarning:minari")  # It asks for an author and the like.
def test_examples_print_what_they_show(name, text, tmp_path, monkeypatch):
    if any("minari" in line for line in re.findall(">>>.*", text)) and not find_spec("minari"):
        pytest.skip("Minari is an optional extra")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assumed = {"np": np, "gym": gym, "psr_gym": psr_gym, "psr_agents": psr_agents}
    test = doctest.DocTestParser().get_doctest(text, assumed | {"__name__": "example"}, name, "", 0)
    flags, report = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, []
    result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_of_its_own(name):
    text = inspect.cleandoc(resolve_name(name).__doc__ or "")
    assert ">>>" in text.partition("\nExamples:\n")[2]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_of_a_public_name_is_explained(name):
    public = resolve_name(name)
    if inspect.isfunction(public):
        assert entries(public, "Args") == parameters(public)
    elif inspect.isclass(public) and (is_ours(public.__init__) or hasattr(public, "_fields")):
        # A record, such as a dataclass or a named tuple, may explain its fields as attributes.
        assert entries(public, "Args") <= parameters(public)
        assert parameters(public) <= entries(public, "Args", "Attributes")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_method_that_lists_its_arguments_lists_them_all(name):
    for title, method in inspect.getmembers(resolve_name(name), inspect.isroutine):
        if not title.startswith("_") and is_ours(method) and "Args:" in (method.__doc__ or ""):
            assert entries(method, "Args") == parameters(method), title
