"""A stand-in for CUDA. Tensors stay on the CPU, but claim a GPU and refuse what a GPU's tensors would.

It finds mixed devices and waits for the GPU, and runs the branches meant for one. It says nothing
 of a GPU's arithmetic or speed.
"""

import contextlib
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# These take tensors from both sides.
CROSSING = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
# These bring a GPU's numbers to the host, if only to know the shape of a result.
READING = {"item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
READING |= {"nonzero", "bincount", "unique", "masked_select"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._claimed = GPU if torch.device(device).type == "cuda" else CPU

    @property
    def device(self):
        return self._claimed


def _tensors(value):
    """This runs for every operation, and torch's `tree_leaves` is slow."""
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []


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


def _waits(name, args, tensors, to_gpu):
    """Whether the host would wait for the GPU. It does for a copy in either direction."""
    places = [on_gpu(each) for each in tensors]
    if to_gpu is not None:
        copied = name in ("to", "cpu", "type_as", "tensor", "as_tensor")
        return copied and any(places[:1]) != to_gpu
    if name in ("__getitem__", "__setitem__") and places[0]:
        indices = _tensors(args[1])
        listed = any(isinstance(each, list) for each in (args[1] if type(args[1]) is tuple else args[1:2]))
        return listed or any(t.dtype == torch.bool or not (t.dim() and on_gpu(t)) for t in indices)
    crossing = name == "copy_" and len(set(places)) > 1
    return crossing or (any(places) and name in READING) or (any(places) and name == "new_tensor")


class Graph(TorchDispatchMode):
    """Replays the operations that it has recorded, on the same memory and with the same Python numbers."""

    capturing = False

    @classmethod
    def _should_skip_dynamo(cls):
        """Otherwise torch imports its compiler, which takes seconds."""
        return False

    def capture_begin(self, capture_error_mode):
        self.calls, Graph.capturing = [], True
        self.__enter__()

    def capture_end(self):
        Graph.capturing = False
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **kwargs or {})
        # Aliases keep their shape if the tensor is reshaped in place, and let autograd take the tensor over.
        kept = tree_map_only(Tensor, torch.ops.aten.alias, (args, kwargs or {}, out))
        if not (func.is_view or torch.Tag.inplace_view in func.tags):
            self.calls.append((func, *kept))
        return out

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for func, args, kwargs, out in self.calls:
                for old, new in zip(_tensors(out), _tensors(func(*args, **kwargs)), strict=True):
                    old.copy_(new)


class PretendGpu(TorchFunctionMode):
    sync_mode = "default"

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            gpu = on_gpu(args[0])
            return {"device": GPU if gpu else CPU, "is_cpu": not gpu, "is_cuda": gpu}[func.__self__.__name__]
        if name == "_parse_to":
            return func(*args, **kwargs)
        tensors = _tensors([*args, *kwargs.values()])
        gpu, args, kwargs = _destination(name, args, kwargs)
        if self.sync_mode == "error" and _waits(name, args, tensors, gpu):
            raise RuntimeError(f"`{name}` is a synchronizing operation")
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
        for each in _tensors(out) if gpu else ():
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
    gpu = PretendGpu()
    for name, stand_in in {
        "CUDAGraph": Graph,
        "Stream": lambda device: None,
        "stream": contextlib.nullcontext,
        "synchronize": lambda device: None,
        "is_current_stream_capturing": lambda: Graph.capturing,
        "get_sync_debug_mode": lambda: gpu.sync_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_mode", mode),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return gpu
