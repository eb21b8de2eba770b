"""All that a run knows between two rounds, and its checkpoint."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from psr_agents.policy import Policy
from psr_agents.training.evidence import NEAR, Contender, Evidence, Scores
from psr_gym.data.episodes import Episodes
from psr_gym.storage import FilePath, atomic_path

RANDOM = Contender("Random play", NEAR)


class CurvePoint(NamedTuple):
    """What a round's policy scored, on the scale of the run's `value`, after `steps` steps."""

    steps: int
    mean_return: float
    method: str
    discount: float | None
    n_episodes: int

    @property
    def label(self) -> str:
        """The method, with the horizon that it planned over."""
        horizon = "" if self.discount is None else f", horizon {1 / (1 - self.discount):,.0f}"
        return self.method + horizon

    @property
    def discounted_return(self) -> float:
        return self.mean_return

    @property
    def candidate(self) -> str:
        return self.method


@dataclass
class Standing:
    """How a contender has fared since it last led.

    Attributes:
        tries: The comparisons in a row that it has not won.
        losses: The comparisons in a row that it has clearly lost.
    """

    next_round: int = 0
    tries: int = 0
    losses: int = 0


@dataclass
class State:
    """Plain data, but for `policies`.

    Attributes:
        entropy: With the count of steps, it seeds each round.
        compared_steps: Those that the comparisons between rounds have taken.
        episode_steps: What one episode took in the latest comparison.
        first_batch: The batches of episodes before it are from before the environment changed.
        policies: By number, those that may still be chosen.
        learned: For each policy's number, the steps taken by then and its discount.
        chosen: The number of the policy that won the last comparison, once that is over.
        value, verdicts: The chosen policy's `Value` as fields, and the notes on it.
        finished: The budget that the run has completed.
    """

    entropy: int
    steps: int = 0
    round: int = 0
    compared_steps: int = 0
    episode_steps: float = 0
    first_batch: int = 0
    endings: list[int] = field(default_factory=list)
    per_step: bool | None = None
    far_horizon: int = 0
    policies: dict[int, Policy] = field(default_factory=dict)
    learned: list[tuple[int, float | None]] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    leader: Contender | None = None
    standings: dict[Contender, Standing] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    curve: list[CurvePoint] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    chosen: int | None = None
    value: dict[str, Any] | None = None
    verdicts: list[str] = field(default_factory=list)
    finished: int = 0

    def to_json(self) -> dict[str, Any]:
        standings = [(each, asdict(standing)) for each, standing in self.standings.items()]
        plain = {"policies": list(self.policies), "standings": standings}
        return vars(self) | plain | {"evidence": asdict(self.evidence)}

    @classmethod
    def from_json(cls, stored: dict[str, Any], policies: dict[int, Policy]) -> "State":
        state, evidence = cls(**stored), stored["evidence"]
        state.policies, state.leader = policies, state.leader and Contender(*state.leader)
        state.standings = {Contender(*each): Standing(**own) for each, own in stored["standings"]}
        state.curve = [CurvePoint(*point) for point in state.curve]
        state.evidence = Evidence(
            [Contender(*each) for each in evidence["contenders"]],
            [Scores(**each) for each in evidence["evaluations"]],
        )
        return state


class Checkpoint:
    """A folder whose `state.json` names the files that belong to it. Those are written first and
    never changed, so a process that dies at any moment leaves a whole checkpoint.

    Args:
        job: What must be the same for a run to resume from the folder.
    """

    def __init__(self, folder: FilePath, job: dict[str, Any]) -> None:
        self.folder, self._job = Path(folder), json.loads(json.dumps(job))
        self._state_path, self._best_path = self.folder / "state.json", self.folder / "policy.psr"
        self._n_batches, self._saved, self._best = 0, set[int](), None
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {folder} is a file")

    def load(self) -> tuple[State, list[Episodes]] | None:
        if not self._state_path.exists():
            if self._best_path.exists():
                raise ValueError(f"{self._best_path} is from no checkpoint; use another folder")
            return None
        try:
            stored = json.loads(self._state_path.read_bytes())
            job, self._n_batches = stored["job"], stored["batches"]
            self._saved = set(stored["state"]["policies"])
            policies = {at: Policy.load(self._path("policy", at)) for at in sorted(self._saved)}
            state = State.from_json(stored["state"], policies)
            batches = [Episodes.load(self._path("episodes", at)) for at in range(self._n_batches)]
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"cannot resume from {self.folder}: {error!s:.300}") from error
        for name, value in self._job.items():
            if job.get(name) != value and not (name == "seed" and value is None):
                raise ValueError(
                    f"{self.folder} holds a run with the {name} {job.get(name)!s:.200}, not "
                    f"{value!s:.200}; give this one another folder"
                )
        self._job = job
        return state, batches

    def save(self, state: State, batches: list[Episodes], best: Policy | None) -> None:
        """Also writes `policy.psr`, the best so far, which is there to be deployed."""
        for number in range(self._n_batches, len(batches)):
            batches[number].save(self._path("episodes", number))
        for number in state.policies.keys() - self._saved:
            state.policies[number].save(self._path("policy", number))
        stored = {"job": self._job, "batches": len(batches), "state": state.to_json()}
        with atomic_path(self._state_path) as temporary:
            temporary.write_text(json.dumps(stored))
        for number in self._saved - state.policies.keys():
            self._path("policy", number).unlink(missing_ok=True)
        self._n_batches, self._saved = len(batches), set(state.policies)
        if best is not None and best is not self._best:
            best.save(self._best_path)
            self._best = best  # type: ignore[assignment]

    def _path(self, kind: str, number: int) -> Path:
        return self.folder / "parts" / f"{kind}-{number}.psr"
