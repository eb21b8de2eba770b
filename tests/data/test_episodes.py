import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from psr_gym import Episodes, Signals
from psr_gym.data.actions import ActionLayout
from psr_gym.data.rows import UNSEEN, RowTable
from psr_gym.data.spaces import Layout
from psr_gym.data.symbols.alphabet import MAX_SYMBOLS, distinct
from psr_gym.data.symbols.fitting import fit_codec, fit_encode

values = st.integers(-2, 2)
stories = st.lists(st.lists(st.tuples(values, values), min_size=2, max_size=6), min_size=1)


def build(stories):
    """Each pair is an observation and the action, and reward, that led to it."""
    seen = [[value for value, _ in story] for story in stories]
    acted = [[action for _, action in story[1:]] for story in stories]
    return Episodes.from_arrays(seen, acted, acted, [len(story) % 2 for story in stories])


def plain(episodes):
    return [(*(part.tolist() for part in one[:3]), one.terminated) for one in episodes]


@given(stories, st.data())
def test_episodes_index_like_a_list(stories, data):
    episodes = build(stories)
    listed, numbers = plain(episodes), st.integers(-len(stories), len(stories) - 1)
    assert [one[0] for one in listed] == [[value for value, _ in story] for story in stories]
    part, chosen = data.draw(st.slices(len(stories))), data.draw(st.lists(numbers))
    assert plain(episodes[part]) == listed[part]
    assert plain(episodes[chosen]) == plain(episodes[n] for n in chosen)
    assert plain(episodes[chosen]) == [listed[number] for number in chosen]
    assert plain(Episodes.concatenate([episodes[:1], episodes[1:]])) == listed
    assert episodes.returns().tolist() == [sum(one[2]) for one in listed]


def test_beginnings_are_cut_short_and_not_terminated():
    episodes = Episodes.from_arrays([[0, 1, 2], [3, 4], [5, 6]], terminated=[True] * 3)
    assert plain(episodes.beginnings([1, 0, 9])) == [
        ([0, 1], [0], [0], False),
        ([5, 6], [0], [0], True),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"observations": []}, "no episodes"),
        ({"observations": [0, 1, 0]}, "one array per episode"),
        ({"observations": [[0]]}, "at least one step"),
        ({"observations": [["a", "b"]]}, "read_log"),
        ({"observations": [[0.0, np.nan]]}, "NaN"),
        ({"actions": [[0, 1]]}, "T actions"),
        ({"actions": [0]}, "one array per episode"),
        ({"rewards": [1.0]}, "one array per episode"),
        ({"rewards": [[np.inf]]}, "reward is NaN or infinite"),
        ({"terminated": [True, False]}, "terminated has shape"),
        ({"observation_space": spaces.Discrete(2, start=1)}, "value 0 is outside"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "Sequence is not supported"),
        ({"action_masks": [[[1, 1], [1, 1]]]}, "mask of shape .* does not fit"),
    ],
)
def test_bad_arrays_name_their_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Episodes.from_arrays(**{"observations": [[0, 1]]} | arguments)


def test_episodes_of_other_spaces_are_not_joined():
    with pytest.raises(ValueError, match="observation space"):
        Episodes.concatenate([Episodes.from_arrays([[0, 1]]), Episodes.from_arrays([[0, 2]])])


@given(st.lists(st.tuples(values, values), min_size=1), st.lists(st.tuples(values, values)))
def test_a_table_numbers_rows_in_sorted_order(known, asked):
    table, ordered = RowTable(distinct(np.array(known, np.int8), "rows")), sorted(set(known))
    expected = [ordered.index(row) if row in ordered else UNSEEN for row in known + asked]
    assert table.index(np.array(known + asked)).tolist() == expected


@given(stories, st.booleans(), st.booleans())
def test_fitting_encodes_as_the_fitted_codec_does(stories, reset, given_observation):
    episodes = build(stories)
    signals = Signals(reset=reset, components=[0], given=[0] * given_observation)
    codec, sequences = fit_encode(episodes, signals)
    again = codec.encode(episodes)
    np.testing.assert_array_equal(sequences.actions, again.actions)
    np.testing.assert_array_equal(sequences.outcomes, again.outcomes)
    stepped = sequences.actions >= 0
    pairs = sequences.actions[stepped], sequences.outcomes[stepped]
    seen = codec.alphabet.decode()[codec.symbols[pairs[1]], 0]
    assert seen.tolist() == [value for story in stories for value, _ in story[1:]]
    np.testing.assert_allclose(codec.rewards[pairs], episodes.rewards)
    assert (codec.counts.sum(), codec.reset_counts.sum()) == (episodes.n_steps, len(stories))


def test_sizes_past_the_limits_are_refused():
    assert len(fit_codec(Episodes.from_arrays([range(MAX_SYMBOLS)]), Signals()).alphabet) == 20_000
    with pytest.raises(ValueError, match="more than 20,000 distinct observations"):
        fit_codec(Episodes.from_arrays([range(MAX_SYMBOLS + 1)]), Signals())
    with pytest.raises(ValueError, match="more than 4,096 actions"):
        ActionLayout(spaces.MultiBinary(70))
    with pytest.raises(ValueError, match="100,000 components"):
        Layout(spaces.MultiBinary(10**12))
