"""Fixed tables that a network keeps beside its weights."""

import numpy as np
import torch
from torch import Tensor, nn


def constant(array: np.ndarray) -> Tensor:
    """A buffer that moves with its module but is not checkpointed. Floats become float32."""
    dtype = torch.float32 if array.dtype.kind == "f" else None
    return nn.Buffer(torch.tensor(array, dtype=dtype), persistent=False)
