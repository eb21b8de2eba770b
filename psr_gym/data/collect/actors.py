"""Whatever chooses the actions in the episode loop."""

from copy import deepcopy
from typing import Any

import numpy as np

from psr_gym.data.actions import draw_allowed
from psr_gym.data.collect.players import Player
from psr_gym.data.leaves import MASK_KEY
from psr_gym.data.steps import Steps


class Actor:
    """Acts in every copy of a player's environment."""

    def observe(self, steps: Steps) -> None:
        """Take note of resets and steps."""

    def choose(self) -> Any:
        """For each copy, the index of an action, or a continuous action as a row."""
        raise NotImplementedError


class RandomActor(Actor):
    """Uniform over the allowed actions; over all, if none is allowed."""

    def __init__(self, player: Player, rng: np.random.Generator) -> None:
        self._player, self._rng, self._uniforms = player, rng, list[np.ndarray]()

    def choose(self) -> np.ndarray:
        acted = self._player.acted
        if not acted.n_amounts:
            return self.draw_indices()
        low, high = acted.leaves[0].ends
        drawn = self._rng.uniform(low, high, (self._player.n_copies, acted.width))
        return drawn.astype(acted.dtype).astype(float)

    def draw_indices(self) -> np.ndarray:
        if not self._uniforms:  # Drawing one step's at a time would cost as much as the step.
            self._uniforms = list(self._rng.random((64, self._player.n_copies))[::-1])
        return draw_allowed(self._uniforms.pop(), self._player.masks)


class CallingActor(Actor):
    """Asks a user's agent or function about one copy at a time. One with a `reset` has a memory,
    so each copy of a vector environment gets a clone."""

    def __init__(self, player: Player, policy: Any) -> None:
        if not (callable(policy) or hasattr(policy, "act")):
            raise ValueError(f"policy must be an agent or a callable, not {policy!r:.60}")
        self._player, self._policies = player, [policy] * player.n_copies
        self._is_agent, self._resets = hasattr(policy, "act"), hasattr(policy, "reset")
        if self._resets and player.n_copies > 1:
            # The clones share the policy's generators, or they would all draw the same numbers.
            fields = getattr(policy, "__dict__", {}).values()
            shared = {id(each): each for each in fields if isinstance(each, np.random.Generator)}
            self._policies = [deepcopy(policy, dict(shared)) for _ in self._policies]

    def choose(self) -> list:
        player, acted = self._player, self._player.acted
        actions: list = [acted.rows[0] if acted.n_amounts else 0] * len(self._policies)
        for copy, policy in enumerate(self._policies):
            if (shown := player.shown(copy)) is None:
                continue
            if self._resets and not player.ages[copy]:
                policy.reset()
            if self._is_agent:
                action = policy.act(shown[0], action_mask=shown[1].get(MASK_KEY))
            else:
                action = policy(*shown)
            actions[copy] = acted.row(action)[0] if acted.n_amounts else acted.index(action)
        return actions


def actor_of(policy: Any, player: Player, rng: np.random.Generator) -> Actor:
    """The actor of a `policy` argument, as `collect` describes it. One that can act on all
    copies at once has a method `actor(player)`."""
    if policy is None:
        return RandomActor(player, rng)
    return policy.actor(player) if hasattr(policy, "actor") else CallingActor(player, policy)
