"""The one thing to deploy: a tracker and its agent."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from psr_agents.agent import Agent, TrackingActor
from psr_gym.data.actions import best_allowed
from psr_gym.data.collect.actors import Actor
from psr_gym.data.collect.players import Player
from psr_gym.data.episodes import Episodes
from psr_gym.data.readers import scalar_reward
from psr_gym.data.steps import RESET, UNKNOWN_MASK, OneStep
from psr_gym.model.names import action_names
from psr_gym.storage import Record, Storable
from psr_gym.trackers.base import Tracker

if TYPE_CHECKING:
    import pandas as pd

_BATCH = 4_096


class Policy(Storable):
    """A memory and an agent in one object, which is all that you need to deploy.

    It takes the environment's own observations and returns its own actions. It needs no environment
    and no wrapper. `save` writes it to one file, and `Policy.load` opens that in any process.

    Args:
        tracker: The memory, such as a `PSR`.
        agent: An agent that was fitted on this tracker's features.
        masks_by_component: Whether a flat `action_mask` lists the flags of each component's
            values end to end, as `action_masks()` does, where its length leaves that open.

    Raises:
        ValueError: If the agent was fitted on the features of another tracker.

    Examples:
        >>> env = gym.make("FrozenLake-v1")
        >>> episodes = psr_gym.collect(env, 300, seed=0)
        >>> window = psr_gym.Window.of(episodes, 2)
        >>> agent = psr_agents.FittedQ(n_estimators=2, random_state=0).fit(window.track(episodes))
        >>> psr_agents.Policy(window, agent).save("policy.psr")
        >>> policy = psr_agents.Policy.load("policy.psr")
        >>> policy.reset()
        >>> observation, reward, *_ = env.step(policy.act(env.reset(seed=0)[0]))
        >>> policy.act(observation, reward=reward) in env.action_space
        True
    """

    def __init__(self, tracker: Tracker, agent: Agent, masks_by_component: bool = False) -> None:
        if not (isinstance(tracker, Tracker) and isinstance(agent, Agent)):
            raise ValueError("a policy is made of a tracker, such as a PSR, and an agent")
        agent.require_tracker(tracker)
        self.tracker, self.agent = tracker, agent
        self.masks_by_component = bool(masks_by_component)
        self._seen, self._acted = tracker.observation_layout, tracker.action_layout
        self._step = OneStep.blank(self._seen.width, self._acted.n, self._acted.n_amounts)
        self._memory, self._action = tracker.start(1), RESET
        self._features = np.zeros((1, 0), np.float32)

    @property
    def needs_rewards(self) -> bool:
        """Whether `act` must be given each reward, because the memory reads something from it."""
        return self.tracker.needs_rewards

    @property
    def features(self) -> np.ndarray:
        """What the memory showed at the latest `act`, as `tracker.feature_names` names it."""
        if self._action == RESET:
            raise ValueError("the policy has not acted in this episode; call act first")
        return self._features[0].copy()

    def reset(self) -> None:
        """Forget the past. Call it before each episode."""
        self._action = RESET

    def act(
        self, observation: Any, reward: Any = None, action_mask: Any = None, applied: Any = None
    ) -> Any:
        """Remember a step, and choose the next action. A call that raises changes nothing.

        Args:
            observation: The latest one. None, or None or NaN in a component, is a missing reading.
            reward: The reward of the previous action. NaN is a missing reading. It may be left out
                at the start of an episode, and always unless `needs_rewards` is true.
            action_mask: The actions that are allowed now. None takes the observation's own
                "action_mask" if it has one, and otherwise allows all.
            applied: The previous action as it was really applied, if not as it was chosen.

        Returns:
            The action, as the environment's `step` takes it.

        Raises:
            ValueError: If a needed reward is missing, or a value does not fit the policy's spaces.
        """
        step, acted, previous = self._step, self._acted, self._action
        self._seen.write(observation, step.rows, gaps=True)
        if previous == RESET:
            reward = 0.0
        elif reward is None and self.needs_rewards:
            raise ValueError(
                "this policy needs the reward of its previous action; pass reward=, call reset() "
                "if an episode begins, or train with reward_input=False"
            )
        elif applied is not None:
            previous = acted.index(applied)
        step.actions[0] = previous
        if acted.n_amounts and previous != RESET:
            step.amounts[:] = acted.rows[previous] if applied is None else acted.row(applied)
        step.rewards[0] = reward = math.nan if reward is None else scalar_reward(reward)
        if math.isinf(reward):
            raise ValueError("the reward is infinite")
        if action_mask is not None:
            step.masks[0] = acted.mask(action_mask, self.masks_by_component)
        elif (
            self._seen.mask_columns is None or np.isnan(step.rows[:, self._seen.mask_columns]).any()
        ):
            step.masks[0] = UNKNOWN_MASK
        else:
            step.masks[:] = acted.masks_shown(self._seen, step.rows)
        self._features = self.tracker.update(self._memory, step)
        values = self.agent.q_values(self._features)
        self._action = int(best_allowed(np.asarray(values, float), step.masks)[0])
        return acted.value(self._action)

    def action_values(self, episodes: Episodes) -> np.ndarray:
        """Compute the agent's value of each action, all along some episodes.

        Args:
            episodes: Episodes of the bare environment, or a log.

        Returns:
            A row after each reset and each step, with a column for each action. An action that the
            policy would never take there, since a mask forbids it or its log never tried it, is
            NaN.
        """
        features = self.tracker.transform(episodes)
        runs = np.array_split(features, len(features) // _BATCH + 1)
        values = np.vstack([self.agent.q_values(run) for run in runs]).astype(float)
        is_open = (episodes.allowed != 0) if episodes.action_masks is not None else True
        return np.where(is_open & np.isfinite(values), values, np.nan)

    def advise(self, cases: Any, like: Any = None) -> "pd.DataFrame":
        """Recommend the next action for each running case of a log.

        A last action whose outcome is not known yet counts as taken. Cases that have terminated
        need no advice, and are left out.

        Args:
            cases: The cases so far: a table as `read_log` takes it, or `Episodes`. In a table, a
                last row with a blank action gives what is known before the decision.
            like: For a table, the episodes or the model whose columns and labels it has.

        Returns:
            A row for each running case, with the `action` to take now and each action's value. The
            index is the case's name in a table, or else its position among the episodes.

        Raises:
            ValueError: If a table comes without `like`, or the cases do not fit the policy.
        """
        import pandas as pd

        from psr_gym.data.logs.reading import open_log

        if isinstance(cases, Episodes):
            episodes, steps, names = cases, cases.lengths, pd.RangeIndex(len(cases), name="episode")
            is_running = ~cases.terminated
        elif like is None:
            raise ValueError("to read a table of cases, pass the training log as like=")
        else:
            log = open_log(cases, {}, like=like)
            episodes, steps, names = log.episodes, log.episodes.lengths - log.undecided, log.names()
            is_running = ~log.ended
        values = self.action_values(episodes)[episodes.first_positions + steps]
        titles = [f"value of {it}" for it in action_names(self._acted)]
        table = pd.DataFrame(values, names, titles)
        table.insert(0, "action", [self._acted.value(at) for at in best_actions(values)])
        return table[is_running]

    def explain(self) -> str:
        """Describe what the policy remembers and how it chooses, in your own names.

        Returns:
            A few lines of text.
        """
        memories = "".join(f"\n- {line}" for line in self.tracker.describe())
        needs = "needs" if self.needs_rewards else "does not need"
        return (
            f"It remembers:{memories}\nIt chooses by {self.agent.description}.\n"
            f"It {needs} the reward of each action."
        )

    def actor(self, player: Player) -> Actor:
        """How `collect` and `evaluate` run this policy, on all copies at once."""
        for own, theirs in (self._seen, player.seen), (self._acted, player.acted):
            if not (own.relabelled and own.numbers_like(theirs)):
                own.require_space(theirs.space)
        return TrackingActor(self.tracker, self.agent, player, self._seen.order_in(player.seen))

    def to_record(self) -> Record:
        parts = {"tracker": self.tracker, "agent": self.agent.acting_part()}
        return parts | {"masks_by_component": self.masks_by_component}

    def __reduce__(self) -> tuple:
        """A copy carries on from the same memory."""
        made_of = self.tracker, self.agent, self.masks_by_component
        return (
            type(self),
            made_of,
            {it: vars(self)[it] for it in ("_memory", "_action", "_features")},
        )

    def __repr__(self) -> str:
        return f"Policy({self.tracker}, {type(self.agent).__name__})"


def best_actions(action_values: np.ndarray) -> np.ndarray:
    """The number of the action that a policy takes, for each row of its `action_values`."""
    return np.nan_to_num(action_values, nan=-np.inf).argmax(axis=1)
