"""Small problems on which a training loop can go wrong in its objective or in its choice."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Corridor(gym.Env):
    """A sign, some blank steps, and two doors, of which the signed one pays 1.

    `offset` is added to every reward. With a `pitfall`, a third action costs that much.
    """

    observation_space = Discrete(4)

    def __init__(self, length=3, offset=0.0, pitfall=None):
        self.length, self.offset, self.pitfall, self.swapped = length, offset, pitfall, False
        self.action_space = Discrete(2 if pitfall is None else 3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.place = int(self.np_random.integers(2)), 0
        return self.sign, {}

    def step(self, action):
        self.place += 1
        ended = self.place > self.length + 1
        reward = -self.pitfall if action == 2 else ended and action == self.sign ^ self.swapped
        return 2 + (self.place > self.length), self.offset + reward, ended, False, {}


class FirstChoice(gym.Env):
    """Only the first action counts. Each of `offers` is what an action pays at once, what it pays
    at the end, and the length of the episode."""

    observation_space = action_space = Discrete(2)

    def __init__(self, offers):
        self.offers = offers

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.offer = self.offer if self.time else self.offers[action]
        self.time += 1
        now, later, length = self.offer
        ended = self.time == length
        return 1, float(now * (self.time == 1) + later * ended), ended, False, {}


def late_bill():
    return FirstChoice([(1, -100, 500), (0, 100, 500)])


def patience():
    return FirstChoice([(1, 0, 1), (0, 10, 51)])


class Ice(gym.Env):
    """Ten crossings. The bridge pays 0.5 and the ice 1, but the ice may break and cost 300: one
    time in 100 if the thaw sign was up at the start, and otherwise one time in 2,000."""

    observation_space, action_space = Discrete(3), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.thaw, self.time = int(self.np_random.integers(2)), 0
        return self.thaw, {}

    def step(self, action):
        self.time += 1
        breaks = self.np_random.random() < (0.01 if self.thaw else 0.0005)
        return 2, (0.5, 1.0 - 300 * breaks)[action], self.time == 10, False, {}


class Harvest(gym.Env):
    """A season of 200 days. Tending pays 1 on the days that the noisy forecast is about, if they
    turn out dry. Whatever is done, hail costs 400 about once in 15 seasons."""

    observation_space = action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dry, self.day = 0, 0
        return 0, {}

    def step(self, action):
        changes, misleads, hails = self.np_random.random(3) < (0.05, 0.2, 1 / 3_000)
        reward = action * (2 * self.dry - 1) - 400.0 * hails
        self.dry, self.day = self.dry ^ changes, self.day + 1
        return int(self.dry ^ misleads), float(reward), self.day == 200, False, {}


class Maintenance(gym.Env):
    """A machine wears unseen, faster under load, and fails at a wear of 1. Run it, service it or
    replace it, by two noisy sensors. Episodes never end."""

    observation_space = Dict(
        load=Discrete(2), vibration=Box(-np.inf, np.inf), temperature=Box(-np.inf, np.inf)
    )
    action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear, self.load = 0.0, 0
        return self.sense(), {}

    def step(self, action):
        cost, rng = (0.0, 1_500.0, 4_000.0)[action], self.np_random
        worn = self.wear + rng.gamma(0.8, 0.03 if self.load else 0.015)
        self.wear = (worn, 0.7 * self.wear, 0.0)[action]
        if self.wear >= 1:
            cost, self.wear = 25_000.0, 0.0
        self.load ^= int(rng.random() < 0.1)
        return self.sense(), -cost, False, False, {}

    def sense(self):
        means = 2 + 3 * self.wear + 0.8 * self.load, 60 + 10 * self.wear + 8 * self.load
        vibration, temperature = np.float32(self.np_random.normal(means, (0.9, 4)))[:, None]
        return {"load": self.load, "vibration": vibration, "temperature": temperature}


class TMaze(gym.Env):
    """Bakker's: a sign, a corridor, and a junction where the signed side pays 4. The other side
    and each bump into a wall cost 0.1. The actions are north, east, south and west."""

    observation_space = action_space = Discrete(4)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.place, self.time = int(self.np_random.integers(2)), 0, 0
        return self.side, {}

    def step(self, action):
        self.time += 1
        ended = self.place == self.length and action in (0, 2)
        place = min(max(self.place + (0, 1, 0, -1)[action], 0), self.length)
        reward = 4.0 if ended and action == 2 * self.side else -0.1 * (place == self.place)
        self.place = place
        seen = self.side if not place else 2 + (place == self.length)
        return seen, reward, ended, self.time == 4 * self.length, {}


class Errand(gym.Env):
    """A line with two doors at its right end, of which one pays 1 and the other costs 1. Which is
    which is told only at the left end. The actions are left, right, and the two doors."""

    observation_space, action_space = Discrete(4), Discrete(4)

    def __init__(self, distance=8):
        self.distance = distance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.place, self.time = int(self.np_random.integers(2)), 0, 0
        return 2, {}

    def step(self, action):
        self.time += 1
        ended = self.place == self.distance and action >= 2
        self.place = min(max(self.place + (-1, 1, 0, 0)[action], -self.distance), self.distance)
        seen = self.side if self.place == -self.distance else 2 + (self.place == self.distance)
        reward = ended * (1.0 if action - 2 == self.side else -1.0)
        return seen, reward, ended, self.time == 10 * self.distance, {}


class Lock(gym.Env):
    """Dialling a code opens a lock, which then pays 1 at every step. One wrong digit jams it for
    the rest of a long episode. Nothing shows either."""

    observation_space, action_space = Discrete(1), Discrete(4)

    def __init__(self, code=(2, 0, 3), steps=300):
        self.code, self.steps = code, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.is_jammed = 0, False
        return 0, {}

    def step(self, action):
        is_open = self.time >= len(self.code)
        self.is_jammed |= not is_open and action != self.code[self.time]
        self.time += 1
        return 0, float(is_open and not self.is_jammed), False, self.time == self.steps, {}


def with_noise(env, values=8):
    """The environment with one more component, of pure noise."""
    space = Dict(signal=env.observation_space, noise=Discrete(values))

    def shown(seen):
        return {"signal": seen, "noise": int(env.np_random.integers(values))}

    return gym.wrappers.TransformObservation(env, shown, space)


def only(name, components):
    """A Gymnasium environment that shows only some components, such as those not velocities."""
    env = gym.make(name)
    space = Box(env.observation_space.low[components], env.observation_space.high[components])
    return gym.wrappers.TransformObservation(env, lambda seen: seen[components], space)
