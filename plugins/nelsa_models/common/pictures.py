"""Configurations as images."""

import math

import numpy as np
import torch

from nelsa import Geometry
from nelsa.toolkit import Picture


def on_plane(picture: Picture, geometry: Geometry, occupied: np.ndarray | None) -> Picture:
    """The sites of a cell lie side by side along the last axis of cells, and vacant ones are blank."""
    values = picture.values
    if occupied is not None:
        values = values.float().masked_fill(torch.from_numpy(~occupied).view(geometry.shape), math.nan)
    return picture._replace(values=values.flatten(-2) if geometry.cell_size > 1 else values)
