"""Ending the tasks on worker threads, which Ctrl-C does not reach."""

import threading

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
