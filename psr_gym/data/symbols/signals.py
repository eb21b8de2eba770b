"""The choice of what a model sees of a step."""

from collections.abc import Sequence
from dataclasses import dataclass

from psr_gym import checks


@dataclass(frozen=True)
class Signals:
    """What a model predicts and conditions on, besides the observation after each step.

    Attributes:
        components: The components of the observation to model, by number or by name. None for all
            that are not given.
        given: Components to condition on without predicting them. Like the action, their value
            is the one known before the step.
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
