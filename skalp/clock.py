"""Deadlines. All scheduling reads the time through one, so that a test can supply its own clock."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

Clock = Callable[[], float]


@dataclass(frozen=True)
class Deadline:
    #: The reading of ``clock``, in seconds, at which the deadline expires.
    end: float = math.inf
    clock: Clock = time.perf_counter

    @property
    def is_set(self) -> bool:
        return self.end < math.inf

    @property
    def remaining_seconds(self) -> float:
        return self.end - self.clock()

    @property
    def has_expired(self) -> bool:
        return self.remaining_seconds <= 0

    def take_fraction(self, fraction: float) -> Deadline:
        """The deadline that expires after ``fraction`` of the remaining time."""
        now = self.clock()
        return replace(self, end=now + fraction * (self.end - now))
