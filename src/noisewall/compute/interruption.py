"""Ending the tasks on worker threads, which Ctrl-C does not reach."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_own = threading.local()


def stop_on(event: threading.Event) -> None:
    """Make `check_interrupted` raise on this thread once the event is set."""
    _own.event = event


def is_interrupted() -> bool:
    """Return whether this thread works on a task whose result is no longer wanted."""
    return hasattr(_own, "event") and _own.event.is_set()


def check_interrupted() -> None:
    """End this thread's task if it is interrupted. A long task calls this between its steps."""
    if is_interrupted():
        raise KeyboardInterrupt


def run_aside(work: Callable[[], None]) -> None:
    """Do some work on a worker thread, so that Ctrl-C reaches it only through `is_interrupted`."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    stop = threading.Event()
    with ThreadPoolExecutor(1, initializer=stop_on, initargs=(stop,)) as thread:
        try:
            return thread.submit(work).result()
        finally:
            stop.set()
