"""`train` on a machine that wears unseen: its reward per step, and what it knows of wear."""

import numpy as np

import psr_agents
from benchmarks.quality.problems import Maintenance
from benchmarks.yardsticks import command_line, markdown, timed


def measure(seed, steps, tested):
    result, seconds = timed(psr_agents.train, Maintenance(), steps, seed)
    env, policy, records = Maintenance(), result.policy, []
    observation, reward = env.reset(seed=10**6)[0], 0.0
    for _ in range(tested):
        action = policy.act(observation, reward)
        records.append((reward, env.wear, 1, *policy.features))
        observation, reward, *_ = env.step(action)
    fitted, held_out = np.array_split(np.array(records), 2)
    probe = np.linalg.lstsq(fitted[:, 2:], fitted[:, 1], rcond=1e-7)[0]
    errors = held_out[:, 1] - held_out[:, 2:] @ probe
    earned = np.mean([record[0] for record in records])
    return seed, earned, 1 - np.mean(errors**2) / held_out[:, 1].var(), seconds


if __name__ == "__main__":
    sizes = (5_000, 2_000) if command_line(__doc__).parse_args().quick else (50_000, 200_000)
    header = ["Seed", "Reward per step", "R² of a linear probe of wear", "Seconds"]
    markdown(header, (measure(seed, *sizes) for seed in range(5)))
