"""Spreading long runs over cores or a cluster, and resuming them after a stop."""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from joblib import effective_n_jobs

from psr_experiments.fingerprint import code_fingerprint
from psr_gym.storage import atomic_path
from psr_gym.workers import stream

RECORD = "spread.json"
CHECKPOINT = "checkpoint"

Run = Callable[[Path], Any]


def spread(
    runs: Mapping[str, Run],
    folder: Path,
    settings: dict[str, Any],
    jobs: int = -1,
    afresh: bool = False,
    files: Sequence[str] = (),
) -> Iterator[tuple[str, Any]]:
    """Do the runs that have not finished yet, on the configured joblib backend.

    Args:
        runs: By name, a function of the run's own folder, `folder / name`. It returns JSON data,
            and keeps what it needs to resume in the subfolder `CHECKPOINT`.
        folder: Every worker must see it at the same path.
        settings: As JSON data, all that a result depends on besides its name and psr-gym's code.
        jobs: Runs at a time, or -1 for all cores. A Dask cluster uses all its threads.
        afresh: Whether to discard all earlier runs in the folder.
        files: What else a run writes in its folder, to be discarded with it.

    Returns:
        Each run's name and result: first those that were already there, then as they finish.

    Raises:
        ValueError: At once, if the folder holds runs with other settings or from other code.
    """
    folder, job = folder.resolve(), json.loads(json.dumps(settings | {"code": code_fingerprint()}))
    owned = {path.parent for path in folder.glob(f"*/{RECORD}")}
    for own in sorted(owned | {folder / name for name in runs}):
        if afresh:
            _discard(own, files)
        elif own in owned:
            _read(own, job)
        elif any((own / name).exists() for name in (CHECKPOINT, *files)):
            raise ValueError(f"{own} holds another job's files; write elsewhere, or pass --force")
    for name in runs:
        if not (folder / name / RECORD).exists():
            _write(folder / name, {"job": job})
    return _results(runs, folder, job, jobs)


def _results(runs: Mapping[str, Run], folder: Path, job: dict, jobs: int) -> Iterator[Any]:
    tasks = []
    for name, run in runs.items():
        if "result" in (record := _read(folder / name, job)):
            yield name, record["result"]
        else:
            tasks.append(partial(_finish, name, run, folder / name, job))
    if tasks:
        yield from stream(tasks, min(effective_n_jobs(jobs), len(tasks)), ordered=False)


def _finish(name: str, run: Run, own: Path, job: dict) -> tuple[str, Any]:
    if not (own / RECORD).exists():
        raise ValueError(f"a worker cannot see {own}; use a folder that all workers share")
    if code_fingerprint() != job["code"]:
        raise ValueError("a worker has other psr-gym code; install the same, and restart it")
    with _locked(own, wait=True):
        if "result" not in _read(own, job):
            _write(own, {"job": job, "result": run(own)})
        return name, _read(own, job)["result"]


@contextmanager
def _locked(own: Path, wait: bool) -> Iterator[None]:
    """A worker may outlive a stopped caller, and still be writing here when the next one starts.

    SQLite's lock works on every system, between threads too, and ends with its process.
    """
    with closing(sqlite3.connect(own / ".lock", timeout=1, isolation_level=None)) as lock:
        while True:
            try:
                lock.execute("begin exclusive")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise OSError(f"cannot lock {own}: {error}") from error
                if not wait:
                    raise ValueError(f"a worker is still running {own}; stop it first") from error
        yield


def _discard(own: Path, files: Sequence[str]) -> None:
    if not own.is_dir():
        return
    with _locked(own, wait=False):
        # The record goes first, so that nothing resumes from what is only partly there.
        for name in RECORD, *files:
            (own / name).unlink(missing_ok=True)
        if (own / CHECKPOINT).exists():
            shutil.rmtree(own / CHECKPOINT)


def _read(own: Path, job: dict) -> dict[str, Any]:
    advice = "write elsewhere, or pass --force to start afresh"
    try:
        record = json.loads((own / RECORD).read_bytes())
        earlier = {**record["job"]}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{own / RECORD} is damaged; {advice}") from error
    for key in job | earlier:
        if earlier.get(key) != job.get(key):
            was, now = earlier.get(key), job.get(key)
            cause = "by other code" if key == "code" else f"with {key}={was}, not {now}"
            raise ValueError(f"{own} was run {cause}; {advice}")
    return record


def _write(own: Path, record: dict[str, Any]) -> None:
    with atomic_path(own / RECORD) as temporary:
        temporary.write_text(json.dumps(record))
