"""Replays repeated work as a CUDA graph, which launches all its kernels in one call."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Work is captured at this call with one key. At each power of this number, a replay is checked.
CAPTURING_CALL = 8

_log = logging.getLogger("nelsa")


class Replay:
    """Runs the same work again and again: eagerly at first, and then, on a GPU, from a graph.

    A graph is kept only while its results equal the eager ones bit for bit. Work that fails this, or that
    waits for the device, stays eager. So a graph changes a run's speed, and never its numbers.
    """

    def __init__(self, device: torch.device, wanted: bool = True, state: Sequence[Tensor] = ()) -> None:
        """`state` lists the tensors that the work changes in place."""
        self._device, self._state, self._enabled = device, state, wanted and device.type == "cuda"
        self._key: object = None
        self._graph: _Graph | None = None
        self._calls, self._next_check = 0, CAPTURING_CALL

    def __call__[Result](
        self, work: Callable[[Any], Result], rng: torch.Generator | None = None, key: object = None
    ) -> Result:
        """`work(rng)`, whose tensors last until the next call. `rng` is spent.

        While `key` stays equal, only `rng` and the contents of tensors may change what the work does.
        """
        if not self._enabled:
            return work(rng)
        if key != self._key:
            self._key, self._graph, self._calls, self._next_check = key, None, 0, CAPTURING_CALL
        self._calls += 1
        if self._calls == self._next_check:
            self._next_check *= CAPTURING_CALL
            return self._checked(work, rng)
        return self._graph.replay(rng) if self._graph else work(rng)

    def _checked[Result](self, work: Callable[[Any], Result], rng: torch.Generator | None) -> Result:
        saved = [each.clone() for each in self._state]

        def rewind() -> None:
            for each, before in zip(self._state, saved, strict=True):
                each.copy_(before)

        try:
            self._graph = self._graph or _Graph(work, _copied(rng), self._device)
            rewind()
            replayed = [each.clone() for each in _tensors([self._graph.replay(rng), self._state])]
            rewind()
            result = work(_copied(rng))
            if _same(replayed, list(_tensors([result, self._state]))):
                return result
            reason = "its replay gave other numbers"
        except RuntimeError as error:
            # A lack of memory for the graph ends here too. An error of the work's own is raised again below.
            reason = str(error).partition("\n")[0]
        _log.debug("%s is not replayed as a CUDA graph: %s", work.__qualname__, reason)
        self._enabled, self._graph = False, None
        rewind()
        return work(rng)


class _Graph:
    def __init__(self, work: Callable[[Any], Any], rng: torch.Generator | None, device: torch.device) -> None:
        self._graph, self._rng = torch.cuda.CUDAGraph(), rng
        if rng is not None:
            # Each replay then takes the seed and the offset that this generator has at the time.
            self._graph.register_generator_state(rng)
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        try:
            with torch.cuda.stream(torch.cuda.Stream(device)):
                # Libraries set up their workspace for a stream on its first use.
                with _refusing_syncs():
                    work(rng)
                torch.cuda.synchronize(device)
                torch.cuda.empty_cache()
                # Other threads, such as NCCL's watchdog, may go on using CUDA.
                self._graph.capture_begin(capture_error_mode="thread_local")
                try:
                    with _refusing_syncs(), _Arguments() as arguments:
                        self._result = work(rng)
                finally:
                    self._graph.capture_end()
        finally:
            torch.cuda.synchronize(device)
        # A graph holds only addresses, so a tensor that some cache drops later must not be freed.
        self._inputs = list(arguments.alive.values())

    def replay(self, rng: torch.Generator | None) -> Any:
        if self._rng is not None and rng is not None:
            self._rng.set_state(rng.get_state())
        self._graph.replay()
        return self._result


class _Arguments(TorchFunctionMode):
    """Notes the tensors that torch's functions are given."""

    def __init__(self) -> None:
        self.alive: WeakValueDictionary[int, Tensor] = WeakValueDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.alive.update({id(each): each for each in _tensors([args, kwargs])})
        return func(*args, **kwargs or {})


@contextmanager
def _refusing_syncs() -> Iterator[None]:
    """torch then raises an error in place of waiting for the device, which would wreck a capture."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _copied(rng: torch.Generator | None) -> torch.Generator | None:
    return rng and torch.Generator(rng.device).set_state(rng.get_state())


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _same(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    return [each.shape for each in ours] == [each.shape for each in theirs] and all(
        torch.allclose(a, b, rtol=0, atol=0, equal_nan=True) for a, b in zip(ours, theirs, strict=True)
    )
