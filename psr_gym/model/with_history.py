"""A PSR that also shows what its state does not hold."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from psr_gym.data.steps import Steps
from psr_gym.model.parameters import Parameters
from psr_gym.model.psr import PSR
from psr_gym.trackers.base import Tracker
from psr_gym.trackers.side_by_side import SideBySide


@dataclass(frozen=True, eq=False, repr=False)
class PSRWithHistory(PSR):
    """As a tracker, it shows the PSR's state and then the features of `history`. Its queries are
    the PSR's own, and take a state with or without those features."""

    history: Tracker = field(kw_only=True)
    _shown: ClassVar[SideBySide]  # Each has its own, which is no field to store.

    @classmethod
    def of(cls, model: PSR, history: Tracker) -> Self:
        return cls(**_parameters(model), history=history)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["_shown"] = SideBySide([PSR(**_parameters(self)), self.history])

    @property
    def plain(self) -> PSR:
        return vars(self)["_shown"].trackers[0]

    def _state_row(self, state: np.ndarray | None) -> np.ndarray:
        is_whole = state is not None and np.shape(state) == self.feature_space.shape
        return super()._state_row(np.asarray(state)[: self.rank] if is_whole else state)

    @property
    def feature_names(self) -> list[str]:
        return self._shown.feature_names

    @cached_property
    def needs_rewards(self) -> bool:
        return self._shown.needs_rewards

    def describe(self) -> list[str]:
        return self._shown.describe()

    def _identity(self) -> list[int]:
        return self._shown._identity()

    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._shown._bounds()

    def start(self, n_copies: int) -> Any:
        return self._shown.start(n_copies)

    def update(self, memory: Any, steps: Steps) -> np.ndarray:
        return self._shown.update(memory, steps)

    def __repr__(self) -> str:
        return f"{self.plain} with {self.history}"


def _parameters(model: PSR) -> dict[str, Any]:
    return {each.name: getattr(model, each.name) for each in fields(Parameters)}
