"""What a command may replace: only an earlier output of the same job, unless it is forced."""

import csv
import json
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

VIDEO_MARK = b"psr-gym evaluate"


def claim(
    paths: Iterable[Path],
    force: bool,
    job: str,
    is_earlier: Callable[[], bool],
    in_use: Iterable[Path | None] = (),
) -> None:
    """Refuse, before the work starts, outputs that cannot be written or that would destroy data.

    Args:
        job: In words, what may be replaced.
        is_earlier: Whether that is what lies there. It may fail on a file of any other kind.
        in_use: The command's other files, which not even `force` replaces.
    """
    for path in paths:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is a folder or a device; name the file to write")
        if path.resolve() in {other.resolve() for other in in_use if other is not None}:
            raise ValueError(f"{path} is already used by this command; write to another file")
        if not force and path.exists() and path.stat().st_size and not _holds(is_earlier):
            raise ValueError(f"{path} exists and is not {job}; write elsewhere, or pass --force")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            cause = error.strerror
            raise ValueError(f"cannot write to the folder {path.parent}: {cause}") from error


def _holds(is_earlier: Callable[[], bool]) -> bool:
    try:
        return is_earlier()
    except ValueError, OSError, LookupError, TypeError, AttributeError, csv.Error:
        return False  # It cannot be read as such an output, so it is refused.


def is_run_of(results: Path, env_id: str, keywords: dict[str, str], has_seeds: bool) -> bool:
    settings = _json(results)["settings"]
    # The first release did not record keywords.
    same_keywords = settings.get("keywords", keywords) == keywords
    same_kind = ("seeds" in settings) == has_seeds
    return Path(settings["env_id"]) == Path(env_id) and same_keywords and same_kind


def is_study(record: Path, name: str) -> bool:
    return _json(record)["study"] == name


def is_model_of(model: Path, log: Path) -> bool:
    from psr_gym import PSR

    return PSR.load(model).origin["log"]["file"] == log.name


def is_agent_of(agent: Path, model: Path) -> bool:
    """An agent keeps no origin, so its model names it, unless that was fitted without one."""
    from psr_agents import Agent, Policy
    from psr_agents.offline.behaviour import Supported
    from psr_gym import PSR, load

    fitted, stored = PSR.load(model), load(agent)
    if isinstance(stored, Policy):
        fits = stored.tracker.observation_layout.numbers_like(fitted.observation_layout)
        fits &= isinstance(stored.agent, Supported)
    else:
        seen = fitted.beside_observation().feature_space
        fits = isinstance(stored, Agent) and stored.observation_layout.space == seen
    return fits and fitted.origin.get("agent", agent.name) == agent.name


def is_table_with(table: Path, *titles: str) -> bool:
    with table.open(encoding="utf-8", newline="") as text:
        first, *others = next(csv.reader([text.readline()]))
    return first == "row" and any(name.startswith(titles) for name in others)


def is_export(pomdp: Path) -> bool:
    from psr_gym.envs.pomdp.writer import HEADING

    with pomdp.open(encoding="ascii") as text:
        return text.read(len(HEADING)) == HEADING


def is_titled(png: Path, title: str) -> bool:
    with png.open("rb") as picture:
        return f"tEXtTitle\0{title}".encode() in picture.read(4_096)


def is_video(gif: Path) -> bool:
    with gif.open("rb") as video:
        return VIDEO_MARK in video.read(4_096)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())
