"""The one way that hot loops are compiled."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numba
from numba.core import event


def kernel[Function: Callable[..., Any]](function: Function, inner: bool = False) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so threads scale.

    Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    # No kernel is called from C, and none that is `inner` from Python. Each such entry point
    # would take about as long to compile as a small kernel itself.
    compiled = partial(numba.njit, no_cfunc_wrapper=True, no_cpython_wrapper=inner, **options)
    # Numba writes beside the source, or else in the user's cache folder. If it can do neither,
    # each process compiles anew.
    with suppress(RuntimeError):
        return cast(Function, compiled(cache=True)(function))
    return cast(Function, compiled()(function))


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that only other kernels call. A call from Python would crash."""
    return kernel(function, inner=True)


def specialised(function: Any, *examples: Any) -> Callable[..., Any]:
    """A kernel for arguments of exactly the examples' types, which it then does not look up."""
    if not numba.extending.is_jitted(function):  # NUMBA_DISABLE_JIT is set, for debugging.
        return function
    return function.compile(tuple(map(numba.typeof, examples)))


class _CompileNotice(event.Listener):
    """Explains the pause of a first run. Loading from the cache raises no compile event."""

    announced = False

    def on_start(self, compilation: event.Event) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("psr_") and not self.announced:
            self.announced = True
            print("psr-gym: compiling kernels, once per installation...", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())
