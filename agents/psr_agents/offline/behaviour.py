"""What a log's own policy did: a model of its choices, and keeping another policy among them."""

from copy import deepcopy
from typing import Self

import numpy as np
from scipy.special import softmax

from psr_agents.agent import Agent
from psr_agents.policy import Policy
from psr_agents.q_network.agent import QNetwork
from psr_agents.q_network.descent import input_scales
from psr_gym import checks
from psr_gym.data.episodes import Episodes
from psr_gym.data.holdout import held_out_steps
from psr_gym.data.spaces import Layout
from psr_gym.model.perceptron import standardised
from psr_gym.storage import Record
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide
from psr_gym.trackers.window import Window

_MOST_ENTRIES, _SAMPLES, _MOST_PASSES = 20_000_000, 150_000, 200  # Of the network's training.
_HIDDEN, _BATCH, _PATIENCE = 64, 200, 10
_SLACK = 0.015  # Nats. Ruling out what never happens gains so little that noise would hide it.
_NEVER = -30.0  # The logit of an action that the log never took.
_RARE = 0.05  # Of an even share. An action that was taken less in like states counts as untried.


def imitation(tracker: Tracker, episodes: Episodes, rng: np.random.Generator) -> QNetwork:
    """A network whose outputs are the logits of the logged actions."""
    from sklearn.neural_network import MLPClassifier

    space, acted = tracker.feature_space, tracker.action_layout
    episodes = episodes.latest(_MOST_ENTRIES // space.shape[0])
    features = tracker.transform(episodes)[episodes.step_positions]
    centre, spread = input_scales(features, space)
    taken, labels = np.unique(episodes.action_indices, return_inverse=True)
    # Two classes would get one output, so a third that never occurs is added.
    network = MLPClassifier(
        (_HIDDEN,),
        learning_rate_init=5e-3,
        alpha=0.01,
        batch_size=int(np.clip(len(labels) // 4, 1, _BATCH)),
        random_state=np.random.RandomState(rng.integers(2**31)),
    )
    inputs = standardised(features, centre, spread)
    held_out = held_out_steps(episodes.lengths)
    trained, judged = (~held_out, held_out) if held_out.any() else (slice(None),) * 2
    # Passes that do not help held-out steps would make an action that was tried look untried.
    least, setbacks, classes = np.inf, 0, np.arange(max(len(taken), 3))
    for _ in range(int(np.clip(_SAMPLES // len(labels), 2, _MOST_PASSES))):
        network.partial_fit(inputs[trained], labels[trained], classes=classes)
        odds = network.predict_proba(inputs[judged])
        loss = -np.log(odds[np.arange(len(odds)), labels[judged]] + 1e-6).mean()
        setbacks = 0 if loss < least + _SLACK else setbacks + 1
        if not setbacks:
            least, kept = (
                min(loss, least),
                deepcopy([*zip(network.coefs_, network.intercepts_, strict=True)]),
            )
        elif setbacks == _PATIENCE:
            break
    weights, biases = np.zeros((_HIDDEN, acted.n), np.float32), np.full(acted.n, _NEVER, np.float32)
    weights[:, taken], biases[taken] = (it[..., : len(taken)] for it in kept[1])
    layers = [kept[0], (weights, biases)]
    return QNetwork(Layout(space), acted, centre, spread, layers)


class Imitator(Agent):
    """Draws each action as often as a log took it in like states.

    Args:
        logits: An `imitation` of the log.
    """

    description = "chance, as often as its log took each action"

    def __init__(self, logits: QNetwork, seed: int) -> None:
        if not isinstance(logits, QNetwork):
            raise ValueError("an imitator needs a model of its log's actions")
        self.logits, self.seed = logits, checks.whole_number("seed", seed, low=0)
        self.observation_layout = logits.observation_layout
        self.action_layout, self._rng = logits.action_layout, np.random.default_rng(seed)

    @classmethod
    def policy(cls, tracker: Tracker, episodes: Episodes, rng: np.random.Generator) -> Policy:
        return Policy(tracker, cls(imitation(tracker, episodes, rng), int(rng.integers(2**31))))

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        """The largest of the logits with Gumbel noise is a draw from their softmax."""
        logits = self.logits.q_values(observation)
        return logits + self._rng.gumbel(size=logits.shape)

    def to_record(self) -> Record:
        return {"logits": self.logits, "seed": self.seed}


class Supported(Agent):
    """An agent that takes only the actions that its log took in like states. The others have a
    value of minus infinity, since any other would be a guess.

    Args:
        logits: An `imitation` of the log, on features that begin with the agent's own.
    """

    def __init__(self, agent: Agent, logits: QNetwork) -> None:
        if not (
            isinstance(agent, Agent)
            and isinstance(logits, QNetwork)
            and agent.observation_layout.width <= logits.observation_layout.width
            and agent.action_layout.n == logits.action_layout.n
        ):
            raise ValueError("the agent and the model of its log's actions do not fit together")
        self.agent, self.logits = agent, logits
        self.observation_layout, self.action_layout = (
            logits.observation_layout,
            logits.action_layout,
        )
        self.description = f"{agent.description}, among the actions that its log tried"

    @classmethod
    def policy(cls, policy: Policy, episodes: Episodes, rng: np.random.Generator) -> Policy:
        """It also sees the latest step. A memory drops what predicts nothing, although that may
        have decided which actions were tried."""
        tracker = SideBySide([policy.tracker, Window.of(episodes)])
        return Policy(tracker, cls(policy.agent, imitation(tracker, episodes, rng)))

    def q_values(self, observation: np.ndarray) -> np.ndarray:
        shares = softmax(self.logits.q_values(observation), axis=-1)
        is_tried = shares >= _RARE / self.action_layout.n
        own = np.ascontiguousarray(observation[..., : self.agent.observation_layout.width])
        return np.where(is_tried, self.agent.q_values(own), -np.inf)

    def acting_part(self) -> Self:
        return type(self)(self.agent.acting_part(), self.logits)

    def to_record(self) -> Record:
        return {"agent": self.agent, "logits": self.logits}
