"""The entry points that no other benchmark times, each beside a baseline in the same run.

A ratio is our time over the baseline's, so lower is better. Where there is no peer, the baseline is
the least that the job involves, or a plain NumPy way to do it.
"""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

import gymnasium as gym
import numpy as np

import psr_agents
import psr_gym
from benchmarks.yardsticks import command_line, markdown


def seconds(work):
    """The best run within about a quarter of a second, after one that warms the caches.

    Work that takes seconds runs once: the small input before it has loaded the kernels.
    """
    first = timeit(work, number=1)
    repeats = 0 if first > 2 else int(np.clip(0.25 / first, 1, 200))
    return min([first, *(timeit(work, number=1) for _ in range(repeats))])


def play(env, steps):
    env.reset(seed=0)
    for step in range(steps):
        *_, terminated, truncated, _ = env.step(step // 3 % 2)
        if terminated or truncated:
            env.reset()


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def command(*arguments):
    return python("-m", "psr_experiments", *arguments)


def numpy_filter(model, episodes):
    """The textbook loop on dense operators: predict, condition, normalise."""
    operators, sequences = model.operators.to_dense(), model.codec.encode(episodes)
    readout = operators @ model.normalizer

    def run():
        state, predictions = model.initial_state, []
        for action, outcome in zip(sequences.actions, sequences.outcomes, strict=True):
            if action < 0:
                state = model.dynamics.start_states[outcome]
                continue
            predictions.append(readout[action] @ state)
            state = state @ operators[action, outcome] / predictions[-1][outcome]
        return predictions

    return run


def numpy_planning(model, n_points=300, n_iterations=60):
    """Dense point-based backups, as many as a discount of 0.95 needs to fall to 0.05."""
    operators = model.operators.to_dense()
    rewards = np.einsum("aso,ao->as", model.dynamics.readout, model.codec.rewards)
    points = np.random.default_rng(0).dirichlet(np.ones(model.rank), n_points)

    def run():
        vectors = np.zeros((model.rank, n_points))
        for _ in range(n_iterations):
            futures = operators @ vectors
            best = (points @ futures).argmax(axis=3)[:, :, None]
            options = rewards[..., None] + 0.95 * np.take_along_axis(futures, best, 3).sum(axis=1)
            chosen = np.einsum("ps,asp->ap", points, options).argmax(axis=0)
            vectors = options[chosen, :, np.arange(n_points)].T

    return run


def in_turn(*works):
    """The best time of each, taking turns, so that a busy spell slows them all."""
    return np.min([[seconds(work) for work in works] for _ in range(3)], axis=0)


def start_up():
    importing, helping, baseline = in_turn(
        python("-c", "import psr_gym"), command("--help"), python("-c", "import gymnasium")
    )
    yield "`import psr_gym`", importing, "`import gymnasium`", baseline
    yield "`psr-gym --help`", helping, "`import gymnasium`", baseline


def library(env, episodes, model, folder):
    steps, path, pickled = episodes.n_steps, folder / "model.psr", folder / "pickled"
    loop = "a NumPy filter loop", numpy_filter(model, episodes)
    for name in "score", "predict_proba", "predict_rewards", "filter", "track":
        yield f"`PSR.{name}`", partial(getattr(model, name), episodes), *loop
    step = "a `CartPole-v1` step", partial(play, gym.make("CartPole-v1"), 1_000), 1_000
    yield "`PSR.probability`, 3 steps", partial(model.probability, [(0, 0)] * 3), *step
    yield "`PSR.expected_rewards`", model.expected_rewards, *step
    collecting = "`collect`", partial(psr_gym.collect, env, steps, seed=0)
    yield "`PSR.sample`", partial(model.sample, steps, seed=0), *collecting
    yield "`collect`", collecting[1], "a bare loop", partial(play, env, steps)

    def dump(stored):
        pickled.write_bytes(pickle.dumps(stored))

    def read_arrays():
        with np.load(path) as arrays:
            return dict(arrays)

    for stored in episodes, model:
        name = type(stored).__name__
        yield f"`{name}.save`", partial(stored.save, path), "pickle", partial(dump, stored)
        yield f"`{name}.load`", partial(stored.load, path), "`np.load` of it", read_arrays

    exact, data_frame = psr_gym.PSR.from_pomdp(env.unwrapped.pomdp), psr_gym.to_pandas(episodes)
    dense = exact.operators.to_dense().reshape(-1, exact.rank)
    svd = "an SVD of its operators", partial(np.linalg.svd, dense, full_matrices=False)
    yield "`PSR.from_pomdp`", partial(psr_gym.PSR.from_pomdp, env.unwrapped.pomdp), *svd
    yield "`minimise`", partial(psr_gym.minimise, exact), *svd
    rebuild = partial(type(data_frame), {name: list(data_frame[name]) for name in data_frame})
    yield "`to_pandas`", partial(psr_gym.to_pandas, episodes), "a DataFrame from lists", rebuild

    agent = psr_agents.PointBased(random_state=0)
    planning = "60 NumPy backups", numpy_planning(exact)
    yield "`PointBased.fit`", partial(agent.fit, exact, episodes), *planning
    yield "`PointBased.act`", partial(agent.act, exact.initial_state.astype(np.float32)), *step
    wrapped, count = psr_gym.PredictiveState(env, exact), len(episodes)
    playing = partial(psr_agents.evaluate, wrapped, agent, count, seed=0)
    yield "`evaluate`", playing, "a bare loop, wrapped", partial(play, wrapped, steps)


def commands(episodes, folder, learning):
    log, model = folder / "log.csv", folder / "log.psr"
    psr_gym.to_pandas(episodes).to_csv(log, index=False)
    yield "`psr-gym fit`", command("fit", log, "--out", model), "`learn`", learning
    copy = python("-c", "import pandas, sys; pandas.read_csv(sys.argv[1]).to_csv()", log)
    yield "`psr-gym predict`", command("predict", model, log), "a script that copies the CSV", copy
    program = "import matplotlib.figure as m, sys; f = m.Figure(); f.gca(); f.savefig(sys.argv[1])"
    plot = python("-c", program, folder / "empty.png")
    yield "`psr-gym inspect`", command("inspect", model), "a script that plots empty axes", plot


def timed_rows(size, cases):
    """Rows from (name, work, baseline's name, baseline[, its count]). A number is a known time."""
    known = {}
    for name, work, beside, baseline, *count in cases:
        if baseline not in known:
            known[baseline] = seconds(baseline) if callable(baseline) else baseline
        ours = seconds(work) if callable(work) else work
        ratio = ours / known[baseline] * (count[0] if count else 1)
        yield name, size, f"{ours * 1e3:,.4f}", beside, ratio


def learning_and_wrapping(env, episodes, folder):
    learner, spectral = psr_gym.AutoLearner(random_state=0), psr_gym.SpectralLearner(random_state=0)
    learning = seconds(partial(learner.fit, episodes))
    model = learner.model_
    beside = "`SpectralLearner`", partial(spectral.fit, episodes)
    yield f"`learn` (rank {model.rank})", learning, *beside
    envs = psr_gym.PredictiveState(env, model), env, gym.make("CartPole-v1")
    wrapped, bare, cart_pole = in_turn(*(partial(play, each, 5_000) for each in envs)) / 5_000
    yield "The wrapper's added cost", wrapped - bare, "a `CartPole-v1` step", cart_pole
    yield from library(env, episodes, model, folder)
    yield from commands(episodes, folder, learning)


def rows(sizes, folder):
    yield from timed_rows("", start_up())
    for side, steps in sizes:
        env = gym.make("psr_gym/Torus-v0", size=side)
        episodes = psr_gym.collect(env, steps, seed=0)
        cases = learning_and_wrapping(env, episodes, folder)
        yield from timed_rows(f"{side} x {side} Torus, {steps:,} steps", cases)


if __name__ == "__main__":
    quick = command_line(__doc__).parse_args().quick
    sizes = [(3, 1_000)] if quick else [(3, 1_000), (10, 20_000)]
    with tempfile.TemporaryDirectory() as folder:
        markdown(["Work", "Input", "ms", "Beside", "Ratio"], rows(sizes, Path(folder)))
