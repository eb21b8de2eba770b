"""Versioned files of plain data: a zip of one JSON header and NumPy arrays. No pickle."""

import io
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from psr_gym import checks

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 64 << 20

FilePath = str | os.PathLike[str]
Record = dict[str, Any]

KINDS = {
    "episodes": "psr_gym.data.episodes:Episodes",
    "layout": "psr_gym.data.spaces:Layout",
    "action layout": "psr_gym.data.actions:ActionLayout",
    "quantizer": "psr_gym.data.symbols.clusters:Clusters",
    "alphabet": "psr_gym.data.symbols.alphabet:Alphabet",
    "codec": "psr_gym.data.symbols.codec:Codec",
    "PSR": "psr_gym.model.psr:PSR",
    "PSR with history": "psr_gym.model.with_history:PSRWithHistory",
    "Gaussians": "psr_gym.model.gaussians:Gaussians",
    "n-gram": "psr_gym.model.ngram:NGram",
    "refinement": "psr_gym.model.refinement:Refinement",
    "window": "psr_gym.trackers.window:Window",
    "side by side": "psr_gym.trackers.side_by_side:SideBySide",
    "history": "psr_gym.trackers.history.tracker:History",
    "Kalman filter": "psr_gym.trackers.kalman:KalmanFilter",
    "visits": "psr_gym.trackers.visits:Visits",
    "fitted Q": "psr_agents.fitted_q.agent:FittedQ",
    "trees": "psr_agents.fitted_q.trees:Trees",
    "forest": "psr_agents.fitted_q.forest:Forest",
    "point-based agent": "psr_agents.point_based.agent:PointBased",
    "Q-network": "psr_agents.q_network.agent:QNetwork",
    "action scorer": "psr_agents.q_network.scorer:ActionScorer",
    "imitator": "psr_agents.offline.behaviour:Imitator",
    "supported agent": "psr_agents.offline.behaviour:Supported",
    "random agent": "psr_agents.random_agent:RandomAgent",
    "policy": "psr_agents.policy:Policy",
}
"""The class of each kind of object. A file can name no other, so loading runs no foreign code."""

_RETIRED_KINDS = {
    "last observation": ("window", {"actions": False, "as_numbers": True, "raw": True})
}
"""Kinds of version 1, each with the kind and the fields that now say the same."""

_NEW_IN_VERSION_2 = {
    "whole",
    "texts",
    "missing_rewards",
    "shown",
    "as_numbers",
    "raw",
    "fingerprint",
    "masks_by_component",
    "amounts",
    "fences",
    "sensors",
    "recent",
    "partial",
    "sums_gaps",
    "gaussians",
    "habits",
    "ngram",
    "refinement",
}
"""Fields that are left out when None. A file without them is of version 1, for any release."""


class Storable:
    """An object that is saved as a record: JSON values, arrays and other storable objects.

    `from_record` must check what it is given, since compiled kernels trust their indices.
    """

    def to_record(self) -> Record:
        """Return the fields that `save` writes, as JSON values, arrays and storable objects."""
        raise NotImplementedError

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Rebuild an object from its fields, as `load` does.

        Args:
            record: The fields that `to_record` returned.

        Returns:
            The object.
        """
        return cls(**record)

    def save(self, path: FilePath) -> None:
        """Write this object to one file, which `load` reads back.

        The write is atomic: if it fails, an earlier file at that path stays whole.

        Args:
            path: The file to write, with any suffix. Missing folders are created.

        Raises:
            ValueError: If `path` is a folder or a device, or the object holds something that the
                format cannot store.
            LimitError: If the object's arrays take more than 4 GiB.
            OSError: If the file cannot be written.
        """
        arrays: list[np.ndarray] = []
        used: set[str] = set()

        def encode(value: object) -> object:
            if isinstance(value, Storable):
                record = {
                    name: field
                    for name, field in value.to_record().items()
                    if field is not None or name not in _NEW_IN_VERSION_2
                }
                used.update(record)
                return {"$object": kind_of(value), "record": record}
            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray):
                arrays.append(value)
                return {"$array": len(arrays) - 1}
            raise ValueError(f"a {type(value).__name__} cannot be saved")

        content = json.dumps(self, default=encode)
        version = FORMAT_VERSION if used & _NEW_IN_VERSION_2 else 1
        text = f'{{"format": "psr-gym", "version": {version}, "content": {content}}}'
        _check_sizes(len(text), sum(array.nbytes for array in arrays))
        with (
            atomic_path(path) as temporary,
            zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            archive.writestr("header.json", text)
            for number, array in enumerate(arrays):
                with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. Loading runs no code from the file.

        Args:
            path: The file to read.

        Returns:
            The object, which is of this class or of a subclass.

        Raises:
            ValueError: If the file is missing, damaged, too large or in a newer format, or if it
                holds another kind of object.
        """
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"expected a {cls.__name__} or its path, not {type(path).__name__}")
        try:
            with zipfile.ZipFile(path) as archive:
                content = _read(archive)
        except Exception as error:  # Damage can surface as any error of zip, JSON or NumPy.
            cause = "it is cut short, damaged or not a psr-gym file"
            if isinstance(error, OSError | ValueError):
                cause = getattr(error, "strerror", None) or str(error)
            raise ValueError(f"cannot load {path}: {cause}") from error
        if not isinstance(content, cls):
            found = type(content).__name__
            raise ValueError(f"cannot load {path}: it holds {found}, not {cls.__name__}")
        return content


def load(path: FilePath) -> Any:
    """Load whatever a `save` method wrote: a model, a tracker, episodes, an agent or a policy.

    The files hold only JSON and arrays of numbers, and no pickle, so loading runs no code from
    them. To insist on one kind of object, use that class's own method, such as `PSR.load`.

    Args:
        path: The file to read.

    Returns:
        The object, of the class that it was saved from.

    Raises:
        ValueError: If the file is missing, damaged, too large, not a psr-gym file, or in a newer
            format than this version reads.

    Examples:
        >>> psr_gym.Episodes.from_arrays([[0, 1, 0]]).save("data.episodes")
        >>> psr_gym.load("data.episodes")
        Episodes(1 episodes, 2 steps, observations Discrete(2), actions Discrete(1))
    """
    return Storable.load(path)


def kind_of(stored: Storable) -> str:
    """The name under which an object is stored."""
    kinds = {home: kind for kind, home in KINDS.items()}
    for ancestor in type(stored).__mro__:
        if kind := kinds.get(f"{ancestor.__module__}:{ancestor.__qualname__}"):
            return kind
    raise ValueError(f"a {type(stored).__name__} cannot be saved")


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _check_sizes(header_bytes: int, array_bytes: int) -> None:
    checks.allocation("the file's arrays", array_bytes, item_bytes=1)
    if header_bytes > MAX_HEADER_BYTES:
        raise ValueError(f"the file's header is past the limit of {MAX_HEADER_BYTES >> 20} MiB")


def _read(archive: zipfile.ZipFile) -> object:
    header_bytes = archive.getinfo("header.json").file_size
    _check_sizes(header_bytes, sum(member.file_size for member in archive.infolist()))
    text = archive.read("header.json")
    header = json.loads(text)
    if header["format"] != "psr-gym":
        raise ValueError("it is not a psr-gym file")
    if header["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {header['version']}, and this psr-gym reads up to "
            f"{FORMAT_VERSION}; upgrade psr-gym"
        )
    return json.loads(text, object_hook=_decoder(archive))["content"]


def _decoder(archive: zipfile.ZipFile) -> Callable[[Record], object]:
    unread = set(archive.namelist())

    def decode(entry: Record) -> object:
        if "$array" in entry:
            name = f"{entry['$array']}.npy"
            unread.remove(name)  # Read once, so the declared sizes bound the memory.
            return _array(archive.read(name))
        if "$object" in entry:
            kind, implied = _RETIRED_KINDS.get(entry["$object"], (entry["$object"], {}))
            if kind not in KINDS:
                raise ValueError(f"it holds {kind!r}, which is not expected here")
            return resolve_name(KINDS[kind]).from_record(entry["record"] | implied)
        return entry

    return decode


def _array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this never allocates for a shape that the data does not fill."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"it holds an array of {dtype}, not of numbers")
    values = np.frombuffer(data, dtype, offset=stream.tell())
    return values.reshape(shape, order="F" if fortran_order else "C").astype(dtype.type, "C")
