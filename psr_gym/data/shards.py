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
    """A dataset that is too large for memory, kept as a folder of `Episodes` files.

    Each `*.episodes` file is a *shard*. `learn`, `AutoLearner`, `LikelihoodLearner`,
    `DenoisedLearner` and `SpectralLearner` take `Shards` in place of `Episodes`, and hold only a
    few shards in memory at a time. Iterating gives one shard's `Episodes` at a time. Make the
    folder with `collect_shards` or `Shards.write`.

    Args:
        folder: A folder of `*.episodes` files. On a cluster, every worker must see it at the same
            path.

    Attributes:
        paths: The files, in the order of their names.

    Raises:
        ValueError: If the folder does not exist or holds no shards.

    Examples:
        >>> env = gym.make("psr_gym/OneState-v0")
        >>> parts = (psr_gym.collect(env, steps=100, seed=seed) for seed in range(3))
        >>> psr_gym.Shards.write("shards", parts).n_steps
        300
        >>> [part.n_steps for part in psr_gym.Shards("shards")]
        [100, 100, 100]
    """

    def __init__(self, folder: FilePath) -> None:
        self.paths = _paths(folder)
        if not self.paths:
            raise ValueError(f"{folder} is not a folder with *{SUFFIX} files")

    @classmethod
    def write(cls, folder: FilePath, parts: Iterable[Episodes]) -> Self:
        """Save datasets as the shards of a new folder.

        Args:
            folder: Where to write. It is created if need be, and must not hold shards already.
            parts: The `Episodes` of each shard. With a generator, they are never all in memory.

        Returns:
            The shards.

        Raises:
            ValueError: If the folder holds shards or cannot be created, if `parts` is empty, or if
                a part is not `Episodes`.
        """
        folder = unused_folder(folder)
        for number, part in enumerate(parts):
            if not isinstance(part, Episodes):
                raise ValueError(f"each shard must be Episodes, not {type(part).__name__}")
            part.save(shard_path(folder, number))
        return cls(folder)

    def distributed(self) -> Distributed[Episodes]:
        """Return a handle with which learners run a function on each shard, through joblib.

        Each shard's components are put in the order of the first shard's.
        """
        return self._as_stored().then(partial(_in_order, self.blank.observation_layout))

    def _as_stored(self) -> Distributed[Episodes]:
        return Distributed(partial(_load, path) for path in self.paths)

    @property
    def blank(self) -> Episodes:
        """An empty `Episodes` with the spaces of the shards and the `origin` of the first."""
        return self._summary.blank

    @property
    def origin(self) -> Record:
        """The first shard's facts about where its episodes came from."""
        return self.blank.origin

    @property
    def n_steps(self) -> int:
        """The total number of steps. The first use reads every shard."""
        return self._summary.n_steps

    @property
    def n_episodes(self) -> int:
        """The total number of episodes. The first use reads every shard."""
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
