"""Episodes in a folder of files, of which only a few are in memory at a time."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout
from psr_gym.storage import FilePath, Record
from psr_gym.workers import Distributed

SUFFIX = ".episodes"


class _Summary(NamedTuple):
    blank: Episodes
    n_episodes: int
    n_steps: int


class Shards:
    """The `*.episodes` files of a folder, in the order of their names. Learners accept it in
    place of `Episodes`, and iterating over it loads one file at a time.

    On a cluster, every worker must see the folder at the same path.
    """

    def __init__(self, folder: FilePath) -> None:
        self.paths = _paths(folder)
        if not self.paths:
            raise ValueError(f"{folder} is not a folder with *{SUFFIX} files")

    @classmethod
    def write(cls, folder: FilePath, parts: Iterable[Episodes]) -> Self:
        """Save each part as a shard. `parts` may be a generator."""
        folder = unused_folder(folder)
        for number, part in enumerate(parts):
            if not isinstance(part, Episodes):
                raise ValueError(f"each shard must be Episodes, not {type(part).__name__}")
            part.save(shard_path(folder, number))
        return cls(folder)

    def distributed(self) -> Distributed[Episodes]:
        """The shards, with their components in the order of the first one's."""
        return self._as_stored().then(partial(_in_order, self.blank.observation_layout))

    def _as_stored(self) -> Distributed[Episodes]:
        return Distributed(partial(_load, path) for path in self.paths)

    @property
    def blank(self) -> Episodes:
        """No episodes, with the spaces that all shards have and the first one's origin."""
        return self._summary.blank

    @property
    def origin(self) -> Record:
        return self.blank.origin

    @property
    def n_steps(self) -> int:
        return self._summary.n_steps

    @property
    def n_episodes(self) -> int:
        return self._summary.n_episodes

    def __iter__(self) -> Iterator[Episodes]:
        return map(_load, self.paths)

    def __repr__(self) -> str:
        return f"Shards({len(self.paths):,} files in {self.paths[0].parent})"

    @cached_property
    def _summary(self) -> _Summary:
        blanks, n_episodes, n_steps = zip(*self._as_stored().map(_summarise), strict=True)
        return _Summary(Episodes.concatenate(blanks), sum(n_episodes), sum(n_steps))


def unused_folder(folder: FilePath) -> Path:
    """The absolute path of a folder without shards, since old ones would mix with the new."""
    if _paths(folder):
        raise ValueError(f"{folder} already holds shards; give an empty folder")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot write to the folder {folder}: {error.strerror}") from error
    return Path(folder).resolve()


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:09}{SUFFIX}"


def _paths(folder: FilePath) -> list[Path]:
    # A hidden file is an unfinished write, such as a killed worker leaves.
    return sorted(Path(folder).resolve().glob(f"[!.]*{SUFFIX}"))


def _load(path: Path) -> Episodes:
    episodes = Episodes.load(path)
    if not len(episodes):
        raise ValueError(f"the shard {path} has no episodes")
    return episodes


def _in_order(layout: Layout, episodes: Episodes) -> Episodes:
    return episodes.in_order_of(layout)


def _summarise(episodes: Episodes) -> _Summary:
    return _Summary(episodes[:0], len(episodes), episodes.n_steps)
