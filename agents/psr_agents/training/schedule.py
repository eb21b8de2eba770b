"""What follows from the budget and the episodes so far: the objective, horizons and shares."""

import math
from dataclasses import dataclass

import numpy as np

from psr_agents.rewards import usual_wait
from psr_agents.training.evidence import NEAR
from psr_agents.training.objective import Objective
from psr_agents.training.settings import Settings
from psr_agents.training.state import State
from psr_gym.data.episodes import Episodes

_TYPICAL = 0.9  # The quantile of delays that the far horizon must cover.
_HORIZON_STEP = 4  # Horizons are this far apart, since a network must start anew for each.
_FEWEST_EPISODES = 2  # For an interval, or for a comparison of two policies.


@dataclass(frozen=True)
class Schedule:
    """The plan for a budget of steps, given what a run knows now."""

    budget: int
    discount: float | None
    step_limit: int | None
    n_copies: int
    settings: Settings
    state: State

    @property
    def objective(self) -> Objective:
        endings, settings = self.state.endings, self.settings
        longest = self.step_limit or max(
            math.ceil(settings.patience_share * self.budget), 2 * int(np.median(endings or [0]))
        )
        if self.discount is not None:
            counted = Objective.steps_that_count(self.discount)
            return Objective(self.discount, False, min(self.step_limit or counted, counted))
        if self.step_limit or endings:
            return Objective(None, False, longest)
        return Objective(None, True, math.ceil(settings.endless_share * self.budget))

    def far_horizon(self, episodes: Episodes) -> int:
        """A horizon that covers the rewards' delays; 0 if the near one does, or the user chose."""
        if self.discount is not None:
            return 0
        near, ends = self.settings.near_horizon, episodes.lengths[episodes.terminated]
        if len(ends):  # Then any action may decide how an episode ends, and when.
            wanted = self.settings.far_factor * np.quantile(ends, _TYPICAL)
        else:
            wanted = max(usual_wait(episodes, _TYPICAL), near * _HORIZON_STEP)
        steps = math.ceil(math.log(wanted / near, _HORIZON_STEP))
        return max(near * _HORIZON_STEP**steps if steps > 0 else 0, self.state.far_horizon)

    def planning_discount(self, horizon: int) -> float:
        if self.discount is not None:
            return self.discount
        near, middle = self.settings.near_horizon, self.settings.middle_horizon
        middle = self.settings.endless_horizon if self.state.per_step else middle
        return 1 - 1 / (near, self.state.far_horizon, middle)[horizon]

    def short_episode(self, episodes: Episodes) -> int:
        """The steps after which an action's effects have mostly shown."""
        horizon = 1 / (1 - self.planning_discount(NEAR))
        if self.discount is None:
            horizon = max(horizon, usual_wait(episodes))
        return math.ceil(self.settings.short_horizons * horizon)

    def cost(self, n_policies: int) -> int:
        """The steps that one episode of each of so many policies is expected to take."""
        waves = math.ceil(n_policies / self.n_copies)
        length = min(self.state.episode_steps or math.inf, self.objective.longest)
        return math.ceil(waves * self.n_copies * length)

    def affordable(self, steps: int) -> int:
        """How many policies can each play an episode in so many steps."""
        return max(steps, 0) // self.cost(1) * self.n_copies

    @property
    def reserves(self) -> tuple[int, int]:
        """The steps that are kept for the last comparison and for its winner's value."""
        most = self.settings.evaluation_share * self.budget
        fewest, usual = (
            self.cost(_FEWEST_EPISODES),
            math.ceil(self.settings.final_share * self.budget),
        )
        each = max(fewest, usual)
        return each * (2 * each <= most), each * (each <= most)

    @property
    def last_learning(self) -> int:
        """The count of steps at which the last round learns."""
        return self.budget - sum(self.reserves)

    def allowance(self, steps: int) -> int:
        """The steps that comparisons may still take by the time that `steps` are taken in all."""
        most = self.settings.evaluation_share * self.budget - sum(self.reserves)
        total = min(self.settings.comparison_share * self.budget, most)
        return int(total * min(steps / self.last_learning, 1)) - self.state.compared_steps

    def round_end(self, steps: int) -> int:
        """Where the round that begins after `steps` steps ends."""
        settings = self.settings
        n_rounds = np.clip(math.log2(self.budget / settings.round_steps), 1, settings.rounds)
        ends = np.linspace(
            settings.random_share * self.budget, self.last_learning, max(int(n_rounds), 2)
        )
        later = ends[ends > steps + (ends[1] - ends[0]) / 2]
        return int(later[0]) if len(later) else self.last_learning
