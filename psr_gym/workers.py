"""Where parallel work runs. By default results come in the tasks' order, whoever ran them."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

from joblib import Parallel, cpu_count, delayed, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController


def run[Result](tasks: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Run tasks on the configured joblib backend, or else on threads."""
    # Dask scatters a large argument, which then dies with its worker. A bound one is sent again.
    return _run([delayed(task)() for task in tasks])


def stream[Result](
    tasks: Sequence[Callable[[], Result]], n_jobs: int, ordered: bool = True
) -> Iterator[Result]:
    """Run tasks on the configured joblib backend, or else in processes."""
    return _results([delayed(task)() for task in tasks], n_jobs, ordered)


def side_by_side[Result](tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run long tasks that change objects of this process, each on a thread while cores last."""
    if len(tasks) == 1 or _n_jobs() == 1:
        return [task() for task in tasks]
    n_threads = min(len(tasks), cpu_count())
    return Parallel(n_threads, backend="threading")(delayed(task)() for task in tasks)


def on_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """`map` in this process, for calls shorter than the 10 ms that joblib takes to dispatch."""
    if len(items) == 1 or _n_jobs() == 1:
        return [function(item) for item in items]
    others = _threads(os.getpid()).map(function, items[1:])
    return [function(items[0]), *others]


def one_blas_thread() -> AbstractContextManager:
    """The matrices here are small, and idle BLAS threads spin: NumPy's and SciPy's starve each
    other and the kernels' threads, which can make denoising ten times slower."""
    return _thread_pools().limit(limits=1, user_api="blas")


class Distributed[Item]:
    """Items that are made where they are used.

    On Dask, each is made once and stays with its worker, and the scheduler keeps the recipe to
    make it again if that worker dies. Elsewhere each is made for one call and then dropped.
    """

    def __init__(self, recipes: Iterable[Callable[[], Item]]) -> None:
        self._recipes = list(recipes)
        self._client: Any = None
        self._futures: list[Any] = []

    def then[Result](self, function: Callable[[Item], Result]) -> "Distributed[Result]":
        return Distributed(partial(_apply, function, recipe) for recipe in self._recipes)

    def map[Result](self, function: Callable[[Item], Result]) -> Iterator[Result]:
        client = _dask_client()
        if client is None or _n_jobs() == 1:
            return run(self.then(function)._recipes)
        if client is not self._client:
            self._futures = [client.submit(recipe, pure=False) for recipe in self._recipes]
            self._client = client
        return _run([delayed(partial(_on_worker, function))(future) for future in self._futures])


class Local[Item]:
    """One item in memory, with the interface of `Distributed`."""

    def __init__(self, item: Item) -> None:
        self.item = item

    def then[Result](self, function: Callable[[Item], Result]) -> "Local[Result]":
        return Local(function(self.item))

    def map[Result](self, function: Callable[[Item], Result]) -> Iterator[Result]:
        yield function(self.item)


def _apply[Item, Result](function: Callable[[Item], Result], recipe: Callable[[], Item]) -> Result:
    return function(recipe())


def _on_worker[Result](function: Callable[[Any], Result], item: Any) -> Result:
    from distributed import Future

    # A lone call runs in the caller, as do all calls of a cluster that is down to one core.
    if isinstance(item, Future):
        return item.client.submit(function, item, pure=False).result()
    return function(item)


def _run(calls: list[tuple]) -> Iterator[Any]:
    n_jobs = _n_jobs()
    if len(calls) == 1 or n_jobs == 1:
        return (function(*arguments) for function, arguments, _ in calls)
    # A batch would pull its items onto one worker, and a memory map would recompile the kernels.
    return _results(calls, n_jobs, True, prefer="threads", batch_size=1, max_nbytes=None)


def _results(calls: list[tuple], n_jobs: int, ordered: bool, **options: Any) -> Iterator[Any]:
    if get_active_backend()[0].supports_return_generator:
        return_as = "generator" if ordered else "generator_unordered"
        yield from Parallel(n_jobs, return_as=return_as, **options)(calls)
        return
    # The multiprocessing backend pickles no closures. It also returns all results at once, so
    # calls go in waves, which bounds the memory and lets the caller keep what is done.
    calls = [(wrap_non_picklable_objects(call, keep_wrapper=False), *rest) for call, *rest in calls]
    wave = effective_n_jobs(n_jobs)
    with Parallel(n_jobs, **options) as parallel:
        for first in range(0, len(calls), wave):
            yield from parallel(calls[first : first + wave])


def _n_jobs() -> int:
    """As configured, or all cores; but one in a worker process, whose siblings have the rest."""
    backend, n_jobs = get_active_backend()
    if _dask_client() is not None:
        from distributed import get_worker

        try:
            get_worker()
        except ValueError:
            return -1
        return 1
    if backend.nesting_level and multiprocessing.parent_process() is not None:
        return 1
    return n_jobs or -1


def _dask_client() -> Any:
    return getattr(get_active_backend()[0], "client", None)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(cpu_count())
