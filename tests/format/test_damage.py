"""Real files, cut short or with a byte changed, give a result or a clear error.

`--damaged` sets how many. Each goes through the command, within 2 GB and 10 s of processor time.
"""

import collections
import io
import random
import struct
import subprocess
import zipfile

import numpy as np
import pytest

from checksums import DESCRIPTION_FIELDS, HEADER_BYTES, xxh3
from support import BUILD, ROOT, cli

DIGITS = ROOT / "examples/digits"
# The others need a custom operator, or have a loop that a changed constant could make endless.
GOLDEN = ["axes", "networks", "pt2e", "int8", "int16x8", "dynamic", "int4"]


def damage(contents, rng):
    """Most often near an end, where the headers and directories are."""
    contents = bytearray(contents)
    position = int(len(contents) * rng.random() ** 3)
    position = rng.choice([position, len(contents) - 1 - position])
    if rng.random() < 0.2:
        return contents[:position]
    contents[position] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
    return contents


def damage_description(contents, rng):
    """Of a .rush file, whose checksum is then made right."""
    contents = bytearray(contents)
    (length,) = struct.unpack_from("<Q", contents, DESCRIPTION_FIELDS)
    contents[HEADER_BYTES + rng.randrange(length)] ^= 1 << rng.randrange(8)
    checksum = xxh3(contents[HEADER_BYTES:][:length])
    struct.pack_into("<QQ", contents, DESCRIPTION_FIELDS, length, checksum)
    return contents


def damage_entry(contents, rng):
    """Of a zip file, which is then written afresh. A longer entry is the likelier."""
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(stream, "w") as new:
        entries = old.infolist()
        (chosen,) = rng.choices(entries, [entry.file_size for entry in entries])
        for entry in entries:
            data = old.read(entry)
            new.writestr(entry.filename, damage(data, rng) if entry is chosen else data)
    return stream.getvalue()


# Which operand of which command is damaged, and how.
KINDS = {
    "pt2": ("pt2", 0, damage),
    "pt2 with right checksums": ("pt2", 0, damage_entry),
    "rush": ("rush", 0, damage),
    "rush with a right checksum": ("rush", 0, damage_description),
    "npy": ("npy", 1, damage),
    "npz": ("rush", 1, damage),
    "npz with right checksums": ("rush", 1, damage_entry),
}


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """Pairs of a model and its input."""
    folder = tmp_path_factory.mktemp("whole")
    cli("compile", DIGITS / "digits.pt2", "-o", folder / "digits.rush")
    np.savez(folder / "digits.npz", np.load(DIGITS / "digits.npy"))
    compiled = [(folder / "digits.rush", folder / "digits.npz")]
    for name in GOLDEN:
        golden = ROOT / "tests/compat/0.1.0" / name
        arrays = np.load(golden.with_suffix(".npz"))
        inputs = [array for key, array in arrays.items() if key.startswith("0.in.")]
        np.savez_compressed(folder / f"{name}.npz", *inputs)
        compiled.append((golden.with_suffix(".rush"), folder / f"{name}.npz"))
    for operands in compiled:
        cli("run", *operands)
    return {
        "pt2": [(DIGITS / "digits.pt2", DIGITS / "digits.npy")],
        "npy": [(folder / "digits.rush", DIGITS / "digits.npy")],
        "rush": compiled,
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_gives_a_result_or_an_error(kind, commands, tmp_path, request):
    group, which, spoil = KINDS[kind]
    statuses = collections.Counter()
    for seed in range(list(KINDS).index(kind), request.config.getoption("--damaged"), len(KINDS)):
        rng = random.Random(seed)
        operands = list(rng.choice(commands[group]))
        damaged = tmp_path / f"damaged{operands[which].suffix}"
        damaged.write_bytes(spoil(operands[which].read_bytes(), rng))
        operands[which] = damaged
        capped = ["prlimit", f"--as={2 * 10**9}", "--cpu=10", BUILD / "rushlight"]
        done = subprocess.run(
            [*capped, "run", *operands, "--threads=1"], capture_output=True, check=False
        )
        explained = done.returncode == 1 and b"error: " in done.stderr
        assert done.returncode == 0 or explained, f"seed {seed}: {done}"
        assert b"internal error" not in done.stderr, f"seed {seed}: {done}"
        statuses[done.returncode] += 1
    print(f"{kind}: {statuses[0]} ran, and {statuses[1]} were refused")
    assert statuses[1], "nothing was damaged"
