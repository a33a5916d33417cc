"""The benchmark's figures, the file that keeps them, and how they are compared."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

FLOAT_TOLERANCE = 1e-4
PEER_FLOAT_TOLERANCE = 1e-3  # a near miss must not take a fast peer out of the ratios
HALF_TOLERANCE = 1e-2  # for a model whose name ends in _f16
# Below this, an int8 result is not the model's answer, and its time means nothing.
LEAST_SNR_DB = 3
CLAMP = "clamp-int8"
# The titles of those in bench/models.py, which takes seconds to import.
MODELS = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "efficientnet_b0": "EfficientNet-B0",
    "vit": "ViT-B/16",
    "minilm": "MiniLM",
    "whisper_encoder": "Whisper-tiny encoder",
    "resnet50_batch16": "ResNet-50, batch 16",
    "minilm_batch16": "MiniLM, batch 16",
}
CASES = [*MODELS, *(f"{model}-int8" for model in MODELS), CLAMP]
START_UP_MODELS = ["resnet50", "minilm"]


@dataclass
class Result:
    runtime: str
    recipe: str
    median_ms: float
    calls: int
    load_ms: float  # up to the first result
    peak_mb: float
    error: float
    snr_db: float


@dataclass
class Row:
    """What took turns with each other: every recipe for one case, on one number of threads."""

    case: str
    threads: int
    results: list[Result]
    failures: dict[str, str] = field(default_factory=dict)  # by runtime

    @property
    def model(self) -> str:
        return self.case.removesuffix("-int8")

    @property
    def title(self) -> str:
        return MODELS.get(self.model, self.model)

    @property
    def quantized(self) -> bool:
        return self.case != self.model

    def is_right(self, result: Result) -> bool:
        if self.case == CLAMP:
            return result.error == 0
        if self.quantized:
            return result.snr_db >= LEAST_SNR_DB
        if self.case.endswith("_f16"):
            return result.error <= HALF_TOLERANCE
        ours = result.runtime == "rushlight"
        return result.error <= (FLOAT_TOLERANCE if ours else PEER_FLOAT_TOLERANCE)

    def ranking(self, ours: bool) -> list[Result]:
        """Our results that are right, or the peers', with the fastest first."""
        side = [r for r in self.results if (r.runtime == "rushlight") == ours and self.is_right(r)]
        return sorted(side, key=lambda r: r.median_ms)

    @property
    def peer(self) -> Result | None:
        return next(iter(self.ranking(ours=False)), None)

    @property
    def ours(self) -> Result | None:
        """The fastest that is as accurate as the fastest peer, or else the most accurate."""
        ranking = self.ranking(ours=True)
        closest = max(ranking, key=lambda r: r.snr_db, default=None)
        return next(filter(self.is_as_accurate, ranking), closest)

    @property
    def all_ours_right(self) -> bool:
        ours = [r for r in self.results if r.runtime == "rushlight"]
        return bool(ours) and all(map(self.is_right, ours)) and "rushlight" not in self.failures

    def is_as_accurate(self, result: Result) -> bool:
        return not self.quantized or not self.peer or result.snr_db >= self.peer.snr_db

    def best(self, runtime: str) -> Result | None:
        if runtime == "rushlight":
            return self.ours
        return next((r for r in self.ranking(ours=False) if r.runtime == runtime), None)

    def ratio(self, figure: str = "median_ms") -> float | None:
        """The least of any peer's over ours."""
        if not self.ours or not self.peer:
            return None
        theirs = min(getattr(r, figure) for r in self.ranking(ours=False))
        return float(theirs / max(getattr(self.ours, figure), 1e-6))


@dataclass
class Results:
    cpu: str
    versions: dict[str, str]
    rows: list[Row]

    @classmethod
    def read(cls, path: Path) -> "Results":
        saved = json.loads(path.read_text())
        rows = [
            Row(**row | {"results": [Result(**result) for result in row["results"]]})
            for row in saved["rows"]
        ]
        return cls(**saved | {"rows": rows})

    def write(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(path)

    def put(self, row: Row) -> None:
        """In the place of an earlier measurement of the same thing."""
        self.rows = list({(r.case, r.threads): r for r in [*self.rows, row]}.values())


def cpu_name() -> str:
    """With its family and model, since a virtual machine may hide the rest."""
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields or "cpu family" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
