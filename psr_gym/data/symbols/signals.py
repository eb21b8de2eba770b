"""The choice of what a model sees of a step."""

from collections.abc import Sequence
from dataclasses import dataclass

from psr_gym import checks


@dataclass(frozen=True)
class Signals:
    """Says which parts of a step a model predicts and remembers. Learners take it as `signals`.

    A model always takes the action as an input, and predicts the observation that follows. Each
    switch here adds something that it also uses as evidence of the hidden state. A *component*
    is one scalar of the observation, such as one entry of a `Box` or one column of a log.

    Args:
        reset: Whether the model's first state uses the observation that `reset` returns.
        reward: Whether the model predicts rewards and updates its state from them. Use False if
            rewards will not be available in deployment. The model still gives expected rewards,
            from a regression on its state.
        termination: Whether the model predicts that a step terminates the episode.
        action_mask: Whether the model predicts action masks and updates its state from them.
        components: The components to predict, each by number or by name. None means all but those
            that are `given` and those that a log marked as its `inputs`.
        given: Components to take as inputs without predicting them. Like the action, they are read
            before the step. A model with such components cannot be sampled.

    Raises:
        ValueError: If a switch is not a boolean, or a list of components is a bare string.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("psr_gym/Torus-v0", size=2), steps=300, seed=0)
        >>> signals = psr_gym.Signals(reward=False)
        >>> learner = psr_gym.LikelihoodLearner(n_states=4, signals=signals, random_state=0)
        >>> learner.fit(episodes).model_.needs_rewards
        False
    """

    reset: bool = True
    reward: bool = True
    termination: bool = True
    action_mask: bool = True
    components: Sequence[int | str] | None = None
    given: Sequence[int | str] = ()

    def __post_init__(self) -> None:
        for name in "reset", "reward", "termination", "action_mask":
            checks.one_of(name, getattr(self, name), True, False)
        if isinstance(self.components, str) or isinstance(self.given, str):
            raise ValueError("components and given are lists, also of a single name")
        components = None if self.components is None else tuple(self.components)
        vars(self).update(components=components, given=tuple(self.given))


OBSERVATIONS_ONLY = Signals(reset=False, reward=False, termination=False, action_mask=False)
