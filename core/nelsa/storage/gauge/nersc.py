"""NERSC's format: lines of KEY = value between BEGIN_HEADER and END_HEADER, and then the links."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from nelsa.storage.gauge.payload import Encoding, Payload, damaged, likeliest, require_model

LONGEST_HEADER = 2**16
MEANS = {"PLAQUETTE": "plaquette", "LINK_TRACE": "link trace"}
# Without a suffix, some codes mean one byte order and some the other.
BYTE_ORDERS = {"BIG": ">", "LITTLE": "<", "SMALL": "<", "": "><"}


def is_nersc(start: bytes) -> bool:
    return start.removeprefix(b"\xef\xbb\xbf").lstrip().upper().startswith(b"BEGIN_HEADER")


def checksum(data: bytes, payload: Payload) -> str:
    """The sum of the stored 32-bit words."""
    return f"{np.frombuffer(data, f'{payload.encoding.dtype[0]}u4').sum(dtype=np.uint32):08x}"


def locate(path: Path, N: int, extents: tuple[int, ...]) -> Payload:
    with path.open("rb") as file:
        start = file.read(LONGEST_HEADER)
    if not (end := re.search(rb"(?im)^[ \t]*END_HEADER[ \t\r]*\n", start)):
        raise damaged(path, "is truncated: its NERSC header has no END_HEADER")
    lines = (line.partition("=") for line in start[: end.start()].decode("latin-1").upper().split("\n"))
    header = {key.strip(): value.strip() for key, _, value in lines if value.strip()}
    # The first files of this format were all alike, and did not say so.
    header = {"DATATYPE": "4D_SU3_GAUGE", "FLOATING_POINT": "IEEE32BIG"} | header

    def entry[Value](key: str, parse: Callable[[str], Value | None]) -> Value:
        try:
            if (value := parse(header[key])) is not None:
                return value
        except KeyError:
            raise damaged(path, f"has no {key} in its header") from None
        except ValueError:
            pass
        raise damaged(path, f"has {key} = {header[key]!r} in its header, which nelsa cannot read")

    d, colours, whole = entry("DATATYPE", re.compile(r"(\d)D_SU(\d+)_GAUGE(_\2X\2)?").fullmatch).groups()
    *space, time = (entry(f"DIMENSION_{axis + 1}", int) for axis in range(max(1, int(d))))
    require_model(path, (int(colours), (time, *space)), N, extents)
    bits, order = entry("FLOATING_POINT", re.compile(r"IEEE(32|64)(BIG|LITTLE|SMALL|)").fullmatch).groups()
    encodings = [
        Encoding(N, N if whole else N - 1, f"{each}f{int(bits) // 8}") for each in BYTE_ORDERS[order]
    ]
    if (length := path.stat().st_size - end.end()) != (wanted := encodings[0].length(extents)):
        problem = "truncated" if length < wanted else "too long"
        raise damaged(path, f"is {problem}: it has {length:,} bytes of links, and its header says {wanted:,}")
    payload = Payload(path, end.end(), extents, likeliest(encodings, path, end.end()))
    payload.means = {name: entry(key, float) for key, name in MEANS.items() if key in header}
    if "CHECKSUM" in header:
        payload.checksum = f"{entry('CHECKSUM', lambda text: int(text, 16)):08x}", checksum
    return payload


def wrapped(data: bytes, payload: Payload, number: int) -> list[bytes]:
    """The parts of the file that holds the links `data`, as configuration `number` of its ensemble."""
    (N, rows, dtype), (time, *space) = payload.encoding, payload.extents
    header: Mapping[str, object] = {
        "HDR_VERSION": "1.0",
        "DATATYPE": f"{len(payload.extents)}D_SU{N}_GAUGE" + (f"_{N}x{N}" if rows == N else ""),
        "STORAGE_FORMAT": "1.0",
        **{f"DIMENSION_{axis}": extent for axis, extent in enumerate((*space, time), 1)},
        **{key: f"{payload.means[name]:.12f}" for key, name in MEANS.items()},
        **{f"BOUNDARY_{axis + 1}": "PERIODIC" for axis in range(len(payload.extents))},
        "CHECKSUM": checksum(data, payload),
        "ENSEMBLE_ID": "nelsa",
        "SEQUENCE_NUMBER": number,
        "CREATOR": "nelsa",
        "FLOATING_POINT": f"IEEE{8 * np.dtype(dtype).itemsize}BIG",
    }
    lines = "".join(f"{key} = {value}\n" for key, value in header.items())
    return [f"BEGIN_HEADER\n{lines}END_HEADER\n".encode(), data]
