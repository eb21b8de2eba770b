import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import Episodes, LikelihoodLearner
from psr_gym.data.holdout import held_out_steps
from psr_gym.data.symbols.sequences import MIDWAY, OPENING, Sequences

some_lengths = st.lists(st.integers(1, 30) | st.integers(1, 3_000), min_size=1, max_size=60)


@pytest.mark.parametrize(
    "lengths",
    [
        [5, 5, 5, 5, 5_000, 5, 5, 5, 5, 5],
        [5, 5, 5, 5, 5_000] * 30,
        [5_000] + [5] * 100,
        [1_000_000],
        [1] * 1_000,
        [300] * 13,
        np.random.default_rng(0).lognormal(3, 2, 500).astype(int) + 1,
    ],
)
def test_about_a_fifth_of_the_steps_is_held_out(lengths):
    assert held_out_steps(np.array(lengths)).mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize("period", [2, 5, 7, 10])
@pytest.mark.parametrize("length", [1, 24])
def test_every_day_of_a_period_has_its_share(period, length):
    held_out = held_out_steps(np.full(300 * period, length)).reshape(-1, period, length)
    np.testing.assert_allclose(held_out.mean(axis=(0, 2)), 0.2, atol=0.07)


def test_the_ends_of_a_few_long_episodes_are_trained_on_too():
    by_quarter = held_out_steps(np.full(8, 1_000)).reshape(8, 4, -1).mean(axis=(0, 2))
    np.testing.assert_allclose(by_quarter, 0.2, atol=0.15)


@given(some_lengths, some_lengths)
def test_new_episodes_never_hold_out_a_step_that_was_trained_on(earlier, new):
    before, after = held_out_steps(np.array(earlier)), held_out_steps(np.array(earlier + new))
    assert not (after[: len(before)] & ~before).any()


def test_one_growing_episode_keeps_its_split():
    whole = held_out_steps(np.array([1_000_000]))
    for steps in 300, 4_321, 250_000:
        np.testing.assert_array_equal(held_out_steps(np.array([steps])), whole[:steps])


@given(st.lists(st.integers(1, 25), min_size=1, max_size=8))
def test_two_steps_are_enough_for_both_parts(lengths):
    held_out = held_out_steps(np.array(lengths))
    assert held_out.any() == (sum(lengths) > 1)
    assert not held_out.all()


@given(some_lengths)
def test_sequences_and_episodes_split_into_the_same_unbroken_runs(lengths):
    places = np.split(np.arange(sum(lengths) + len(lengths)), np.cumsum(np.add(lengths, 1))[:-1])
    episodes = Episodes.from_arrays([own * 1.0 for own in places], terminated=[True] * len(lengths))
    actions = np.insert(episodes.action_indices, episodes.first_steps, OPENING)
    sequences = Sequences(actions, np.arange(len(actions), dtype=np.int32), 1, len(actions))
    held_out, ends = held_out_steps(episodes.lengths), [own[-1] for own in places]
    for part, flags in zip(sequences.split(), (~held_out, held_out), strict=True):
        if not flags.any():
            continue
        runs, expected = episodes.where(flags), episodes.step_positions[flags] + 1
        seen = runs.observation_rows[:, 0]
        np.testing.assert_array_equal(part.outcomes[part.actions != OPENING], expected)
        np.testing.assert_array_equal(seen[runs.step_positions], expected - 1)
        np.testing.assert_array_equal(part.lengths, runs.lengths)
        first, last = seen[runs.first_positions], seen[runs.first_positions + runs.lengths]
        reset = np.isin(first, episodes.first_positions)
        np.testing.assert_array_equal(part.outcomes[part.starts], np.where(reset, first, MIDWAY))
        np.testing.assert_array_equal(runs.terminated, np.isin(last, ends))


def test_a_warm_start_never_validates_on_what_it_trained_on():
    trained, validated = set(), []

    class Watched(LikelihoodLearner):
        def select(self, training, held_out, codec):
            values = codec.alphabet.decode()[codec.symbols, 0]
            steps = [values[p.outcomes[p.actions != OPENING]] for p in (training, held_out)]
            trained.update(steps[0])
            validated.append(trained.isdisjoint(steps[1]))
            return super().select(training, held_out, codec)

    # Each step shows its own number.
    walks = np.split(np.arange(700), [150, 160, 300, 310, 320, 330, 340, 350, 360, 370, 380])
    learner = Watched(effort=0, warm_start=True, random_state=0)
    for count in 1, 3, 9, 12:
        learner.fit(Episodes.from_arrays(walks[:count]))
    assert validated == [True] * 4
