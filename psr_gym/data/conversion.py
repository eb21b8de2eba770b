"""Episodes to and from the containers of other libraries."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psr_gym.data.actions import ActionLayout
from psr_gym.data.episodes import Episodes
from psr_gym.data.spaces import Layout

_OBSERVED, _REWARDED, _LABELS = "psr_gym_observed", "psr_gym_rewarded", "psr_gym_labels"


def to_pandas(episodes: Episodes) -> pd.DataFrame:
    """Convert episodes to a table with a row for each step, which `read_log` reads back.

    Args:
        episodes: The episodes to convert.

    Returns:
        A DataFrame with the columns `episode`, `observation`, `action`, `reward`,
        `next_observation` and `terminated`, in the episodes' own labels. A value with several
        components has a column for each, such as `observation.speed`. Missing values are NaN.
        `reward` is left out if no reward is known, and so is one of the two observations if it
        only repeats the other, as in a log that had only one. Action masks are not included.

    Examples:
        >>> episodes = psr_gym.Episodes.from_arrays([[0, 1, 2]], actions=[[1, 0]], rewards=[[0, 5]])
        >>> psr_gym.to_pandas(episodes)
           episode  observation  action  reward  next_observation  terminated
        0        0            0       1     0.0                 1       False
        1        0            1       0     5.0                 2       False
    """
    before, acted = episodes.step_positions, episodes.action_layout
    columns: dict[str, Any] = {"episode": np.repeat(np.arange(len(episodes)), episodes.lengths)}

    def add(role: str, layout: Layout, rows: np.ndarray, recorded: Any = True) -> None:
        for component, name in enumerate(layout.keys):
            values = pd.Series(layout.labelled(component, rows[:, component]))
            known = np.broadcast_to(recorded, rows.shape)[:, component]
            title = role if layout.width == 1 else f"{role}.{name}"
            columns[title] = values if known.all() else values.where(known)

    seen, rows, recorded = episodes.observation_layout, episodes.observation_rows, episodes.recorded
    firsts = episodes.first_positions
    with_first, with_last = (recorded[at].any() for at in (firsts, firsts + episodes.lengths))
    if with_first or not with_last:
        add("observation", seen, rows[before], recorded[before])
    add("action", acted, episodes.action_rows())
    if episodes.rewarded.any():
        columns["reward"] = np.where(episodes.rewarded, episodes.rewards, np.nan)
    if with_last:
        add("next_observation", seen, rows[before + 1], recorded[before + 1])
    return pd.DataFrame(columns | {"terminated": episodes.terminal_steps})


def to_minari(episodes: Episodes, dataset_id: str, **metadata: Any) -> Any:
    """Store episodes as a local Minari dataset, for use with offline RL libraries.

    This needs the `minari` extra. Action masks and the flags of missing values go into each
    episode's infos. A log's labels are stored as numbers, and `from_minari` restores them.

    Args:
        episodes: The episodes to store.
        dataset_id: Minari's name for the new dataset, such as `"pump/random-v0"`. Minari writes it
            under `MINARI_DATASETS_PATH`, or else under `~/.minari`.
        **metadata: Further keywords for `minari.create_dataset_from_buffers`, such as `author` or
            `data_format`.

    Returns:
        The `minari.MinariDataset`.

    Raises:
        ImportError: If Minari is not installed.
        ValueError: If the id is malformed, or a dataset already has it.

    Examples:
        >>> episodes = psr_gym.collect(gym.make("CartPole-v1"), steps=50, seed=0)
        >>> int(psr_gym.to_minari(episodes, "cartpole/random-v0").total_steps)
        50
    """
    import minari
    from minari.data_collector import EpisodeBuffer

    seen, acted = episodes.observation_layout, episodes.action_layout
    numbered = replace(
        episodes,
        observation_layout=Layout(seen.space, texts=seen.texts.values()),
        action_layout=ActionLayout(acted.space),
    )
    # As columns, since Minari cannot read a flat array back from Arrow.
    known = {
        _OBSERVED: episodes.observed if episodes.partial is None else episodes.recorded,
        _REWARDED: np.insert(episodes.rewarded, episodes.first_steps, True),
    }
    buffers, known = (
        [],
        {key: flags.reshape(len(flags), -1) for key, flags in known.items() if not flags.all()},
    )
    for episode, first in zip(numbered, episodes.first_positions, strict=True):
        last = np.arange(len(episode.rewards), 0, -1) == 1
        infos = {key: flags[first : first + len(last) + 1] for key, flags in known.items()}
        if episode.action_masks is not None:
            infos["action_mask"] = episode.action_masks
        buffers.append(
            EpisodeBuffer(
                observations=episode.observations,
                actions=episode.actions,
                rewards=episode.rewards.tolist(),
                terminations=(last & episode.terminated).tolist(),
                truncations=(last & (not episode.terminated)).tolist(),
                infos=infos,
            )
        )
    # JPEG would store image-like observations with loss.
    options = {"observation_space": seen.space, "action_space": acted.space, "jpeg_encoding": False}
    dataset = minari.create_dataset_from_buffers(dataset_id, buffers, **options | metadata)
    dataset.storage.update_metadata({_LABELS: [[it.names, it.labels] for it in (seen, acted)]})
    return dataset


def from_minari(dataset: Any) -> Episodes:
    """Read a Minari dataset into memory as episodes.

    Args:
        dataset: A `minari.MinariDataset`, as `minari.load_dataset` returns it.

    Returns:
        The episodes, with action masks if every episode's infos have an `action_mask`. If
        `to_minari` wrote the dataset, its labels, names and missing values are restored too.

    Raises:
        ValueError: If `dataset` is not a Minari dataset, is empty, or has an unsupported space.

    Examples:
        >>> import minari
        >>> episodes = psr_gym.collect(gym.make("CartPole-v1"), steps=50, seed=0)
        >>> stored = psr_gym.to_minari(episodes, "cartpole/example-v0")
        >>> psr_gym.from_minari(minari.load_dataset("cartpole/example-v0")).n_steps
        50
    """
    if not hasattr(dataset, "iterate_episodes"):
        raise ValueError("from_minari takes a dataset, as minari.load_dataset returns it")
    stored = list(dataset.iterate_episodes())

    def infos(key: str) -> list | None:
        values = [(episode.infos or {}).get(key) for episode in stored]
        return None if any(value is None for value in values) else values

    observed, rewarded = infos(_OBSERVED), infos(_REWARDED)
    episodes = Episodes.from_arrays(
        [episode.observations for episode in stored],
        [episode.actions for episode in stored],
        [episode.rewards for episode in stored],
        [episode.terminations[-1] for episode in stored],
        infos("action_mask"),
        dataset.observation_space,
        dataset.action_space,
    )
    recorded = np.vstack(observed) if observed else None
    (names, labels), acted_as = dataset.storage.metadata.get(_LABELS, [(None, None)] * 2)
    return replace(
        episodes,
        observation_layout=Layout(
            dataset.observation_space,
            names,
            labels,
            texts=episodes.observation_layout.texts.values(),
        ),
        action_layout=ActionLayout(dataset.action_space, *acted_as),
        missing=None if recorded is None else ~recorded.min(axis=1),
        partial=recorded if recorded is not None and recorded.shape[1] > 1 else None,
        missing_rewards=~np.vstack([own[1:] for own in rewarded]).ravel() if rewarded else None,
    )
