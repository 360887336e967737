"""Makes sure that an HDF5 dataset has its data. HDF5 reads what is missing as a fill value, in silence."""

import math
from pathlib import Path

import h5py

from nelsa.runtime.errors import InputError

DEEPEST_NESTING = 16


def open_hdf5(path: Path) -> h5py.File:
    """Opens the file without a lock, which a cluster's file system may lack and a running writer may hold."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
        # This process has the file open already, and HDF5 wants the same setting.
        return h5py.File(path, "r")


def stored_in(file: h5py.File, name: str, depth: int = 0) -> list[Path]:
    """The files that hold the dataset `name`, through external links and virtual datasets."""
    where = f"In {file.filename}, '{name}'"
    if depth > DEEPEST_NESTING:
        raise InputError(f"{where} is a virtual dataset that refers to itself. Save the array itself.")
    try:
        data = file[name]
    except KeyError, RuntimeError:
        link = file.get(name, getlink=True) if name in file else None
        if isinstance(link, h5py.ExternalLink):
            raise InputError(
                f"{where} links to '{link.path}' in {link.filename}, which cannot be opened. Put that file "
                "beside it."
            ) from None
        raise InputError(f"{where} is missing. Restore it, or save the array again.") from None
    if not isinstance(data, h5py.Dataset) or not data.size:
        return []
    files = [Path(data.file.filename)]
    if data.is_virtual:
        return files + _sources(data, where, depth)
    if data.chunks:
        needed = math.prod(-(-extent // chunk) for extent, chunk in zip(data.shape, data.chunks, strict=True))
        written = data.id.get_num_chunks() >= needed
    else:
        written = data.id.get_storage_size() > 0
    if not written:
        raise InputError(f"{where} was not written to its end. Save only the samples that were drawn.")
    return files + [Path(each) for each, _, _ in data.external or ()]


def _sources(data: h5py.Dataset, where: str, depth: int) -> list[Path]:
    own, files, mapped = Path(data.file.filename), [], 0
    for source in data.virtual_sources():
        named = own.absolute() if source.file_name == "." else Path(source.file_name)
        # HDF5 tries these places in this order. If an absolute name leads nowhere, it takes the last part.
        relative = Path(named.name) if named.is_absolute() else named
        places = [named] if named.is_absolute() else []
        places += [own.parent / relative, relative, own.resolve().parent / relative]
        if (path := next((each for each in places if each.is_file()), None)) is None:
            raise InputError(f"{where} takes data from {named}, which is missing. Put that file beside it.")
        with open_hdf5(path) as file:
            files += stored_in(file, source.dset_name, depth + 1)
            held, count = file[source.dset_name], source.vspace.get_select_npoints()
            if not isinstance(held, h5py.Dataset) or not _holds(held, source.src_space, count):
                raise InputError(f"{where} takes more data from {path} than that holds. Restore the file.")
        mapped += count
    if mapped < data.size:
        raise InputError(f"{where} is a virtual dataset with gaps. Give each of its entries a source.")
    return files


def _holds(data: h5py.Dataset, selection: h5py.h5s.SpaceID, count: int) -> bool:
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return data.size >= count
    last = selection.get_select_bounds()[1]
    return len(last) == data.ndim and all(i < extent for i, extent in zip(last, data.shape, strict=True))
