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
    """A row per step, in the episodes' own labels, which `read_log` reads back.

    A side of the observation that is not known at every step is left out, as are action masks.
    """
    before, acted = episodes.step_positions, episodes.action_layout
    columns = {"episode": np.repeat(np.arange(len(episodes)), episodes.lengths)}

    def add(role: str, layout: Layout, rows: np.ndarray) -> None:
        for component, name in enumerate(layout.keys):
            title = role if layout.width == 1 else f"{role}.{name}"
            columns[title] = layout.labelled(component, rows[:, component])

    known = [episodes.observed[positions].all() for positions in (before, before + 1)]
    if not any(known):
        raise ValueError("these episodes lack both first and last observations; convert them apart")
    if known[0]:
        add("observation", episodes.observation_layout, episodes.observation_rows[before])
    add("action", acted, episodes.action_rows())
    if episodes.rewarded.any():
        columns["reward"] = np.where(episodes.rewarded, episodes.rewards, np.nan)
    if known[1]:
        add("next_observation", episodes.observation_layout, episodes.observation_rows[before + 1])
    return pd.DataFrame(columns | {"terminated": episodes.terminal_steps})


def to_minari(episodes: Episodes, dataset_id: str, **metadata: Any) -> Any:
    """Store a local Minari dataset. `metadata` goes to `minari.create_dataset_from_buffers`."""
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
        _OBSERVED: episodes.observed,
        _REWARDED: np.insert(episodes.rewarded, episodes.first_steps, True),
    }
    buffers, known = [], {key: flags[:, None] for key, flags in known.items() if not flags.all()}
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
    """The episodes of a `MinariDataset`, with its action masks and any labels of ours."""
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
        missing=~np.concatenate(observed).ravel() if observed else None,
        missing_rewards=~np.vstack([own[1:] for own in rewarded]).ravel() if rewarded else None,
    )
