"""Reads a .rush file as docs/format.md says to, and lists the features that it uses."""

import json
import struct
from pathlib import Path

DTYPES = "- f32 f64 f16 bf16 bool i8 u8 i16 u16 i32 i64 c64 c128".split()  # noqa: SIM905


class Reader:
    def __init__(self, contents):
        length, _, data_length = struct.unpack_from("<3Q", contents, 32)
        self.description, self.position = contents[64 : 64 + length], 0
        self.data = contents[-(-(64 + length) // 64) * 64 :]
        checksums = 8 * -(-data_length // 16384) if contents[8] > 1 else 0
        assert len(self.data) == data_length + checksums
        self.features = set()
        self.file()
        assert self.position == length

    def note(self, feature, present=True):
        if present:
            self.features.add(feature)
        return present

    def take(self, count):
        self.position += count
        return self.description[self.position - count : self.position]

    def int(self):
        bits = shift = 0
        while True:
            (byte,) = self.take(1)
            bits, shift = bits | (byte & 127) << shift, shift + 7
            if byte < 128:
                return bits >> 1 ^ -(bits & 1)

    def ints(self, count):
        return [self.int() for _ in range(count)]

    def text(self):
        return self.take(self.description.index(0, self.position) + 1 - self.position)[:-1].decode()

    def list(self, item):
        return [item() for _ in range(self.int())]

    def texts(self, count):
        return [self.text() for _ in range(count)]

    def file(self):
        self.note("target", self.text())
        self.note(f"precision {DTYPES[self.int()]}")
        self.note("options", self.list(self.text))
        self.list(self.state)
        self.note("several methods", len(self.list(self.method)) > 1)
        self.note("refusal", self.list(lambda: self.texts(6)))
        for *_, reason in self.list(lambda: self.texts(7)):
            self.note("rewrite that was refused" if reason else "rewrite")
        if self.position < len(self.description):
            self.note("attachment", self.list(lambda: (self.text(), self.ints(2))))

    def state(self):
        self.info()
        form = self.int()
        self.note(["state", "quantized state", "state that is a cache"][form])
        if form == 1:
            self.int()
            self.quant(0)
        elif form == 2:
            self.ints(4)
        self.note("state of zeros", self.int() == -1)

    def info(self):
        _, dtype, rank = self.text(), self.int(), self.int()
        self.note(f"dtype {DTYPES[dtype]}")
        for least, most in zip(self.ints(rank), self.ints(rank), strict=True):
            self.note("unbounded axis" if most == 2**63 - 1 else "bounded axis", least < most)

    def method(self):
        self.text()
        for tree in json.loads(self.text()).values():
            self.tree(tree)
        inputs = len(self.list(self.info))
        self.list(self.info)
        self.list(self.int)
        self.note("written input", any(index < inputs for index in self.list(self.int)))
        self.graph()

    def tree(self, tree):
        (kind,) = tree.keys() - {"keys"}
        self.note(f"{kind} in a structure")
        for child in tree[kind] if kind in ("list", "tuple", "dict") else ():
            self.note("named tuple in a structure", "tuple" in child and "keys" in child)
            self.tree(child)

    def graph(self):
        for item in (self.value, self.int, self.int, self.node):
            self.list(item)
        self.note("several partitions", len(self.list(self.partition)) > 1)

    def value(self):
        dtype, rank = self.int(), self.int()
        self.note(f"dtype {DTYPES[dtype]}")
        self.note("unknown size", -1 in self.ints(rank))
        flags = self.int()
        if flags & 1:
            self.note(f"quantized {DTYPES[dtype]}")
            self.quant(rank)
        if flags & 2:
            if self.list(lambda: self.ints(2)):
                self.note("layout of 4 bits" if self.int() else "layout")
            self.int()

    def quant(self, rank):
        _, _, *block, _, _ = self.ints(rank + 4)
        self.note("several scales" if any(block) else "one scale")

    def node(self):
        operator, *_ = self.texts(5)
        self.note(f"operator {operator}")
        self.note("absent input", -1 in self.list(self.int))
        self.list(self.int)
        self.list(lambda: self.attribute(operator))

    def attribute(self, operator):
        name, kind = self.text(), self.int()
        if kind == 1:
            self.list(self.int)
            self.note("computed attribute", self.list(self.int))
        elif kind == 2:
            self.note("real attribute", self.list(lambda: self.take(8)))
        elif kind == 3:
            self.note(f"{operator} {name} {self.text()}")
        else:
            self.note("nested graph")
            self.graph()

    def partition(self):
        backend, (_, _, length, offset) = self.text(), self.ints(4)
        self.note(f"partition for {backend}")
        self.note(f"cache for {backend}", length)
        # The cpu's cache is a header and then entries, each with its node, form and length.
        place = offset + 64
        while backend == "cpu" and place < offset + length:
            _, form, size = struct.unpack_from("<3Q", self.data, place)
            self.note(f"derived form {form}")
            place += 64 + -(-size // 64) * 64


def features(path):
    return Reader(Path(path).read_bytes()).features
