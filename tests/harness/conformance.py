"""Runs PyTorch's own OpInfo samples through Rushlight, and holds the results against eager's.

Exporting is the cost, so many samples share one module, and its archive is kept on disk. A pack
that fails as a whole is split until the failure has one sample to blame.
"""

import argparse
import collections
import contextlib
import fnmatch
import gc
import hashlib
import io
import logging
import random
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import aten_tables
import determined
import emulated
import rushlight
import support

DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8"]
DTYPES += ["bool", "complex64", "complex128"]
FORMS = ["in-place", "out", "resized-out", "wider-out"]
CACHE = support.BUILD / "conformance"
FORM_LIMIT = 1  # samples for each operator, dtype and form
NARROW_FLOATS = (torch.float16, torch.bfloat16)

NEED_A_GPU = ("jiterator*",)
# PyTorch promises only the type and shape of these.
UNINITIALIZED = ("empty*", "new_empty*", "resize_", "resize_as_")
# Where elements tie, PyTorch does not say whose position it gives.
ANY_OF_TIES = ("topk", "kthvalue", "median", "nanmedian", "mode", "sort")
# Over one axis, PyTorch leaves this one's `out` tensor as it was.
IGNORES_OUT = ("fft.ihfftn",)
# PyTorch's own approximations to these are too coarse for float64, so SciPy's answer counts too.
COARSE = ("special.bessel_*", "special.airy_ai", "*polygamma*")


class Sample(NamedTuple):
    name: str
    function: object  # of `inputs`, giving a list of tensors
    inputs: list
    expected: list
    values_count: bool  # False where only types and shapes can be compared
    listed: bool  # `rushlight ops` has all of its operators
    text: str
    exact: object = None  # another function of `inputs`, whose answer counts too


class Verdict(NamedTuple):
    outcome: str  # passed, refused, wrong; or unlisted and unexportable, which are not counted
    sample: Sample
    reason: str = ""

    def __str__(self):
        return f"{self.outcome} {self.sample.name} {self.reason}\n    {self.sample.text}"


class Recorder(TorchDispatchMode):
    """Notes the operators that run. Under inference mode it sees them as an export does."""

    def __init__(self):
        super().__init__()
        self.operators, self.drew = set(), False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators.add(str(operator))
        state = torch.get_rng_state()
        result = operator(*args, **kwargs or {})
        self.drew |= not torch.equal(state, torch.get_rng_state())
        return result


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def tensors_of(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def with_out(info, form, results):
    """The operator, writing to tensors that it is given. `results` are its own."""

    def empty(like):
        wider = torch.complex128 if like.is_complex() else torch.float64
        dtype = wider if form == "wider-out" and like is tensors_of(results)[0] else like.dtype
        return torch.empty(0 if form == "resized-out" else like.shape, dtype=dtype)

    def operator(*args, **kwargs):
        out = empty(results) if torch.is_tensor(results) else [*map(empty, tensors_of(results))]
        info.op(*args, **kwargs, out=tuple(out) if isinstance(results, tuple) else out)
        return out

    return operator


def in_form(info, sample, form):
    """The operator in one of FORMS, or as it is. None if it has no such form."""

    def in_place(first, *args, **kwargs):
        target = first.clone()
        info.inplace_variant(target, *args, **kwargs)
        return target

    if form == "in-place":
        has_target = torch.is_tensor(sample.input) and not sample.broadcasts_input
        return in_place if info.inplace_variant and has_target else None
    if form and info.supports_out and info.name not in IGNORES_OUT:
        return with_out(info, form, info.op(sample.input, *sample.args, **sample.kwargs))
    return None if form else info.op


def as_function(operator, sample):
    """The sample's call as a function of its tensors, and those tensors."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = tree_unflatten(filled, structure)
        return tensors_of(operator(first, *args, **kwargs))

    return function, tensors_of(leaves)


def in_scipy(info):
    def operator(x, *args):
        return torch.as_tensor(info.ref(x.double().numpy(), *args))

    return operator if matches(info.full_name, COARSE) else None


def dense_copies(tensors):
    return [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]


def positions_are_settled(info, inputs):
    return info.name not in ANY_OF_TIES or inputs[0].unique().numel() == inputs[0].numel()


def as_sample(name, info, given, form):
    """None if it gives no dense tensor. Raises what eager raises."""
    if info.name == "argsort" and given.input.unique().numel() < given.input.numel():
        # It gives nothing but positions, so ties need an order. That overload takes keywords.
        given.kwargs |= dict(zip(("dim", "descending"), given.args, strict=False), stable=True)
        given.args = ()
    operator = in_form(info, given, form)
    function, tensors = as_function(operator, given)
    if not operator or any(tensor.layout != torch.strided for tensor in tensors):
        return None
    with torch.inference_mode():
        copies = dense_copies(tensors)
        with Recorder() as recorder:
            function(*copies)
        # Not the recorded call: a dispatch mode loses the conjugation of lazy views.
        expected = function(*dense_copies(tensors))
    if not expected:
        return None
    if not positions_are_settled(info, tensors):
        function, expected = lambda *xs, whole=function: whole(*xs)[:1], expected[:1]
    return Sample(
        name,
        function,
        dense_copies(tensors),
        expected,
        values_count=not recorder.drew and not matches(info.name, UNINITIALIZED),
        listed=all(map(aten_tables.has_converter, recorder.operators)),
        text=given.summary(),
        exact=in_scipy(info) and as_function(in_scipy(info), given)[0],
    )


def samples_of(info, dtype_name, limit=None, forms=("",)):
    """Each sample that eager runs and that gives a tensor, among a seeded `limit` of them."""
    dtype = getattr(torch, dtype_name)
    if dtype not in info.supported_dtypes("cpu") or matches(info.name, NEED_A_GPU):
        return
    torch.manual_seed(0)
    # Where PyTorch sees a GPU, it adds samples that move tensors there. It also searches the stack
    # for a unittest case at each sample, which takes longer than all the rest.
    with mock.patch("torch.cuda.is_available", lambda: False), mock.patch("inspect.stack", list):
        numbered = list(enumerate(info.sample_inputs("cpu", dtype)))
    for form in forms:
        count = FORM_LIMIT if form else limit
        chosen = numbered
        if count and len(numbered) > count:
            chosen = random.Random(f"{info.full_name} {dtype}{form}").sample(numbered, count)
        for number, given in chosen:
            name = f"{info.full_name} {dtype_name} {number} {form}".strip()
            with contextlib.suppress(RuntimeError, TypeError, ValueError, IndexError):
                if sample := as_sample(name, info, given, form):
                    yield sample


def inputs_of(pack):
    """With no tensor among them, a program would answer in NumPy, which has no bfloat16."""
    inputs = [dense_copies(sample.inputs) for sample in pack]
    return inputs if any(inputs) else [*inputs, [torch.zeros(1)]]


def export_pack(pack, decompose):
    """The archive of a module that runs every sample, or None if PyTorch cannot export it."""
    key = repr(
        (
            torch.__version__,
            len(inputs_of(pack)),
            decompose,
            [(s.name, s.text, len(s.expected)) for s in pack],
        )
    )
    path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.pt2"
    if not path.exists():

        def forward(inputs):
            return [
                sample.function(*tensors) for sample, tensors in zip(pack, inputs, strict=False)
            ]

        archive = b""
        with (
            contextlib.suppress(Exception),
            contextlib.redirect_stderr(io.StringIO()),
            # Neither changes the graph, and together they are half of the cost: saving makes a
            # canonical copy only to see that it can.
            mock.patch("torch._export.serde.serialize.canonicalize"),
            mock.patch("torch.fx.config.do_not_emit_stack_traces", True),
        ):
            archive = support.export(forward, inputs_of(pack), decompose=decompose)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(archive)
        path.with_suffix(".part").replace(path)
    return path.read_bytes() or None


def assert_same(actual, expected):
    """The error is a share of each element, plus as much of the largest for what cancels."""
    share = support.TOLERANCES.get(expected.dtype, 0)
    largest = 0.01
    if share and expected.numel():
        largest = max(largest, expected.abs().double().nan_to_num(nan=0, posinf=0).max().item())
    if expected.dtype not in NARROW_FLOATS:
        largest = min(largest, 10)  # one huge element must not excuse all the others
    torch.testing.assert_close(actual, expected, rtol=share, atol=share * largest, equal_nan=True)


def difference(sample, results, expected):
    """What is wrong with the results, or None."""
    try:
        for result, wanted in zip(results, expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), (
                f"{result.dtype} {result.shape} is not {wanted.dtype} {wanted.shape}"
            )
        if sample.values_count:
            entry = sample.name.split()[0]
            settled = (determined.parts(entry, tensors) for tensors in (results, expected))
            for result, wanted in zip(*settled, strict=True):
                assert_same(result, wanted)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def fault_in(sample, results):
    """Eager rounds a 16-bit float at every step, and we once, so its float64 answer counts too.

    A result that is cast into a wider `out` tensor is held to the inputs' precision.
    """
    expected = sample.expected
    if sample.name.endswith("wider-out") and results[0].dtype == expected[0].dtype:
        narrow = [x.dtype for x in sample.inputs if x.is_floating_point() or x.is_complex()]
        dtype = narrow[0] if narrow else torch.float32
        dtype = (
            torch.promote_types(dtype, torch.cfloat)
            if expected[0].is_complex()
            else dtype.to_real()
        )
        results, expected = ([xs[0].to(dtype), *xs[1:]] for xs in (results, expected))
    fault = difference(sample, results, expected)
    if fault and (sample.exact or any(x.dtype in NARROW_FLOATS for x in sample.inputs)):
        wide = [x.double() if x.dtype in NARROW_FLOATS else x.clone() for x in sample.inputs]
        with contextlib.suppress(RuntimeError):
            exact = zip((sample.exact or sample.function)(*wide), expected, strict=True)
            if not difference(sample, results, [x.to(like.dtype) for x, like in exact]):
                return None
    return fault


def export_is_at_fault(archive, pack, index):
    """True if the archive fails in PyTorch too, or gives other shapes there than eager does."""
    try:
        results = torch.export.load(io.BytesIO(archive)).module()(inputs_of(pack))[index]
    except Exception:
        return True
    return [x.shape for x in results] != [x.shape for x in pack[index].expected]


def try_pack(pack, targets, decompose):
    """The worst verdict that a target earns on each sample. Just one if the whole pack fails."""
    archive = export_pack(pack, decompose)
    if not archive:
        return [Verdict("unexportable", pack[0])]
    found = [Verdict("passed", sample) for sample in pack]
    for target in targets:
        program = None
        try:
            with target.compile(archive) as program:
                results = program(inputs_of(pack))
        except rushlight.Error as error:
            if program and len(pack) == 1 and export_is_at_fault(archive, pack, 0):
                return [Verdict("unexportable", pack[0])]
            return [Verdict("refused", pack[0], f"on {target}: {' '.join(str(error).split())}")]
        for index, (sample, result) in enumerate(zip(pack, results, strict=True)):
            if found[index].outcome == "passed" and (fault := fault_in(sample, result)):
                found[index] = Verdict("wrong", sample, f"on {target}: {fault}")
                reshaped = [x.shape for x in result] != [x.shape for x in sample.expected]
                if reshaped and export_is_at_fault(archive, pack, index):
                    found[index] = Verdict("unexportable", sample)
    return found


def judge(samples, targets, decompose, size):
    for first in range(0, len(samples), size):
        pack = samples[first : first + size]
        found = try_pack(pack, targets, decompose)
        yield from (
            found if len(found) == len(pack) else judge(pack, targets, decompose, max(size // 8, 1))
        )


def verdicts(samples, targets, decompose=False, pack_size=64):
    samples = list(samples)
    yield from (Verdict("unlisted", sample) for sample in samples if not sample.listed)
    yield from judge([sample for sample in samples if sample.listed], targets, decompose, pack_size)


def lacks_converter(info):
    """True if one of an entry's samples exports, to an operator that has no converter."""
    samples = samples_of(info, "float32" if torch.float32 in info.dtypes else "int64")
    for sample in [sample for sample in samples if not sample.listed][:3]:
        [verdict] = try_pack([sample], support.TARGETS[:1], decompose=False)
        if "no converter" in verdict.reason:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="OpInfo names, as globs")
    parser.add_argument("--backend", help="in place of reference and cpu")
    parser.add_argument("--emulate", help="on these instruction sets too, or on `all`")
    parser.add_argument("--dtypes", default=DTYPES, type=lambda text: text.split(","))
    parser.add_argument("--decompose", action="store_true", help="to Core ATen, after the export")
    parser.add_argument("--limit", type=int, help="samples for each operator and dtype")
    parser.add_argument(
        "--forms",
        default=["", *FORMS],
        type=lambda text: text.replace("plain", "").split(","),
        help=f"of plain, {', '.join(FORMS)}",
    )
    parser.add_argument("--shard", nargs=2, type=int, default=(0, 1), help="take part I of N")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    targets = [support.Target(options.backend)] if options.backend else support.TARGETS
    if options.emulate:
        targets = [*targets, *emulated.targets(options.emulate)]

    gc.freeze()  # or each collection walks all of PyTorch
    totals, lacking = collections.Counter(), []
    chosen = [info for info in op_db if matches(info.full_name, options.patterns)]
    for info in chosen[options.shard[0] :: options.shard[1]]:
        samples = [
            s
            for dtype in options.dtypes
            for s in samples_of(info, dtype, options.limit, options.forms)
        ]
        found = list(verdicts(samples, targets, options.decompose))
        counts = collections.Counter(verdict.outcome for verdict in found)
        totals += counts
        if counts["unlisted"] and lacks_converter(info):
            lacking.append(info.full_name)
        print(f"{info.full_name}:", ", ".join(f"{n} {outcome}" for outcome, n in counts.items()))
        for verdict in (verdict for verdict in found if verdict.reason):
            print(f"  {verdict}")
        sys.stdout.flush()
    print(f"\n{totals['passed']} passed, {totals['refused']} refused, {totals['wrong']} wrong")
    print(f"Not counted: {totals['unlisted']} of operators that `rushlight ops` does not list,")
    print(f"and {totals['unexportable']} that PyTorch cannot export")
    print(f"{len(lacking)} entries export but have no converter:", *lacking)
    return int(
        totals["wrong"] > 0 or totals["refused"] > 0.02 * (totals["passed"] + totals["refused"])
    )


if __name__ == "__main__":
    sys.exit(main())
