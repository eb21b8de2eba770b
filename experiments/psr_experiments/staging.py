"""Replacing several files that only make sense together."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(folder: Path, record: str) -> Iterator[Path]:
    """A scratch folder whose files replace their namesakes in `folder` if the block succeeds.

    Old and new files never lie side by side, even if the process is killed. Nor is any of them
    ever without `record`, the file that says which job made them.
    """
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        yield Path(scratch)
        others = [path.name for path in Path(scratch).iterdir() if path.name != record]
        for name in record, *others:
            with Path(scratch, name).open("rb+") as written:
                os.fsync(written.fileno())
        for name in others:
            (folder / name).unlink(missing_ok=True)
        for name in record, *others:
            Path(scratch, name).replace(folder / name)
