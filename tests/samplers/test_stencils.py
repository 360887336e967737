import threading

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from nelsa.lanes import forced_width, threads
from nelsa_samplers.flows.stencils import layer
from nelsa_samplers.flows.stencils.layer import Stencil, in_blocks

CHANNELS = st.sampled_from([1, 2, 3, 4, 7, 16, 17, 35])


def some_reads(sites, rows, taps):
    """Each tap reads distinct rows, and nothing for some of the sites."""
    rng = np.random.default_rng(sites)
    return np.stack([rng.permutation(np.arange(-sites, rows))[:sites].clip(-1) for _ in range(taps)], 1)


def plainly(reads, values, weight):
    blocks = weight[:, :-1].chunk(reads.shape[1], 1)
    bias = weight[:, -1:] + 0 * values.sum((0, 1))
    return torch.stack(
        [
            sum((w @ values[row] for w, row in zip(blocks, each, strict=True) if row >= 0), bias)
            for each in reads
        ]
    )


def assert_plain(sites, rows, taps, channels, outputs, n, dtype):
    reads = some_reads(sites, rows, taps)
    values = torch.randn(rows, channels, n, dtype=dtype, requires_grad=True)
    weight = torch.randn(outputs, taps * channels + 1, dtype=dtype, requires_grad=True)
    pull = torch.randn(sites, outputs, n, dtype=dtype)
    ours = Stencil(reads, rows)(in_blocks(values), weight).movedim(0, 2).flatten(2)[..., :n]
    found = (
        (out, *torch.autograd.grad((out * pull).sum(), (values, weight)))
        for out in (ours, plainly(reads, values.double(), weight.double()).to(dtype))
    )
    for got, expected in zip(*found, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=4000 * torch.finfo(dtype).eps)


@given(
    st.integers(1, 40),
    st.integers(0, 60),
    st.integers(1, 9),
    CHANNELS,
    CHANNELS,
    st.integers(1, 70),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_values_and_gradients_are_those_of_the_plain_sum(sites, rows, taps, channels, outputs, n, dtype):
    assert_plain(sites, rows, taps, channels, outputs, n, dtype)


@pytest.mark.parametrize("width", [4, 8, 16])
def test_every_width_of_a_vector_gives_the_same(width):
    with forced_width.set(width):
        assert_plain(23, 30, 9, 35, 7, 70, torch.float32)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_work_that_is_cut_into_parts_gives_the_same(dtype, monkeypatch):
    monkeypatch.setattr(threads, "LEAST_SHARED_PRODUCTS", 1)
    monkeypatch.setattr(layer, "MOST_GATHERED", 20_000)
    assert_plain(23, 30, 9, 7, 5, 70, dtype)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("limit", [1, 2, 3])
def test_the_kernels_run_on_just_as_many_threads_as_torch_may_use(limit, monkeypatch):
    # Each call waits here for the others, so parts that ran one after another would time out.
    meeting, calls = threading.Barrier(limit, timeout=20), []

    def watched(kernel):
        def call(*arguments):
            calls.append(threading.get_ident())
            meeting.wait()
            kernel(*arguments)

        return call

    find = layer._kernel
    monkeypatch.setattr(layer, "_kernel", lambda *given: watched(find(*given)))
    monkeypatch.setattr(threads, "LEAST_SHARED_PRODUCTS", 1)
    torch.set_num_threads(limit)
    assert_plain(23, 30, 9, 7, 5, 200, torch.float32)
    # The values, and the gradients of the inputs and of the weights.
    assert len(calls) == 3 * limit
    assert calls.count(threading.get_ident()) == 3
    assert torch.get_num_threads() == limit


def test_a_fault_on_another_thread_reaches_the_caller():
    meeting = threading.Barrier(2, timeout=20)
    with pytest.raises(ZeroDivisionError):
        threads.run_parallel(lambda divisor: (meeting.wait(), 1 / divisor), [(1,), (0,)])


@pytest.mark.parametrize(("channels", "outputs"), [(2, 3), (3, 2)])
def test_second_derivatives_are_those_of_the_plain_sum(channels, outputs):
    reads = some_reads(5, 9, 3)
    inputs = (
        torch.randn(9, channels, 32, requires_grad=True),
        torch.randn(outputs, 3 * channels + 1).requires_grad_(),
    )

    def second(out):
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(each.square().mean() for each in first), inputs)

    ours = second(Stencil(reads, 9)(in_blocks(inputs[0]), inputs[1]))
    torch.testing.assert_close(ours, second(plainly(reads, *inputs)), rtol=1e-3, atol=1e-3)


def test_a_sample_that_is_not_finite_spoils_no_other():
    values = torch.randn(6, 3, 32)
    values[..., 5] = torch.nan
    out = Stencil(some_reads(4, 6, 9), 6)(in_blocks(values), torch.randn(5, 28))
    assert out.isnan().any((1, 2)).ravel().nonzero().tolist() == [[5]]
