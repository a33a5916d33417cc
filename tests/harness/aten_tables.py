"""Derives from PyTorch what the importer must know of ATen and no archive says.

Run it to write src/import/aten/ again; test_aten_tables.py fails while those files are out of date.
"""

import collections
import contextlib
import functools
import itertools
import json
import logging
import operator
import re
import warnings
from typing import NamedTuple

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import support

FOLDER = support.ROOT / "src/import/aten"
HEADING = "/* Written by tests/harness/aten_tables.py, in the order of strcmp. */"
# The `out=` form of a factory has none of these: its tensor says them.
FACTORY_OPTIONS = {"dtype", "layout", "device", "pin_memory"}
# Other devices' own kernels, PyTorch's self-tests, and the kinds of tensor that cannot be imported.
FOREIGN = re.compile(
    r"mkldnn|miopen|mps|nnpack|triton|thnn|slow_conv|cudnn_(?!attention)|^_test_|nested|sobol"
    r"|_[cb]s[rc]\b|_csr_|(col|row)_indices|^(_make_per_|q_per_|quantized?_)"
)


@functools.cache
def overloads():
    """ATen's inference overloads, by names such as `add.Tensor`."""
    names = sorted(torch._C._dispatch_get_all_op_names())
    found = [torch._library.utils.lookup_op(name) for name in names if name.startswith("aten::")]
    return {str(op).removeprefix("aten."): op for op in found if "backward" not in str(op)}


@functools.cache
def functional_overloads():
    """Those that write to no argument, by the operator's name."""
    found = collections.defaultdict(list)
    for name, op in overloads().items():
        if not op._schema.is_mutable:
            found[name.partition(".")[0]].append(name)
    return found


def arguments_of(name):
    return overloads()[name]._schema.arguments


# ---- Calls that are made up from a schema ----


def made_up_calls(op, dtype):
    """Arguments for `op`, of which some may suit it. Those with defaults are left out."""
    shapes = [(2, 2), (2,), (2, 2, 2), (2, 2, 2, 2), ()]
    needed = [a for a in op._schema.arguments if not a.has_default_value()]
    for shape, number in itertools.product(shapes, (1, 0)):
        values = {
            "Tensor": lambda shape=shape: torch.ones(shape, dtype=dtype),
            "number": lambda: 1,
            "int": lambda number=number: number,
            "float": lambda: 0.5,
            "bool": lambda: False,
            "ScalarType": lambda: dtype,
        }

        def value(argument, values=values):
            kind = str(argument.real_type)
            if kind.startswith("Optional"):
                return None
            if kind.startswith("List"):
                return [values[kind[5:-1]]() for _ in range(argument.N or 2)]
            return values[kind]()

        try:
            yield {argument.name: value(argument) for argument in needed}
        except KeyError:
            return


def attempt(op, call):
    """The result, or None if PyTorch refuses the call."""
    try:
        return op(**call)
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError):
        return None


def is_pointwise(op, call):
    """Many lack the tag, so one also counts if it gives each element what it gives it alone."""
    if torch.Tag.pointwise in op.tags:
        return True
    given = [name for name, value in call.items() if isinstance(value, torch.Tensor)]
    # The kernels of private operators, and those that take sizes, may crash on made-up arguments.
    is_private = re.match(r"_[a-z]", op.__name__)
    if not given or is_private or any(isinstance(value, list | bool) for value in call.values()):
        return False
    ramp = torch.arange(1.0, 7).view(2, 3) / 8
    whole, part = (attempt(op, call | dict.fromkeys(given, x)) for x in (ramp, ramp[1, 2]))
    shapes = [getattr(result, "shape", None) for result in (whole, part)]
    return shapes == [ramp.shape, ()] and torch.allclose(whole[1, 2], part, equal_nan=True)


def wraps_before_it_casts(name):
    """True if bytes give bytes, which the `out=` form will also cast into floats."""
    stem, _, overload = name.partition(".")
    op, out = overloads()[name], overloads().get(f"{stem}.{overload}_out".replace("default_", ""))
    if not out or name.startswith("_") or any("List" in str(a.type) for a in arguments_of(name)):
        return False
    for call in made_up_calls(op, torch.uint8):
        call = {key: x * 200 if torch.is_tensor(x) else x for key, x in call.items()}
        result = attempt(op, call)
        if getattr(result, "dtype", None) == torch.uint8:
            wide = attempt(out, call | {"out": torch.empty(result.shape, dtype=torch.float64)})
            return wide is not None and torch.equal(wide, result.double())
    return False


@functools.cache
def promotion(name):
    """What an operator computes in, before its result is cast into the tensor that takes it."""
    op = overloads()[name]
    calls = [next(made_up_calls(op, dtype), {}) for dtype in (torch.float32, torch.int16)]
    takes_dtype = any(argument.name == "dtype" for argument in arguments_of(name))
    if takes_dtype or torch.Tag.nondeterministic_seeded in op.tags:
        return "TARGET"
    if not is_pointwise(op, calls[0]):
        return "OF_TENSORS" if wraps_before_it_casts(name) else "TARGET"
    of_floats, of_integers = (getattr(attempt(op, call), "dtype", None) for call in calls)
    if of_floats not in (torch.float32, None):
        return "TARGET"
    return "FLOATED" if of_integers == torch.float32 else "PROMOTED"


# ---- Forms ----


class Form(NamedTuple):
    """An overload that is `functional` in another dress: see src/import/graph/forms.h."""

    functional: str
    flags: tuple
    written: tuple = ()  # the arguments that take the results
    renamed: tuple = ()  # "own=functional", for each argument whose name differs


def pair_up(own, functional, fits):
    """How `own` are renamed to be the arguments `functional`, or None if they are others.

    They pair by name, and those that are left by position. A default that only the functional form
    has is never used, so it does no harm.
    """
    by_name = {argument.name: argument for argument in functional}
    others = iter([a for a in functional if a.name not in {mine.name for mine in own}])
    pairs = [(mine, by_name.get(mine.name) or next(others, None)) for mine in own]
    for mine, theirs in pairs:
        if not theirs or not fits(str(mine.type), str(theirs.type)):
            return None
        if mine.has_default_value() and mine.default_value != theirs.default_value:
            return None
    if not all(left.has_default_value() for left in others):
        return None
    return tuple(f"{mine.name}={theirs.name}" for mine, theirs in pairs if mine.name != theirs.name)


def functional_twin(stems, own, result_count):
    """The overload of one of `stems` that has the arguments `own`, and how they are renamed."""
    for name in (name for stem in stems for name in functional_overloads()[stem]):
        theirs = arguments_of(name)
        if {a.name for a in theirs} >= FACTORY_OPTIONS:
            theirs = [a for a in theirs if a.name not in FACTORY_OPTIONS]
        if len(theirs) == len(own) and len(overloads()[name]._schema.returns) == result_count:
            renamed = pair_up(own, theirs, operator.eq)
            if renamed in ((), ("self=input",)):
                return name, renamed
    return None, ()


def foreach_form(stem, own, written):
    def is_element(mine, theirs):
        return theirs in (mine, mine.removeprefix("List[").removesuffix("]"))

    def is_operand(mine, theirs):
        """A converter takes a number in the place of a tensor, as an archive has it for `x + 1`."""
        return is_element(mine, theirs) or (theirs == "Tensor" and is_element(mine, "number"))

    stem = stem.removeprefix("_foreach_")
    names = functional_overloads()["linalg_vector_norm" if stem == "norm" else stem]
    for fits, name in itertools.product((is_element, is_operand), names):
        if (renamed := pair_up(own, arguments_of(name), fits)) is not None:
            return Form(name, ("FOREACH", promotion(name)), written, renamed)
    return None


def form_of(name):
    op, stem = overloads()[name], name.partition(".")[0]
    own = [a for a in arguments_of(name) if not a.is_out]
    written = tuple(a.name for a in arguments_of(name) if a.alias_info and a.alias_info.is_write)
    outs = tuple(a.name for a in arguments_of(name) if a.is_out)
    if outs:
        stems = [stem] if written == outs else []
    elif written:
        plain = re.sub(r"^__i(\w+__)$|_$", lambda found: f"__{found[1]}" if found[1] else "", stem)
        stems = [plain, f"{plain}_functional"] if written == (own[0].name,) else []
    else:
        stems = [stem]
    if stems and stem.startswith("_foreach_"):
        return foreach_form(stems[0], own, written)
    if torch.Tag.view_copy in op.tags or (outs and stem.endswith("_copy")):
        view, renamed = functional_twin([stem.removesuffix("_copy")], own, 1)
        if view and overloads()[view].is_view:
            return Form(view, ("TARGET",), written, renamed)
    if not written or not stems:
        return None
    twin, renamed = functional_twin(stems, own, len(written))
    if torch.Tag.inplace_view in op.tags:
        return Form(twin or name, ("RESHAPES",))
    if twin:
        return Form(twin, (promotion(twin),), written, renamed)
    return Form(name, ("TARGET",), written) if stem.endswith("_") and not outs else None


@functools.cache
def forms():
    names = itertools.filterfalse(FOREIGN.search, sorted(overloads()))
    with warnings.catch_warnings(action="ignore"):
        return {name: form for name in names if (form := form_of(name))}


def undressed(name):
    """The overload whose in-place or `out=` form has this name if it is regular, and its flag."""
    stem, _, overload = name.partition(".")
    if stem.endswith("_"):
        return f"{stem[:-1]}.{overload}", "IN_PLACE"
    return f"{stem}.{'default' if overload == 'out' else overload.removesuffix('_out')}", "OUT"


def forms_text():
    """A regular form has no row of its own, only a flag in the row of the plain overload."""
    rows, regular = dict(forms()), collections.defaultdict(list)
    for name, form in forms().items():
        plain, flag = undressed(name)
        row = forms().get(plain, Form(plain, form.flags))
        if form == row._replace(written=("self" if flag == "IN_PLACE" else "out",)) != row:
            rows[plain] = row
            regular[plain].append(flag)
            del rows[name]
    lines = [HEADING]
    for name, form in sorted(rows.items()):
        flags = " | ".join([*form.flags, *regular[name]])
        texts = [name, form.functional, " ".join(form.written), " ".join(form.renamed)]
        start = f"FORM({json.dumps(texts)[1:-1]}" if name in forms() else f'PLAIN("{name}"'
        lines.append(f"{start}, {flags})")
    return "\n".join(lines) + "\n"


@functools.cache
def listed_operators():
    return {row["op"] for row in json.loads(support.cli("ops", "--json").stdout)}


def has_converter(op):
    """`op` is as in `aten.add_.Tensor`."""
    form = forms().get(op.removeprefix("aten."))
    return op in listed_operators() or bool(
        form and f"aten.{form.functional}" in listed_operators()
    )


# ---- What run_decompositions() helps with ----


class Decomposer(TorchDispatchMode):
    """Notes the operators that a table of decompositions leaves."""

    def __init__(self, table):
        super().__init__()
        self.table, self.left = table, set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in self.table:
            with self:
                result = self.table[op](*args, **kwargs or {})
            if result is not NotImplemented:
                return result
        if op.namespace != "prim":  # the questions that are put to a fake tensor
            self.left.add(str(op))
        return op(*args, **kwargs or {})


def decomposes_well(op, table):
    """True if some made-up call decomposes, and each that does leaves only what has a converter."""
    outcomes = []
    with FakeTensorMode(shape_env=ShapeEnv()), torch.inference_mode():
        for call in made_up_calls(op, torch.float32):
            by_keyword = {a.name for a in op._schema.arguments if a.kwarg_only}
            args = [call.pop(name) for name in list(call) if name not in by_keyword]
            with contextlib.suppress(Exception), Decomposer(table) as decomposer:
                results = [x for x in tree_leaves(op(*args, **call)) if torch.is_tensor(x)]
                held = all(x.layout == torch.strided and x.dtype != torch.chalf for x in results)
                outcomes.append(held and all(map(has_converter, decomposer.left)))
    return bool(outcomes) and all(outcomes)


def decomposable():
    """The operators that have no converter, and that run_decompositions() makes runnable."""
    table = torch.export.default_decompositions().materialize()
    lacking = [op for op in overloads().values() if op in table and not has_converter(str(op))]
    gives_tensors = [op for op in lacking if "Tensor" in str(op._schema).partition("->")[2]]
    with warnings.catch_warnings(action="ignore"):
        found = [
            op for op in gives_tensors if not op._schema.is_mutable and decomposes_well(op, table)
        ]
    return sorted(str(op).removeprefix("aten.") for op in found)


def main():
    logging.disable()
    names = "".join(f'"{name}",\n' for name in decomposable())
    (FOLDER / "forms.def").write_text(forms_text())
    (FOLDER / "decomposable.def").write_text(f"{HEADING}\n{names}")


if __name__ == "__main__":
    main()
