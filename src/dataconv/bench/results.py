"""What is measured of one path. The names are those of --json."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Epoch:
    """One way to read all samples once, shuffled. The parts of the time are known for a source."""

    way: str
    samples_s: float
    seconds: float
    disk_seconds: float | None = None
    parsing_seconds: float | None = None


@dataclass
class Result:
    """`cold` says that the reads were confirmed to come from the disk, not the system's cache."""

    path: str
    kind: str = ""
    cold: bool = False
    sequential_mb_s: float = 0
    random_iops: float = 0
    latency_ms: dict[str, float] = field(default_factory=dict)
    mb_s_by_block_size: dict[int, float] = field(default_factory=dict)
    iops_by_readers: dict[int, float] = field(default_factory=dict)
    small_files_s: float | None = None
    samples: int | None = None
    epochs: list[Epoch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    advice: str | None = None
    command: str | None = None
