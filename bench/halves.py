"""What 16-bit floats cost and save on the CPU, beside the same model in float32, on one thread.

python -m bench.halves [MODEL...]
"""

import copy
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

import rushlight
from bench import models, report
from bench.turns import error_of, least_ms

MODELS = ("resnet50", "mobilenetv2", "efficientnet_b0", "minilm", "vit")
FORMS: dict[str, tuple[torch.dtype, Any]] = {
    "float32": (torch.float32, "f32"),
    "`--precision f16`": (torch.float32, "f16"),
    "`--precision bf16`": (torch.float32, "bf16"),
    "`.half()`": (torch.float16, "f32"),
    "`.bfloat16()`": (torch.bfloat16, "f32"),
}
# Against the float32 model, so that a broken result is not timed.
LARGEST_ERROR = 0.25


@torch.no_grad()
def measure(name: str, folder: Path) -> list[str]:
    model = models.build(name)
    expected = model.module(*model.inputs)
    calls, errors, sizes = {}, {}, {}
    for number, (form, (dtype, precision)) in enumerate(FORMS.items()):
        inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in model.inputs)
        exported = torch.export.export(copy.deepcopy(model.module).to(dtype), inputs)
        path = folder / f"{name}-{number}.rush"
        rushlight.compile(exported, precision=precision).save(path)
        calls[form] = functools.partial(rushlight.load(path, threads=1), *inputs)
        errors[form], sizes[form] = error_of(calls[form](), expected), path.stat().st_size
        if not errors[form] <= LARGEST_ERROR:
            sys.exit(f"error: {name} as {form} is off by {errors[form]:.2g}")
    times, (plain, *narrow) = least_ms(calls), FORMS
    cells = [f"{times[form] / times[plain]:.2f} ({errors[form]:.0e})" for form in narrow]
    return [name, *cells, f"{max(sizes[form] for form in narrow) / sizes[plain]:.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lines = [measure(name, Path(folder)) for name in sys.argv[1:] or MODELS]
    print(report.table(["Model", *list(FORMS)[1:], "File"], lines))


if __name__ == "__main__":
    main()
