"""How the time and memory of each entry point grow with ten times the steps, the observation's
components, the actions or an episode's length.

The problem is one that played no part in the design. Memory is the peak of what Python and NumPy
allocate, in a second run, since tracing it slows the code down.
"""

import tempfile
import tracemalloc
import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import gymnasium as gym
import numpy as np

import psr_agents
import psr_gym
from benchmarks.yardsticks import command_line, markdown, timed
from psr_experiments.cli.app import main

BASE = {"steps": 3_000, "components": 3, "actions": 4, "length": 15}


class Lamps(gym.Env):
    """A hidden mode shows in some noisy lamps, and says which action pays."""

    def __init__(self, components, actions, length):
        self.observation_space = gym.spaces.MultiBinary(components)
        self.action_space, self.length = gym.spaces.Discrete(actions), length
        self.patterns = np.random.default_rng(0).uniform(0.05, 0.95, (4, components))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mode, self.time = self.np_random.integers(4), 0
        return self.lamps(), {}

    def step(self, action):
        reward, self.time = float(action % 4 == self.mode), self.time + 1
        self.mode = (self.mode + (self.np_random.random() < 0.1)) % 4
        return self.lamps(), reward, False, self.time == self.length, {}

    def lamps(self):
        return np.int8(self.np_random.random(self.patterns.shape[1]) < self.patterns[self.mode])


def command(*words):
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as errors:
        assert main([*map(str, words)]) == 0, errors.getvalue()


def entry_points(folder, steps, **sizes):
    """Names and calls. Each is sent its result, which later ones may need."""
    env, csv, saved = Lamps(**sizes), folder / "log.csv", folder / "saved.psr"
    episodes = yield "`collect`", lambda: psr_gym.collect(env, steps, seed=0)
    yield "`to_pandas`, to CSV", lambda: psr_gym.to_pandas(episodes).to_csv(csv, index=False)
    log = yield "`read_log`", lambda: psr_gym.read_log(csv)
    model = yield "`learn` on a log", lambda: psr_gym.learn(log, seed=0)
    yield "`PSR.predict_proba`", lambda: model.predict_proba(log)
    yield "`HistoryLearner.fit`", lambda: psr_gym.HistoryLearner(random_state=0).fit(episodes)
    policy = yield "`train`", lambda: psr_agents.train(env, steps, seed=0).policy
    yield "`evaluate`", lambda: psr_agents.evaluate(env, policy, len(episodes), seed=0)
    yield "`Policy.save`, `load`", lambda: (policy.save(saved), psr_gym.load(saved))
    yield "`train_offline`", lambda: psr_agents.train_offline(episodes, seed=0)
    yield "`estimate`", lambda: psr_agents.estimate(policy, episodes)
    model.save(saved)
    yield "`psr-gym score`", lambda: command("score", saved, csv)
    yield (
        "`psr-gym predict`",
        lambda: command("predict", saved, csv, "--out", folder / "out.csv", "--force"),
    )


def costs(sizes, traces):
    """Each entry point's seconds and peak megabytes."""
    found, result = {}, None
    with tempfile.TemporaryDirectory() as folder:
        calls = entry_points(Path(folder), **sizes)
        for name, call in iter(lambda: calls.send(result), None):  # noqa: B023
            result, seconds = timed(call)
            found[name] = seconds, peak_megabytes(call) if traces else np.nan
    return found


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    traces = not command_line(__doc__, quick="leave out the memory").parse_args().quick
    warnings.simplefilter("ignore")
    costs(BASE | {"steps": 600}, False)  # Loads the compiled kernels.
    base = costs(BASE, traces)
    grown = [costs(BASE | {name: 10 * size}, traces) for name, size in BASE.items()]
    header = ["Entry point", "Seconds; MB", *(f"Ten times the {name}" for name in BASE)]
    ratios = {name: [np.divide(it[name], own) for it in grown] for name, own in base.items()}
    rows = (
        (name, "{:.3f}; {:.0f}".format(*base[name]), *("{:.1f}; {:.1f}".format(*it) for it in own))
        for name, own in ratios.items()
    )
    markdown(header, rows)
