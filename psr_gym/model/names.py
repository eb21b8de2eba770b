"""Observations and actions as short texts, for the heads of tables."""

import numpy as np

from psr_gym.data.actions import ActionLayout
from psr_gym.data.rows import number_rows
from psr_gym.data.spaces import Layout
from psr_gym.model.columns import Columns

_MOST_SPELLED_SENSORS = 2


def value_names(layout: Layout, rows: np.ndarray, components: list[int] | None = None) -> list[str]:
    """A name for each row: its labels, and its measurements or, if many, its region's number."""
    components = list(range(layout.width)) if components is None else components
    sensors, parts = [at for at in components if not layout.sizes[at]], []
    for component in components:
        values = layout.labelled(component, rows[:, component]).tolist()
        if layout.sizes[component]:
            parts.append(list(map(str, values)))
        elif len(sensors) <= _MOST_SPELLED_SENSORS:
            parts.append([f"{value:.6g}" for value in values])
        elif component == sensors[0]:
            regions = number_rows(rows[:, sensors])[1]
            parts.append([f"region {region + 1}" for region in regions])
    return [" | ".join(row) for row in zip(*parts, strict=True)] or [""] * len(rows)


def action_names(acted: ActionLayout) -> list[str]:
    if acted.n_amounts:
        return [" | ".join(f"{amount:.6g}" for amount in row) for row in acted.rows]
    return value_names(acted, acted.rows)


def column_names(columns: Columns, seen_only: bool = False) -> list[str]:
    """A name for each column of a prediction, or only for the observations that the data showed."""
    if columns.is_complete and not seen_only:
        return list(map(str, columns))
    names = value_names(columns.layout, columns.rows, columns.components)
    return names + ["any other"] * (len(columns) - len(names)) * (not seen_only)
