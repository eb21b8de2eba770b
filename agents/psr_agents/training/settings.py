"""The numbers that shape the loop of `train`."""

from dataclasses import dataclass, fields

from psr_gym import checks


@dataclass(frozen=True)
class Settings:
    """How `train` spends its budget of steps. The defaults are the same for every task.

    A share is a fraction of the steps. A horizon of H steps is a discount factor of 1 - 1 / H.

    Args:
        rounds: The most rounds. Each learns again from all the data, so more cost time.
        round_steps: Each doubling of the budget beyond this adds a round, up to `rounds`.
        random_share: The share for random play, which gives the first data and the score to beat.
        comparison_share: The share for comparing policies between rounds, to decide who explores.
        final_share: The share for the last comparison, and again for the value of its winner.
        evaluation_share: The most for those three together. Whole episodes can be long, and the
            comparisons between rounds give way first.
        finalists: The most policies in the last comparison. More would each get fewer episodes.
        random_rates: The two values of epsilon for exploring around a policy: a high one that
            searches near its route, and a low one that gets far.
        search_share: The share of exploring that at first goes to directed search: seeking rarely
            tried moves, restarting, and returning to rare places. It falls to nothing by the end.
        search_steps: A larger budget searches no more than this one would, unless its best policy
            is stuck.
        longest_hold: The most steps for which a random action is repeated.
        near_horizon: The shortest planning horizon, at which values are quickest to learn.
        middle_horizon: The longest one at which a network still learns values from step to step.
        endless_horizon: Takes the middle one's place where episodes never end.
        far_factor: The far horizon is this many times an episode's length, so that a reward
            at its end keeps most of its worth.
        short_horizons: A short exploring episode lasts this many horizons, or typical waits for
            a reward, after which little of the first action's value is left.
        endless_share: Where episodes never end, the length of a run that stands for one.
        patience_share: With no step limit, an episode is cut here, unless most are longer.
        rests: The rounds until a method that is not the best is tried again: if it kept up, and if
            it clearly lost or has been tried `losses` times in vain.
        losses: A method stops learning once it has clearly lost this many comparisons in a row.
        catch_up: How often a method learns again after a resume, since its own state is not stored.

    Raises:
        ValueError: If a number is out of range.

    Examples:
        >>> settings = psr_agents.Settings(rounds=2, search_share=0)
        >>> env = gym.make("psr_gym/Torus-v0", size=3, max_episode_steps=10)
        >>> methods = [psr_agents.Planning()]
        >>> result = psr_agents.train(env, 2_000, seed=0, methods=methods, settings=settings)
        >>> result.episodes.n_steps <= 2_000
        True
    """

    rounds: int = 12
    round_steps: int = 64
    random_share: float = 0.1
    comparison_share: float = 0.2
    final_share: float = 0.08
    evaluation_share: float = 0.4
    finalists: int = 4
    random_rates: tuple[float, float] = (0.3, 0.05)
    search_share: float = 0.6
    search_steps: int = 100_000
    longest_hold: int = 256
    near_horizon: int = 20
    middle_horizon: int = 100
    endless_horizon: int = 1_000
    far_factor: int = 5
    short_horizons: int = 3
    endless_share: float = 0.02
    patience_share: float = 0.05
    rests: tuple[int, int] = (2, 4)
    losses: int = 3
    catch_up: int = 3

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is int:
                checks.whole_number(field.name, getattr(self, field.name))
            elif field.type is float:
                high = 0.9 if field.name == "search_share" else 0.45
                checks.real_number(field.name, getattr(self, field.name), high=high)
        for rest in self.rests:
            checks.whole_number("rests", rest)
        for rate in self.random_rates:
            checks.real_number("random_rates", rate, high=1)
