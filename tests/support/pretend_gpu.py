"""A stand-in for CUDA. Tensors stay on the CPU, but claim a GPU and refuse what a GPU's tensors would.

It finds mixed devices and runs the branches meant for a GPU. It says nothing of a GPU's arithmetic or speed.
"""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# These take tensors from both sides.
CROSSING = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._claimed = GPU if torch.device(device).type == "cuda" else CPU

    @property
    def device(self):
        return self._claimed


def _memory(tensor):
    """Views share their mark through it."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def on_gpu(tensor):
    return getattr(_memory(tensor), "on_gpu", False)


def placed(tensor, gpu):
    _memory(tensor).on_gpu = gpu
    return tensor


def _destination(name, args, kwargs):
    """Whether the call asks for the GPU, or None if it names no device; and its arguments for the CPU."""
    wanted = kwargs.get("device")
    if name == "cpu":
        wanted = CPU
    elif name in ("to", "type_as") and args[1:] and isinstance(args[1], Tensor):
        wanted = GPU if on_gpu(args[1]) else CPU
    elif name == "to" and args[1:] and isinstance(args[1], str | torch.device):
        wanted, args = args[1], (args[0], CPU, *args[2:])
    if wanted is None:
        return None, args, kwargs
    return torch.device(wanted).type == "cuda", args, kwargs | ({"device": CPU} if "device" in kwargs else {})


def _refuse_mixing(name, tensors):
    if name in ("numpy", "__array__") and on_gpu(tensors[0]):
        raise TypeError("A GPU's tensor cannot become a NumPy array.")
    if name in CROSSING or (name in ("__getitem__", "__setitem__") and on_gpu(tensors[0])):
        return
    # A number on the CPU may join in, but not be changed in place.
    written = name.endswith("_") and not name.endswith("__")
    strays = [t for k, t in enumerate(tensors) if not on_gpu(t) and (t.dim() or (written and k == 0))]
    if strays and any(map(on_gpu, tensors)):
        raise RuntimeError(f"`{name}` was given tensors on two devices.")


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            gpu = on_gpu(args[0])
            return {"device": GPU if gpu else CPU, "is_cpu": not gpu, "is_cuda": gpu}[func.__self__.__name__]
        if name == "_parse_to":
            return func(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        gpu, args, kwargs = _destination(name, args, kwargs)
        if moving := gpu is not None:
            before = [on_gpu(each) for each in tensors[:1]]
        else:
            _refuse_mixing(name, tensors)
            gpu = on_gpu(tensors[0]) if name in CROSSING - {"__set__"} else any(map(on_gpu, tensors))
        if (rng := kwargs.get("generator")) is not None and (rng.device == GPU) != gpu:
            raise RuntimeError(f"`{name}` was given a generator of another device.")
        out = func(*args, **kwargs)
        if moving:
            return placed(out if before == [gpu] else out.clone(), gpu)
        for each in tree_leaves(out) if gpu else ():
            if isinstance(each, Tensor):
                placed(each, True)
        return out


def install(monkeypatch, count=1, capability=(9, 0)):
    """`count` GPUs, and a torch that was built for sm_75 to sm_100, and as PTX for all from 12.0 on."""

    def properties(device):
        major, minor = capability
        return SimpleNamespace(name="Pretend GPU", major=major, minor=minor, uuid=f"GPU-{device.index or 0}")

    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(
        torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"]
    )
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**36, 2**36))
    return PretendGpu()
