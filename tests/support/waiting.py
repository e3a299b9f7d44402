"""Waiting for a condition instead of for a fixed time."""

import time
from collections.abc import Callable
from typing import Optional, TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], Optional[T]], what: str = "the condition", timeout: float = 30) -> T:
    """Returns the first true value of `condition`. Asks often at first, then five times a second."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def holds_for(seconds: float, condition: Callable[[], object], what: str = "the condition") -> None:
    """Asserts that `condition` stays true: for showing that something does not happen."""
    deadline = time.monotonic() + seconds
    while True:
        assert condition(), f"{what} stopped holding"
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)
