"""Loading the models and policies that a command line names."""

from pathlib import Path

from psr_agents.agent import Agent
from psr_agents.policy import Policy
from psr_experiments.cli.logs.summary import describe_model
from psr_gym.model.names import action_names
from psr_gym.model.psr import PSR
from psr_gym.storage import kind_of, load
from psr_gym.trackers.base import Tracker


def load_any(path: Path) -> Tracker | Policy | Agent:
    """A tracker's `origin` is free-form to itself, but must be as the commands write it."""
    stored = load(path)
    if not isinstance(stored, Tracker | Policy | Agent):
        raise ValueError(f"{path} holds {kind_of(stored)!r}, not a model, a policy or an agent")
    if isinstance(stored, Tracker):
        try:
            list(describe_model(stored))
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"cannot load {path}: the record of its origin is damaged") from error
    return stored


def load_model(path: Path) -> PSR:
    stored = load_any(path)
    if not isinstance(stored, PSR):
        raise ValueError(
            f"{path} holds {kind_of(stored)!r}, not a PSR; name the file that fit wrote to --out"
        )
    return stored


def load_policy(path: Path, model: PSR) -> Policy:
    """A policy, or an agent on the model's state with or without the last observation."""
    stored = load_any(path)
    if not isinstance(stored, Policy | Agent):
        raise ValueError(f"--agent needs a policy or an agent, but {path} holds a model")
    acted = model.action_layout
    own = stored.tracker.action_layout if isinstance(stored, Policy) else stored.action_layout
    if not acted.numbers_like(own) or acted.swaps_columns_of(own):
        raise ValueError(
            f"the agent's actions, {action_names(own)!s:.200}, are not the model's, "
            f"{action_names(acted)!s:.200}; fit both from one log"
        )
    if isinstance(stored, Policy):
        return stored
    seen = model if stored.observation_layout.width == model.rank else model.beside_observation()
    stored.observation_layout.require_space(seen.feature_space)
    return Policy(seen, stored)
