"""Episodes to and from the containers of other libraries."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from psr_gym.data.episodes import Episodes
from psr_gym.data.labels import labelled
from psr_gym.data.spaces import ActionLayout, Layout

_OBSERVED, _LABELS = "psr_gym_observed", "psr_gym_labels"


def to_pandas(episodes: Episodes) -> pd.DataFrame:
    """A row per step, in the episodes' own labels, which `read_log` reads back.

    A side of the observation that is not known at every step is left out, as are action masks.
    """
    before, acted = episodes.step_positions, episodes.action_layout
    columns = {"episode": np.repeat(np.arange(len(episodes)), episodes.lengths)}

    def add(role: str, layout: Layout, rows: np.ndarray) -> None:
        for component, name in enumerate(layout.names):
            name = name.removeprefix("next_").removeprefix(f"{role.removeprefix('next_')}.")
            title = role if layout.width == 1 else f"{role}.{name}"
            columns[title] = labelled(layout, component, rows[:, component])

    known = [episodes.observed[positions].all() for positions in (before, before + 1)]
    if not any(known):
        raise ValueError("these episodes lack both first and last observations; convert them apart")
    if known[0]:
        add("observation", episodes.observation_layout, episodes.observation_rows[before])
    add("action", acted, acted.rows[episodes.action_indices])
    columns["reward"] = episodes.rewards
    if known[1]:
        add("next_observation", episodes.observation_layout, episodes.observation_rows[before + 1])
    return pd.DataFrame(columns | {"terminated": episodes.terminal_steps})


def to_minari(episodes: Episodes, dataset_id: str, **metadata: Any) -> Any:
    """Store a local Minari dataset. `metadata` goes to `minari.create_dataset_from_buffers`."""
    import minari
    from minari.data_collector import EpisodeBuffer

    buffers, observed = [], episodes.observed
    for episode, first in zip(episodes, episodes.first_positions, strict=True):
        last = np.arange(len(episode.rewards), 0, -1) == 1
        infos = {} if episode.action_masks is None else {"action_mask": episode.action_masks}
        if episodes.missing is not None:
            # As a column, since Minari cannot read a flat array back from Arrow.
            infos[_OBSERVED] = observed[first : first + len(last) + 1, None]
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
    seen, acted = episodes.observation_layout, episodes.action_layout
    # JPEG would store image-like observations with loss.
    options = {"observation_space": seen.space, "action_space": acted.space, "jpeg_encoding": False}
    dataset = minari.create_dataset_from_buffers(dataset_id, buffers, **options | metadata)
    dataset.storage.update_metadata({_LABELS: [[it.names, it.labels] for it in (seen, acted)]})
    return dataset


def from_minari(dataset: Any) -> Episodes:
    """The episodes of a `MinariDataset`, with its action masks and any labels of ours."""
    if not hasattr(dataset, "iterate_episodes"):
        raise ValueError("from_minari takes a dataset, as minari.load_dataset returns it")
    acted, stored = ActionLayout(dataset.action_space), list(dataset.iterate_episodes())

    def infos(key: str) -> list | None:
        values = [(episode.infos or {}).get(key) for episode in stored]
        return None if any(value is None for value in values) else values

    masks, observed = infos("action_mask"), infos(_OBSERVED)
    episodes = Episodes.from_arrays(
        [episode.observations for episode in stored],
        [episode.actions for episode in stored],
        [episode.rewards for episode in stored],
        [episode.terminations[-1] for episode in stored],
        masks and [acted.masks(episode) for episode in masks],
        dataset.observation_space,
        dataset.action_space,
    )
    seen_as, acted_as = dataset.storage.metadata.get(_LABELS, ((), ()))
    return replace(
        episodes,
        observation_layout=Layout(dataset.observation_space, *seen_as),
        action_layout=ActionLayout(dataset.action_space, *acted_as),
        missing=~np.concatenate(observed).ravel() if observed else None,
    )
