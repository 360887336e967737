"""Writes NERSC and ILDG files site by site, as the formats are described, with none of nelsa's code.

Links are complex arrays u[mu, t, x, y, z], with time as direction 0.
"""

import itertools
import struct
import zlib

import numpy as np


def random_links(N, shape, seed=0):
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(shape), *shape, N, N, 2)) @ [1, 1j]).Q
    return q / (np.linalg.det(q) ** (1 / N))[..., None, None]


def mean_trace(matrices):
    return np.einsum("...ii", matrices).real.mean() / matrices.shape[-1]


def plaquette(u):
    planes = itertools.combinations(range(len(u)), 2)
    loops = [u[m] @ np.roll(u[n], -1, m) @ (u[n] @ np.roll(u[m], -1, n)).conj().mT for m, n in planes]
    return mean_trace(np.array(loops))


def sites(u, rows=None, code=">d"):
    """The bytes of each site. x runs fastest and t slowest, and the directions are x, y, z, t."""
    time, *space = u.shape[1:-2]
    for t, *backwards in itertools.product(range(time), *map(range, reversed(space))):
        entries = [z for mu in (*range(1, len(u)), 0) for z in u[mu, t, *reversed(backwards)][:rows].flat]
        yield b"".join(struct.pack(code, part) for z in entries for part in (z.real, z.imag))


def nersc(u, rows=None, code=">d", **changes):
    """A change to None removes that line of the header."""
    N, (time, *space), data = u.shape[-1], u.shape[1:-2], b"".join(sites(u, rows, code))
    header = {
        "DATATYPE": f"{len(u)}D_SU{N}_GAUGE" + ("" if rows == N - 1 else f"_{N}x{N}"),
        **{f"DIMENSION_{k}": extent for k, extent in enumerate([*space, time], 1)},
        "CHECKSUM": f"{sum(word for (word,) in struct.iter_unpack(code[0] + 'I', data)) % 2**32:x}",
        "LINK_TRACE": f"{mean_trace(u):.10f}",
        "PLAQUETTE": f"{plaquette(u):.10f}",
        "FLOATING_POINT": f"IEEE{8 * struct.calcsize(code)}{'BIG' if code[0] == '>' else 'LITTLE'}",
    } | changes
    lines = "".join(f"{key} = {value}\n" for key, value in header.items() if value is not None)
    return f"BEGIN_HEADER\n{lines}END_HEADER\n".encode() + data


def record(kind, body):
    body = body.encode() if isinstance(body, str) else body
    header = struct.pack(">IHHQ", 0x456789AB, 1, 0xC000, len(body)) + kind.encode().ljust(128, b"\0")
    return header + body.ljust((len(body) + 7) // 8 * 8, b"\0")


def scidac_sums(parts):
    sums = [0, 0]
    for rank, part in enumerate(parts):
        bits = f"{zlib.crc32(part):032b}"
        for which, turn in enumerate((rank % 29, rank % 31)):
            sums[which] ^= int(bits[turn:] + bits[:turn], 2)
    return sums


def ildg(u, rows=None, code=">d"):
    parts, (t, x, y, z) = list(sites(u, rows, code)), u.shape[1:-2]
    described = f"""<?xml version="1.0" encoding="UTF-8"?>
<ildgFormat xmlns="http://www.lqcd.org/ildg">
  <version> 1.2 </version> <field> su{u.shape[-1]}gauge </field> {f"<rows>{rows}</rows>" if rows else ""}
  <precision> {8 * struct.calcsize(code)} </precision> <lx>{x}</lx> <ly>{y}</ly> <lz>{z}</lz> <lt>{t}</lt>
</ildgFormat>\0"""
    sums = "<scidacChecksum><suma>{:x}</suma><sumb>{:x}</sumb></scidacChecksum>".format(*scidac_sums(parts))
    return (
        record("ildg-format", described)
        + record("ildg-binary-data", b"".join(parts))
        + record("scidac-checksum", sums)
    )


def bare_record(u, rows=None, code=">d"):
    return record("ildg-binary-data", bare(u, rows, code))


def bare(u, rows=None, code=">d"):
    return b"".join(sites(u, rows, code))
