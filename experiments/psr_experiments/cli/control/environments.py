"""Making the environment that a command line names, and telling its errors from bad input."""

import ast
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym

from psr_experiments.cli.control.failure import EnvironmentFailedError
from psr_gym.data.actions import ActionLayout
from psr_gym.data.spaces import Layout

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_MAKERS = ("gymnasium", "importlib")


def parse_keywords(items: Sequence[str]) -> dict[str, Any]:
    """From KEY=VALUE items. A value is a Python literal, true, false or null, or else text."""
    keywords = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not (equals and key.isidentifier()):
            raise ValueError(f"an environment's argument is written KEY=VALUE, not {item!r}")
        if key in keywords:
            raise ValueError(f"the environment's argument {key} is given twice")
        try:
            keywords[key] = ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
            keywords[key] = _WORDS.get(text.lower(), text)
    return keywords


@contextmanager
def opened_env(
    env_id: str, keywords: dict[str, Any], home: Path | None = None
) -> Iterator[gym.Env]:
    """`make_env`, closed afterwards. Its own exceptions leave as `EnvironmentFailedError`."""
    try:
        with make_env(env_id, keywords, home) as env:
            yield env
    except Exception as error:
        if is_its_fault(error):
            raise EnvironmentFailedError(error) from error
        raise


def make_env(env_id: str, keywords: dict[str, Any], home: Path | None = None) -> gym.Env:
    """The environment of a registered id, a `module:Id` or a .POMDP file, with usable spaces.

    The file or module is looked for in `home`, which a worker needs, or in the current folder.
    """
    name = env_id
    if env_id.lower().endswith((".pomdp", ".pomdpx")):
        name, keywords = (
            "psr_gym/POMDP-v0",
            keywords | {"path": str(home / env_id) if home else env_id},
        )
    elif ":" in env_id:
        sys.path.append(str(home or Path.cwd()))  # A script, unlike `python`, does not look here.
    try:
        # An outdated id is announced by a warning, which the error would only repeat.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = gym.make(name, **keywords)
    except Exception as error:  # Constructors refuse their arguments with errors of every type.
        if is_its_fault(error):
            raise
        cause = str(error).partition(" was raised from the environment creator")[0]
        cause = f"unknown value {cause}" if isinstance(error, KeyError) else cause
        cause = cause.removeprefix(f"{env_id}: ") or type(error).__name__
        raise ValueError(f"cannot make {env_id}: {cause}") from error
    try:
        Layout(env.observation_space)
        ActionLayout(env.action_space)
    except ValueError:
        env.close()
        raise
    return env


def is_its_fault(error: BaseException | None) -> bool:
    """Whether an error came out of an environment that is not ours, as it was made or played.

    Gymnasium's own constructors do not count, since their errors are about the keywords.
    """
    if error is None:
        return False
    caller = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        in_env = isinstance(frame.f_locals.get("self"), gym.Env)
        played = in_env and frame.f_code.co_name in ("reset", "step", "close", "action_masks")
        made = caller in _MAKERS and package not in _MAKERS
        if (played or made) and not package.startswith("psr_"):
            return True
        caller = package
    return is_its_fault(error.__cause__ or error.__context__)  # `gym.make` raises some anew.
