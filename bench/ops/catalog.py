"""Derives the cases from the list of operators, and says why the rest need none."""

import fnmatch
import json
from collections.abc import Iterable, Sequence

import torch

from rushlight import _native

from . import tables
from .case import Case, overload

EXEMPTIONS = {
    "computes on sizes alone": "_operator.* math.* torch.*sym_* aten.sym_*",
    "reads or makes one number": """
        aten.item.* aten._local_scalar_dense.* aten.is_nonzero.* aten.scalar_tensor.*""",
    "asserts or prints, and has no result": """
        aten._assert_* aten._linalg_check_errors.* aten._print.* higher_order.print""",
    "only wraps other operators": """
        higher_order.hints_wrapper higher_order.invoke_* higher_order.strict_mode
        higher_order.wrap_with_*""",
    "follows unique_consecutive, which is what exports": "aten.unique_dim_consecutive.*",
    "is for training, and is refused": "aten._batch_norm_with_update*",
    "follows scaled_dot_product_attention, since eager has it only for GPUs": """
        aten._efficient_attention_forward.* aten._flash_attention_forward.*
        aten._scaled_dot_product_cudnn_attention.* aten._scaled_dot_product_efficient_attention.*
        aten._scaled_dot_product_flash_attention.*""",
}

# The module that registers an operator, where importing torch does not. The first match counts.
LIBRARIES = {
    "torch_nn.*": "torch.nn.modules.linear_cross_entropy",
    "quantized_decomposed.embedding_*": "executorch.exir.passes._quant_patterns_and_replacements",
    "quantized_decomposed.*": "torch.ao.quantization.fx._decomposed",
    "torchao.*": "torchao.quantization.quant_primitives",
    "torchvision.*": "torchvision",
    "transformers.*": "transformers.integrations.moe",
}


def listed_operators() -> list[str]:
    return [entry["op"] for entry in json.loads(_native.operators())]


def library_of(operator: str) -> str:
    matches = (name for pattern, name in LIBRARIES.items() if fnmatch.fnmatch(operator, pattern))
    return next(matches, "torch")


def functional_form(operator: str) -> str:
    """A pattern for what an in-place, out= or _foreach form follows. Empty for any other."""
    if not operator.startswith("aten."):
        return ""
    _, name, form = operator.split(".")
    plain = name.removeprefix("_foreach_")
    plain = plain if plain.endswith("__") else plain.removesuffix("_")
    return f"aten.{plain}.*" if plain != name or form.split("_")[-1] == "out" else ""


def exemptions(operators: Sequence[str]) -> dict[str, str]:
    """The operators that need no case, each with its reason."""
    reasons = {
        operator: reason
        for reason, patterns in EXEMPTIONS.items()
        for pattern in patterns.split()
        for operator in fnmatch.filter(operators, pattern)
    }
    for operator in filter(functional_form, operators):
        if not all(map(functional_form, fnmatch.filter(operators, functional_form(operator)))):
            reasons[operator] = "follows its functional form"
    return reasons


def matching(operators: Iterable[str], pattern: str) -> list[str]:
    full = pattern.replace("::", ".") if "::" in pattern else f"aten.{pattern}"
    # Most patterns are plain names, and matching each against every operator would take seconds.
    near = [operator for operator in operators if operator.startswith(full.partition("*")[0])]
    return fnmatch.filter(near, full) or fnmatch.filter(near, f"{full}.*")


def is_pointwise(operator: str) -> bool:
    return operator.startswith("aten.") and torch.Tag.pointwise in overload(operator).tags


def cases(operators: Sequence[str], scale: int) -> list[Case]:
    """The first row that names an operator gives its case. A pointwise one needs no row."""
    exempt = exemptions(operators)
    wanted = [operator for operator in operators if operator not in exempt]
    found: dict[tuple[str, str], Case] = {}
    for row in tables.rows(scale):
        for pattern in row.patterns:
            for operator in matching(wanted, pattern):
                found.setdefault((operator, row.variant), Case(operator, row, scale))
    for operator in wanted:
        if (operator, "") not in found and is_pointwise(operator):
            found[operator, ""] = Case(operator, tables.pointwise(scale), scale)
    return list(found.values())


def left_out(operators: Sequence[str]) -> list[str]:
    covered = {case.operator for case in cases(operators, 1)} | exemptions(operators).keys()
    return [operator for operator in operators if operator not in covered]
