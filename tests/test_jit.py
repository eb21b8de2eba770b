"""Compiling, in a copy of the package that other tests have not filled with caches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import psr_gym

NOTICE = "psr-gym: compiling kernels, once per installation...\n"
PROGRAM = """
import numpy as np
from psr_gym.data import rows
print(rows.__file__, rows.RowTable(np.array([[3], [5]])).index(np.array([[5]]))[0])
"""


@pytest.fixture
def install(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(psr_gym.__file__).parent, tmp_path / "psr_gym", ignore=ignored)


def notices(install, home):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(home))
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(
        command, cwd=install.parent, env=kept | homes, capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{install / 'data' / 'rows.py'} 1\n"
    return done.stderr


def block_caches(install):
    """Permissions do not bind root, but nobody can make a folder where a file stands."""
    for package in install.rglob("__init__.py"):
        package.with_name("__pycache__").touch()


def test_kernels_compile_once_and_say_so(install, tmp_path):
    assert [notices(install, tmp_path / "home") for _ in range(2)] == [NOTICE, ""]
    assert list(install.rglob("*.nbi"))


def test_a_read_only_install_caches_in_the_home_folder(install, tmp_path):
    block_caches(install)
    assert [notices(install, tmp_path / "home") for _ in range(2)] == [NOTICE, ""]
    assert list((tmp_path / "home").rglob("*.nbi"))
    assert not list(install.rglob("*.nbi"))


def test_kernels_run_where_nothing_can_be_cached(install, tmp_path):
    block_caches(install)
    (tmp_path / "home").touch()
    assert notices(install, tmp_path / "home") == NOTICE


def test_importing_the_packages_loads_nothing_heavy():
    program = "import sys, psr_gym, psr_agents; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numba", "sklearn", "scipy", "pandas", "matplotlib"} & set(loaded)
