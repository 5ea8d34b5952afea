"""Threads that share their caller's JAX settings, and never keep a process from ending."""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_NAME = "ilm-worker"
_PATIENCE_SECONDS = 8
"""Longer than a chunk of work should take."""


class Threads(Executor):
    """Runs at most `count` calls at once. Python's own pool would wait at exit for one that is stuck."""

    def __init__(self, count: int):
        self._room = threading.Semaphore(count)
        self._is_shut = False
        # A measure that is missing is NaN on purpose.
        self._settings = jax.config.values | {"jax_debug_nans": False, "jax_debug_infs": False}

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            with self._room:
                try:
                    if self._is_shut:
                        raise CancelledError
                    with self._callers_settings():
                        future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, name=_NAME, daemon=True).start()
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = True) -> None:
        """Cancels the calls that have not begun, and leaves the others to end by themselves."""
        self._is_shut = True

    def _callers_settings(self) -> contextlib.ExitStack:
        """A setting such as `with jax.enable_x64(True)` holds only on the thread that makes it."""
        stack, own = contextlib.ExitStack(), jax.config.values
        for name, value in self._settings.items():
            if value != own[name] and hasattr(jax, short_name := name.removeprefix("jax_")):
                stack.enter_context(getattr(jax, short_name)(value))
        return stack


@atexit.register
def _let_threads_finish() -> None:
    """One that came back from XLA while Python was closing down would abort the process."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for thread in threading.enumerate():
        if thread.name == _NAME:
            thread.join(max(0, deadline - time.monotonic()))
