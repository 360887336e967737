"""The ILDG's format: LIME records, of which one has the links, one their format, and one their checksum."""

import math
import re
import struct
import zlib
from pathlib import Path
from urllib.parse import quote

import numpy as np

from nelsa.runtime.errors import InputError
from nelsa.storage.gauge.payload import Encoding, Payload, damaged, likeliest, require_model

MAGIC = bytes.fromhex("456789ab")
# The magic number, the version, the flags, the length and the type.
RECORD_HEADER = struct.Struct(">4sHHQ128s")
MESSAGE_BEGINS, MESSAGE_ENDS = 0x8000, 0x4000
LINKS, FORMAT, CHECKSUM = "ildg-binary-data", "ildg-format", "scidac-checksum"
OTHER_FIELD = "scidac-binary-data"
LONGEST_TEXT = 2**20
AXES = ("lt", "lx", "ly", "lz")
# Where ETMC's and USQCD's codes note the means: the record, the mean, and what precedes its value.
NOTES = (
    ("xlf-info", "plaquette", r"\bplaquette\s*[=>]"),
    ("scidac-record-xml", "plaquette", r"<usqcdInfo>.*<plaq>"),
    ("scidac-record-xml", "link trace", r"<usqcdInfo>.*<linktr>"),
)


def is_lime(start: bytes) -> bool:
    return start.startswith(MAGIC)


def checksum(data: bytes, payload: Payload) -> str:
    """SciDAC's two sums: the XOR of each site's CRC-32, rotated by its number modulo 29, and modulo 31."""
    sites = np.frombuffer(data, np.uint8).reshape(math.prod(payload.extents), -1)
    words = np.fromiter(map(zlib.crc32, sites), np.uint64, len(sites))
    shifted = (words << np.arange(len(words), dtype=np.uint64) % period for period in (29, 31))
    return " ".join(f"{np.bitwise_xor.reduce(each | each >> 32) & 0xFFFFFFFF:08x}" for each in shifted)


def _records(path: Path) -> tuple[int, int, dict[str, str]]:
    """The offset and the length of the links, and the text of the other records by their type."""
    links, texts, size, foreign = [], dict[str, str](), path.stat().st_size, False
    with path.open("rb") as file:
        while header := file.read(RECORD_HEADER.size):
            if not MAGIC.startswith(header[:4]):
                raise damaged(
                    path, f"has no LIME record at byte {file.tell() - len(header):,}, where one is due"
                )
            if len(header) < RECORD_HEADER.size:
                raise damaged(path, "is truncated within the header of a LIME record")
            *_, length, name = RECORD_HEADER.unpack(header)
            kind, offset = name.partition(b"\0")[0].decode("latin-1").strip().lower(), file.tell()
            if length > size - offset:
                raise damaged(
                    path, f"is truncated: its record {kind!r} has {size - offset:,} of {length:,} bytes"
                )
            if kind == LINKS:
                links.append((offset, length))
                foreign = False
            elif kind == OTHER_FIELD:
                # The next checksum is that field's.
                foreign = True
            elif kind == CHECKSUM and foreign:
                foreign = False
            elif length <= LONGEST_TEXT and not (links and kind in texts):
                texts[kind] = file.read(length).decode("latin-1")
            file.seek(offset + length + -length % 8)
    if not links:
        raise damaged(path, f"is truncated, or is no gauge configuration: it has no record '{LINKS}'")
    if len(links) > 1:
        raise InputError(f"{path} has {len(links)} records '{LINKS}'. Save one configuration in each file.")
    return *links[0], texts


def locate(path: Path, N: int, extents: tuple[int, ...], lime: bool = True) -> Payload:
    """A file that is not `lime` holds the links alone."""
    offset, length, texts = _records(path) if lime else (0, path.stat().st_size, {})

    def element(record: str, tag: str, pattern: str = r"\d+") -> str:
        # Writers pad their XML and cut it short, so that a parser would refuse sound files.
        if found := re.search(rf"(?i)<(?:\w+:)?{tag}(?:\s[^>]*)?>\s*({pattern})\s*<", texts[record]):
            return found[1]
        raise damaged(path, f"has no <{tag}> that nelsa can read in its record '{record}'")

    # Half of an SU(2) file would pass for single rows, so those must be declared.
    sizes, rows = [8, 4], [N, N - 1] if N > 2 or FORMAT in texts else [N]
    if FORMAT in texts:
        colours = int(element(FORMAT, "field", r"su\d+gauge")[2:-5])
        require_model(path, (colours, tuple(int(element(FORMAT, axis)) for axis in AXES)), N, extents)
        sizes = [int(element(FORMAT, "precision", "32|64")) // 8]
        if re.search(r"(?i)<(\w+:)?rows\b", texts[FORMAT]):
            rows = [int(element(FORMAT, "rows", f"{N}|{N - 1}"))]
    possible = [Encoding(N, count, f"{order}f{size}") for order in "><" for count in rows for size in sizes]
    if not (fitting := [each for each in possible if each.length(extents) == length]):
        wanted = " or ".join(dict.fromkeys(f"{each.length(extents):,}" for each in possible))
        problem = f"has {length:,} bytes of links, but SU({N}) with the shape {list(extents)} takes {wanted}"
        if FORMAT in texts:
            raise damaged(path, problem)
        raise InputError(
            f"{path} {problem}. It has no header that states its format: check lattice.shape and lattice.N, "
            "and that the file is not truncated."
        )
    payload = Payload(path, offset, extents, likeliest(fitting, path, offset))
    if CHECKSUM in texts:
        sums = (int(element(CHECKSUM, tag, "(?:0x)?[0-9a-f]+"), 16) for tag in ("suma", "sumb"))
        payload.checksum = " ".join(f"{each:08x}" for each in sums), checksum
    for record, name, before in NOTES:
        if found := re.search(rf"(?s){before}\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)", texts.get(record, "")):
            payload.means[name] = float(found[1])
    return payload


def wrapped(data: bytes, payload: Payload, number: int) -> list[bytes]:
    """The parts of the file that holds the links `data`."""
    (N, rows, dtype), (time, *space) = payload.encoding, payload.extents
    # Version 1.0, which every reader knows, has only whole SU(3) matrices.
    tags: dict[str, object] = {"version": "1.0" if rows == 3 else "1.2", "field": f"su{N}gauge"}
    tags |= {"rows": rows} if rows < N else {}
    tags |= {"precision": 8 * np.dtype(dtype).itemsize, **dict(zip(AXES[1:], space, strict=True)), "lt": time}
    sums = dict(zip(("suma", "sumb"), checksum(data, payload).split(), strict=True))
    records = [
        (FORMAT, MESSAGE_BEGINS, _xml("ildgFormat", tags, ' xmlns="http://www.lqcd.org/ildg"')),
        (LINKS, 0, data),
        (CHECKSUM, MESSAGE_ENDS, _xml("scidacChecksum", {"version": "1.0", **sums})),
        ("ildg-data-lfn", MESSAGE_BEGINS | MESSAGE_ENDS, f"lfn://nelsa/{quote(payload.path.name)}".encode()),
    ]
    return [
        part
        for kind, flags, body in records
        for part in (
            RECORD_HEADER.pack(MAGIC, 1, flags, len(body), kind.encode()),
            body,
            bytes(-len(body) % 8),
        )
    ]


def _xml(root: str, tags: dict[str, object], attributes: str = "") -> bytes:
    elements = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{attributes}>{elements}</{root}>'.encode()
