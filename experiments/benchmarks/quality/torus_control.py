"""`train` on the Torus: its share of the optimal return, and its time beside RecurrentPPO's."""

import gymnasium as gym
import numpy as np

import psr_agents
import psr_gym
from benchmarks.yardsticks import (
    action_values,
    command_line,
    exact_return,
    markdown,
    share,
    timed,
)

SIZES = (6, 8, 10, 12, 15)
STEP_LIMIT = 1_000


def layouts(first_seed, count, **options):
    for number in range(count):
        size, seed = SIZES[number % len(SIZES)], first_seed + number
        yield gym.make("psr_gym/Torus-v0", **{"size": size, "layout_seed": seed} | options), seed


def qmdp_return(env, episodes, seed):
    """The return of acting on the true belief as if the state were about to be revealed."""
    pomdp = env.unwrapped.pomdp
    values = np.nan_to_num(action_values(pomdp, 1_000, 0.99))

    def policy(belief, info):
        return int(np.where(info["action_mask"], values @ belief, -np.inf).argmax())

    wrapped = psr_gym.PredictiveState(env, psr_gym.PSR.from_pomdp(pomdp))
    return psr_agents.evaluate(wrapped, policy, episodes, seed + 1).mean


def ours(env, steps, seed, episodes):
    result, seconds = timed(psr_agents.train, env, steps, seed=seed)
    return psr_agents.evaluate(result.wrap(env), result.agent, episodes, seed + 1).mean, seconds


class Recurrent:
    """A trained RecurrentPPO as a policy: its likeliest action among those the mask allows."""

    def __init__(self, model):
        self.policy = model.policy

    def reset(self):
        import torch

        self.memory = (torch.zeros(self.policy.lstm_hidden_state_shape),) * 2

    def __call__(self, observation, info):
        import torch

        with torch.no_grad():
            seen = self.policy.obs_to_tensor(np.asarray(observation))[0]
            choices, self.memory = self.policy.get_distribution(seen, self.memory, torch.zeros(1))
        return int((choices.distribution.probs[0].numpy() * info["action_mask"]).argmax())


def recurrent_ppo(env, steps, seed, episodes):
    from sb3_contrib import RecurrentPPO

    def learn():
        return RecurrentPPO("MlpLstmPolicy", env, gamma=0.95, seed=seed, device="cpu").learn(steps)

    model, seconds = timed(learn)
    return psr_agents.evaluate(env, Recurrent(model), episodes, seed + 1).mean, seconds


def compare(name, envs, steps, episodes, learners):
    def row(env, seed):
        pomdp, slipping = env.unwrapped.pomdp, env.spec.kwargs.get("slip")
        floor = exact_return(pomdp, STEP_LIMIT, reduce=np.nanmean)
        optimum = qmdp_return(env, episodes, seed) if slipping else exact_return(pomdp, STEP_LIMIT)
        results = [learner(env, steps, seed, episodes) for learner in learners]
        cells = [cell for got, took in results for cell in (share(got, floor, optimum), took)]
        return [env.spec.kwargs["size"], seed, *cells]

    print(f"\n{name}, {steps:,} steps\n")
    columns = [f"{each.__name__}: {what}" for each in learners for what in ("share", "seconds")]
    rows = markdown(["Size", "Layout", *columns], (row(*each) for each in envs))
    means = np.mean(rows, axis=0)[2:]
    named = (f"{what} {mean:.3f}" for what, mean in zip(columns, means, strict=True))
    print("\nMeans:", ", ".join(named))


if __name__ == "__main__":
    parser = command_line(__doc__, quick="three layouts, and no peer")
    parser.add_argument("parts", nargs="*", default=["fixed", "slipping", "noisy"])
    parser.add_argument("--first-layout", type=int, default=1_000)
    parser.add_argument("--alone", action="store_true", help="leave out RecurrentPPO")
    options = parser.parse_args()
    first, count = options.first_layout, 3 if options.quick else 10
    ours(
        gym.make("psr_gym/Torus-v0", max_episode_steps=50), 2_500, 0, 1
    )  # Loads the compiled kernels.
    if "fixed" in options.parts:
        learners = [ours] if options.quick or options.alone else [ours, recurrent_ppo]
        compare("Fixed start", layouts(first, count), 20_000, 5, learners)
    if "slipping" in options.parts:
        envs = layouts(first, min(count, 5), size=10, uniform_start=True, slip=0.1)
        compare("Uniform start, slipping", envs, 100_000, 30, [ours])
    if "noisy" in options.parts:
        compare("Noisy", layouts(first, 3, size=10, concentration=1.0), 200_000, 30, [ours])
