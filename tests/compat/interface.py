"""The public interface as a set of facts. A release may lose only those that it announces."""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import rushlight
from support import BUILD, ROOT, cli

SNAPSHOT = Path(__file__).with_name("interface.txt")

# These lie in arrays, or in memory that the other side provides, so they cannot grow.
FIXED_STRUCTS = {"attr", "buffer", "figure", "layout", "order", "port", "view"}


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def operators(*replacements):
    """`replacements` are source files that stand in for the library's own."""
    with tempfile.TemporaryDirectory() as folder:
        sources = Path(__file__).with_name("list_operators.c"), *replacements
        flags = "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src", f"-I{BUILD}/generated"
        libraries = BUILD / "librush_runtime.a", "-lm", *os.environ.get("LDFLAGS", "").split()
        output_of("cc", *flags, *sources, *libraries, "-o", f"{folder}/a")
        return set(output_of(f"{folder}/a").splitlines())


def _type(node):
    return re.sub(r"\((unnamed|anonymous) [^)]*\)", "(unnamed)", node["type"]["qualType"])


def _fields(record, owner):
    position = 0
    for member in record.get("inner", []):
        if member["kind"] == "RecordDecl" and "name" not in member:
            yield from _fields(member, f"{owner}, in field {position}")
        elif member["kind"] == "FieldDecl":
            yield f"{owner}: field {position} is {_type(member)} {member.get('name', '')}".strip()
            position += 1
    if owner.removeprefix("struct rush_") in FIXED_STRUCTS:
        yield f"{owner}: has {position} fields"


def headers(folder=ROOT / "include"):
    tasks = "-include", folder / "rushlight_tasks.h"
    clang = "clang", "-x", "c", *tasks, folder / "rushlight_backend.h"
    tree = json.loads(output_of(*clang, "-fsyntax-only", "-Xclang", "-ast-dump=json"))
    facts = set()
    for node in tree["inner"]:
        name = node.get("name", "")
        if not name.startswith("rush_"):
            continue
        if node["kind"] == "RecordDecl":
            facts.update(_fields(node, f"struct {name}"))
        elif node["kind"] == "EnumDecl":
            constants = [item for item in node["inner"] if item["kind"] == "EnumConstantDecl"]
            facts.update(f"enum {name}: {c['name']} is {c['inner'][0]['value']}" for c in constants)
        else:
            facts.add(f"{node['kind'].removesuffix('Decl').lower()} {name}: {_type(node)}")
    macros = re.findall(r"#define (RUSH_\w+) (\(?-?\d\S*)", output_of(*clang, "-dM", "-E"))
    return facts | {f"macro {name}: {value}" for name, value in macros if "_ABI" not in name}


def libraries():
    return {
        f"{library}: exports {symbol}"
        for library in ("librushlight.so", "librushlight-compiler.so", "librushlight-tasks.so")
        for symbol in output_of("nm", "-D", "-j", "--defined-only", BUILD / library).split()
    }


def flags():
    facts = set()
    for command in re.findall(r"^  (\w+)  ", cli("--help").stdout, re.MULTILINE):
        options = re.findall(r"^  (-\w)?(?:, )?(--\S+)( \S)?", cli(command, "--help").stdout, re.M)
        for letter, word, value in options:
            kind = "takes a value" if value else "is a switch"
            facts.update(f"rushlight {command}: {flag} {kind}" for flag in (letter, word) if flag)
    return facts


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{name}: needs ({', '.join(p.name for p in named if p.default is p.empty)})"
    for position, p in enumerate(parameters):
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{name}: argument {position} is {p.name}"
        if p.kind != p.POSITIONAL_ONLY:
            yield f"{name}: takes {p.replace(annotation=p.empty)}"


def python():
    facts = set()
    for name in rushlight.__all__:
        thing = getattr(rushlight, name)
        facts.add(f"rushlight.{name}: exists")
        if inspect.isfunction(thing):
            facts.update(signature(f"rushlight.{name}", thing))
        if dataclasses.is_dataclass(thing):
            facts.update(f"rushlight.{name}.{f.name}: exists" for f in dataclasses.fields(thing))
        bases = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("rushlight")]
        for key, member in (item for base in bases for item in vars(base).items()):
            if key == "__call__" or not key.startswith("_"):
                facts.add(f"rushlight.{name}.{key}: exists")
                if inspect.isfunction(member):
                    facts.update(signature(f"rushlight.{name}.{key}", member))
    program = rushlight.compile(ROOT / "examples/digits/digits.pt2")
    for thing in (program, program.methods["forward"]):
        keys = [key for key in vars(thing) if not key.startswith("_")]
        facts.update(f"rushlight.{type(thing).__name__}.{key}: exists" for key in keys)
    return facts


def _keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{key}"
        yield from _keys(item, f"{path}.{key}")


def reports():
    """The keys of what --json prints."""
    digits = ROOT / "examples/digits"
    trial = digits / "digits.pt2", digits / "digits.npy", "--threads", 1
    facts = set()
    with tempfile.TemporaryDirectory() as folder:
        cli("run", *trial, "-o", f"{folder}/y.npz")
        for command in (
            ["ops"],
            *(
                ["explain", SNAPSHOT.with_name("0.1.0") / f"{name}.rush"]
                for name in ("rewrites", "stateful")
            ),
            ["compare", *trial, "--expect", f"{folder}/y.npz", "--float", trial[0]],
            ["bench", *trial, "--profile"],
        ):
            report = json.loads(cli(*command, "--json").stdout)
            facts.update(_keys(report, f"rushlight {command[0]} --json: has "))
    return facts


def everything():
    return operators() | headers() | libraries() | flags() | reports() | python()


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def announced(changelog=ROOT / "CHANGELOG.md"):
    """Whatever the changelog quotes in backticks under a heading "Upgrading"."""
    sections = re.findall(r"^### Upgrading$(.*?)(?=^#|\Z)", changelog.read_text(), re.M | re.S)
    return {" ".join(quote.split()) for quote in re.findall("`([^`]+)`", "".join(sections))}


def broken(facts, changelog=ROOT / "CHANGELOG.md"):
    return promised() - facts - announced(changelog)
