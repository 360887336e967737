"""torch's global settings, which a host program may have changed."""

import pytest
import torch
from torch import backends

import nelsa
import pretend_gpu
from nelsa.runtime.precision import reproducible
from nelsa_models.ising import Ising
from nelsa_samplers.raster import convolve

CPU, GPU = torch.device("cpu"), torch.device("cuda")
OPERATIONS = {
    GPU: [backends.cudnn.conv, backends.cuda.matmul],
    CPU: [backends.mkldnn.conv, backends.mkldnn.matmul],
}
CHOICES = {
    "default": (GPU, backends, "none"),
    "all ieee": (GPU, backends, "ieee"),
    "all tf32": (GPU, backends, "tf32"),
    "cudnn": (GPU, backends.cudnn, "tf32"),
    "matmul": (GPU, backends.cuda.matmul, "tf32"),
    "all bf16": (CPU, backends, "bf16"),
    "mkldnn": (CPU, backends.mkldnn.matmul, "bf16"),
}


def precisions(device):
    return [each.fp32_precision for each in OPERATIONS[device]]


@pytest.mark.parametrize("choice", CHOICES)
def test_convolutions_have_full_precision_and_leave_the_hosts_choice_as_it_was(choice, monkeypatch):
    device, level, precision = CHOICES[choice]
    seen, defaults = [], precisions(device)
    monkeypatch.setitem(convolve.CONVOLUTIONS, 1, lambda *_: seen.extend(precisions(device)))
    level.fp32_precision = precision
    try:
        chosen = precisions(device)
        with pretend_gpu.install(monkeypatch):
            convolve.convolve(torch.ones(1, 1, 3).to(device), torch.ones(1, 1, 3).to(device), 1, 1)
        assert seen == ["ieee", "ieee"]
        assert precisions(device) == chosen
    finally:
        level.fp32_precision = "none"
    # Settings that followed a more general one still do.
    assert precisions(device) == defaults
    assert backends.cudnn.allow_tf32


def test_a_gpu_gets_deterministic_algorithms_for_just_as_long_as_they_are_asked_for(monkeypatch):
    def state():
        return torch.get_deterministic_debug_mode(), backends.cudnn.benchmark

    monkeypatch.setattr(backends.cudnn, "benchmark", True)
    with reproducible(GPU):
        assert state() == (1, False)
        with reproducible(GPU):
            assert precisions(GPU) == ["ieee", "ieee"]
        assert state() == (1, False)
    assert state() == (0, True)
    with reproducible(CPU):
        assert state() == (0, True)


def test_a_run_on_a_gpu_trains_and_draws_with_deterministic_algorithms_at_full_precision(monkeypatch):
    seen, terms = set(), Ising.terms

    def watched(lattice, x):
        if x.is_cuda and len(x) in (7, 301):
            seen.add((len(x), torch.are_deterministic_algorithms_enabled(), *precisions(GPU)))
        return terms(lattice, x)

    monkeypatch.setattr(Ising, "terms", watched)
    recipe = {"seed": 1, "lattice": {"name": "ising", "shape": [4, 4], "beta": 0.4}}
    with pretend_gpu.install(monkeypatch):
        nelsa.run(recipe | {"train": {"steps": 2, "batch": 7}, "sample": {"n": 301}}, device="cuda")
    assert seen == {(7, True, "ieee", "ieee"), (301, True, "ieee", "ieee")}
    assert not torch.are_deterministic_algorithms_enabled()
