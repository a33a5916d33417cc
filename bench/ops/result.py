"""What is known of one case, and the targets that it is held to."""

from dataclasses import dataclass, field
from enum import StrEnum

MB = 1 << 20
LEAST_RATIO = 0.8
MEMORY_FACTOR, MEMORY_ALLOWANCE = 2, 16 * MB


class Outcome(StrEnum):
    """From the worst to the best."""

    WRONG = "wrong"
    FAILED = "failed"
    OVER_LIMIT = "over limit"
    RIGHT = "right"


@dataclass
class Result:
    name: str
    operator: str
    scale: int
    outcome: Outcome = Outcome.FAILED
    note: str = ""
    inputs: list[str] = field(default_factory=list)
    nodes: dict[str, list[str]] = field(default_factory=dict)
    """The core operators that each backend ran."""
    ms: float | None = None
    eager_ms: float | None = None
    peak_bytes: int | None = None
    eager_peak_bytes: int | None = None

    @property
    def ratio(self) -> float | None:
        """Eager's time over ours."""
        return self.eager_ms / self.ms if self.ms and self.eager_ms else None

    @property
    def is_slow(self) -> bool:
        return self.ratio is not None and self.ratio < LEAST_RATIO

    @property
    def is_large(self) -> bool:
        if self.peak_bytes is None or self.eager_peak_bytes is None:
            return False
        return self.peak_bytes > MEMORY_FACTOR * self.eager_peak_bytes + MEMORY_ALLOWANCE

    @property
    def meets_targets(self) -> bool:
        return self.outcome == Outcome.RIGHT and not self.is_slow and not self.is_large
