"""Options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Annotated

import typer

CONNECT_SECONDS = 10

Seed = Annotated[
    int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace files that another job wrote.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler. Default: all local cores."),
]


@contextmanager
def workers(scheduler: str | None) -> Iterator[None]:
    """Send the block's parallel work to a Dask scheduler, or else to all local cores."""
    import joblib

    if scheduler is None:
        with joblib.parallel_config(n_jobs=-1):
            yield
        return
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask; install psr-gym with its cluster extra")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot reach the scheduler {scheduler!r}: {error}") from error
    with client, joblib.parallel_config(backend="dask", n_jobs=-1):
        yield
