"""Makes an edited .rush file's checksums right, so that a test reaches what lies behind them."""

import ctypes
import struct

HEADER_BYTES, DESCRIPTION_FIELDS, DATA_FIELDS, BLOCK_BYTES = 64, 32, 48, 16384

_xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
_xxh3.argtypes, _xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64


def xxh3(data):
    return _xxh3(bytes(data), len(data))


def with_data_resealed(contents):
    """For a file of format 2."""
    description, _, length, _ = struct.unpack_from("<QQQQ", contents, DESCRIPTION_FIELDS)
    start = HEADER_BYTES + -(-description // 64) * 64
    data = contents[start : start + length]
    blocks = (data[at : at + BLOCK_BYTES] for at in range(0, length, BLOCK_BYTES))
    sums = b"".join(struct.pack("<Q", xxh3(block)) for block in blocks)
    contents = bytearray(contents[: start + length]) + sums
    struct.pack_into("<Q", contents, DATA_FIELDS + 8, xxh3(sums))
    return contents
