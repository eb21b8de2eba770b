import re

import pytest

from psr_experiments import fingerprint
from psr_experiments.fingerprint import code_fingerprint, source_hash

SOURCE = {"a.py": b"x = 1\n", "inner/b.py": b"y = 2\n"}


def hash_of(place, source):
    for name, text in source.items():
        path = place / "package" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    return source_hash([place / "package"])


@pytest.mark.parametrize(
    "other",
    [
        SOURCE | {"inner/b.py": b"y = 3\n"},
        SOURCE | {"empty.py": b""},
        {"a.py": b"x = 1\n", "inner/c.py": b"y = 2\n"},
        {"a.py": b"x = 1\n"},
    ],
)
def test_any_change_of_the_source_changes_the_hash(tmp_path, other):
    assert hash_of(tmp_path / "first", SOURCE) != hash_of(tmp_path / "second", other)


def test_the_place_line_ends_caches_and_hidden_files_do_not_count(tmp_path):
    other = SOURCE | {"a.py": b"x = 1\r\n", "__pycache__/a.pyc": b"0", ".#a.py": b"lock"}
    assert hash_of(tmp_path / "first", SOURCE) == hash_of(tmp_path / ".venv", other)


def test_the_fingerprint_covers_the_three_packages(monkeypatch):
    assert re.fullmatch("[0-9a-f]{16}", code_fingerprint())
    monkeypatch.setattr(fingerprint, "source_hash", list)
    folders = code_fingerprint.__wrapped__()
    assert [folder.name for folder in folders] == ["psr_gym", "psr_agents", "psr_experiments"]
    assert all((folder / "__init__.py").exists() for folder in folders)
