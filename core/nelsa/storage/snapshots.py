"""Snapshots in HDF5, without pickle: an outline in JSON, whose arrays are numbered datasets."""

import io
import json
from typing import Any

import h5py
import numpy as np
import torch

from nelsa.interfaces.resumable import Snapshot


def write_snapshot(group: h5py.Group, snapshot: Snapshot) -> None:
    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name, is_tensor = str(len(group)), isinstance(value, torch.Tensor)
        group[name] = value.detach().cpu().numpy() if is_tensor else value
        return {"@tensor" if is_tensor else "@array": name}

    outline = json.dumps(snapshot, default=refer)
    group["outline"] = np.frombuffer(outline.encode(), np.uint8)


def read_snapshot(group: h5py.Group, device: torch.device) -> Snapshot:
    def resolve(table: dict[str, Any]) -> Any:
        if "@tensor" in table:
            return torch.tensor(group[table["@tensor"]][...], device=device)
        return group[table["@array"]][...] if "@array" in table else table

    return json.loads(group["outline"][:].tobytes(), object_hook=resolve)


def through_storage(snapshot: Snapshot) -> Snapshot:
    """The snapshot as it would come back from a checkpoint."""
    with h5py.File(io.BytesIO(), "w") as file:
        write_snapshot(file, snapshot)
        return read_snapshot(file, torch.device("cpu"))
