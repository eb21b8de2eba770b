"""Showing a run's returns as they come: on the terminal, as CSV and for TensorBoard."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from psr_agents import Round
from psr_experiments.cli.control.report import write_curve
from psr_experiments.cli.terminal import progress_bar


@contextmanager
def watched(
    name: str, steps: int, folder: Path, tensorboard: bool, quiet: bool
) -> Iterator[dict[str, Any]]:
    """The `progress` and `callback` arguments of `train`. The files go to `folder`."""
    with ExitStack() as stack:
        advance_to = stack.enter_context(progress_bar(f"Training {name}", steps, quiet))
        writer, shown = None, set[tuple]()
        if tensorboard:
            from tensorboardX import SummaryWriter

            writer = stack.enter_context(SummaryWriter(str(folder / "tensorboard")))

        def after_round(told: Round) -> None:
            write_curve(told.curve, folder / "curve.csv")
            fresh = [point for point in told.curve if point not in shown]
            shown.update(fresh)
            if writer is not None:
                for point in fresh:
                    writer.add_scalar(f"{told.scale}/{point.label}", point.mean_return, point.steps)
                writer.flush()
            if fresh and not quiet:
                best = max(fresh, key=lambda point: (point.steps, point.mean_return))
                figure = f"{told.scale} {best.mean_return:.5g}"
                print(f"{best.steps:>11,} steps: {figure} by {best.label}", file=sys.stderr)

        yield {"progress": advance_to, "callback": after_round}
