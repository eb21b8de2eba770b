"""A name for the code that is installed, so that saved results are reused only by that code."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

_PACKAGES = ("psr_gym", "psr_agents", "psr_experiments")
_DIGITS = 16


@cache
def code_fingerprint() -> str:
    """A hash of the installed source of `psr_gym`, `psr_agents` and `psr_experiments`.

    It changes with any edit, even within one version. It does not depend on where the packages
    are installed, so a checkout and its wheel agree. The source is read once in each process,
    because a process goes on running the code that it has loaded.

    Returns:
        Sixteen hexadecimal digits.
    """
    return source_hash(Path(str(files(package))) for package in _PACKAGES)


def source_hash(folders: Iterable[Path]) -> str:
    """A hash of the names and contents of the Python files in some packages' folders."""
    digest = hashlib.sha256()
    for folder in folders:
        paths = {path.relative_to(folder.parent).as_posix(): path for path in folder.rglob("*.py")}
        for name in sorted(paths):
            if "/." in name:  # Editors keep locks and backups under hidden names.
                continue
            source = paths[name].read_bytes().replace(b"\r\n", b"\n")
            digest.update(f"{name}\0{len(source)}\0".encode() + source)
    return digest.hexdigest()[:_DIGITS]
