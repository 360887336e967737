"""Compiled lanes against torch and SciPy."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn.functional import logsigmoid

from nelsa import lanes
from nelsa.lanes import LaneNoise, Symbols, TensorNoise, Variable, constant, kernel, loop, vectors

SPANS = {
    torch.exp: (-80, 80),
    torch.log: (1e-9, 50),
    torch.log1p: (-0.9, 3),
    torch.sigmoid: (-30, 30),
    logsigmoid: (-40, 40),
    torch.sin: (-7, 7),
    torch.cos: (-7, 7),
    torch.special.i0e: (1e-3, 300),
    torch.rsqrt: (0.1, 9),
}
BY_NAME = {function.__name__: function for function in SPANS}


@pytest.fixture(params=[4, 8, 16])
def width(request):
    with lanes.forced_width.set(request.param):
        yield request.param


def value_and_slope(name, x, y, slopes):
    for each in vectors(0, x.shape[0]):
        given = x[each]
        y[each] = result = BY_NAME[name](Symbols(given)).item()
        (slopes[each],) = lanes.gradient([result], [constant(1, given.dtype, each.width)], [given])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", BY_NAME)
def test_functions_and_derivatives_are_torchs(name, dtype):
    function = BY_NAME[name]
    x = torch.linspace(*SPANS[function], 4096, dtype=dtype)
    x[0] = math.nan
    y, slopes = torch.empty(2, len(x), dtype=dtype)
    kernel(value_and_slope, name)(x, y, slopes)
    exact = function(precise := x.double().requires_grad_())
    relative = 2e-6 if dtype == torch.float32 or function is torch.special.i0e else 1e-13
    # These are held to their own size, however small it is.
    absolute = 0 if function in (torch.exp, torch.log1p, logsigmoid) else relative / 4
    for ours, theirs in (y, exact), (slopes, torch.autograd.grad(exact.sum(), precise)[0]):
        torch.testing.assert_close(ours.double(), theirs, rtol=relative, atol=absolute, equal_nan=True)


def formula(x):
    """Of (1, 6, sample), with views, in-place methods and reductions."""
    first, second = x.view(1, 2, 3, -1).unbind(1)
    scores = torch.cat([first.flip(1) * second, x.new_tensor([1, 2, 3]).view(1, 3, 1) - first], 1)
    mixed = (scores.log_softmax(1) + (x * 0.5).square_().neg_()).logsumexp(1)
    chosen = torch.where(first > second, first, 2 / (1 + second.abs())).softmax(1).cumsum(1)
    return mixed + chosen[:, :2].amax(1)


def formula_kernel(x, y, slopes):
    for each in vectors(0, y.shape[0]):
        given = Symbols.read(x.view(1, 6, y.shape[0]), each)
        y[each] = result = formula(given).item()
        found = lanes.gradient([result], [constant(1.0, lanes=each.width)], given.elements())
        Symbols(found).write(slopes.view(6, y.shape[0]), each)


def test_one_formula_serves_tensors_and_lanes(width):
    x = torch.randn(1, 6, 64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    y, slopes, expected = torch.empty(64), torch.empty_like(x), formula(x)[0]
    kernel(formula_kernel)(x, y, slopes)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(slopes, torch.autograd.grad(expected.sum(), x)[0])


def gathered_sums(table, places, sums):
    for row in loop(places.shape[0]):
        total = Variable(constant(0.0, lanes=lanes.width()))
        for each in vectors(0, places.shape[1]):
            total.value += table[places[row, each]]
        sums[row] = total.value.across_lanes()


def test_gathers_and_sums_across_lanes(width):
    rng = np.random.default_rng(0)
    table, places, sums = rng.integers(-99, 99, 50, np.int8), rng.integers(50, size=(3, 32)), np.empty(3)
    kernel(gathered_sums)(table, places, sums)
    assert sums.tolist() == table[places].sum(1).tolist()


def bond_terms(first, second):
    products = (first.double() * second.double()).sum(1, keepdim=True)
    return torch.cat([products, products.square()], 1)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
@pytest.mark.parametrize(("rows", "n"), [(5, 3), (333, 77)])
def test_sums_over_bonds_are_numpys(dtype, rows, n):
    rng = np.random.default_rng(1)
    values = torch.from_numpy(9 * rng.standard_normal((20, 2, n))).to(dtype)
    bonds, weights = rng.integers(20, size=(rows, 2)), rng.standard_normal(rows)
    products = np.einsum("bcn,bcn->bn", *values.double().numpy()[bonds.T])
    found = lanes.summed(bond_terms, values, bonds, torch.from_numpy(weights))
    np.testing.assert_allclose(found, [weights @ products, weights @ products**2], rtol=1e-10)


def half_normal(noise, *shape):
    return noise.accepted(lambda: (drawn := noise.normal(*shape), drawn > 0), 64)


def draws(name, noise, *shape):
    return half_normal(noise, *shape) if name == "half_normal" else getattr(noise, name)(*shape)


def fill(name, seeds, out):
    for each in vectors(0, out.shape[1]):
        with LaneNoise.of(seeds, each) as noise:
            for row in loop(out.shape[0]):
                out[row, each] = draws(name, noise, 1).item()


LAWS = {
    "signed": stats.uniform(-1, 2),
    "normal": stats.norm(),
    "logistic": stats.logistic(),
    "exponential": stats.expon(),
    "half_normal": stats.halfnorm(),
}


@pytest.mark.parametrize("name", LAWS)
def test_both_kinds_of_noise_follow_their_laws(name):
    rng, out = torch.Generator().manual_seed(1), torch.empty(2**12, 32)
    kernel(fill, name)(LaneNoise.seeds(32, rng), out)
    for drawn in out.ravel().numpy(), draws(name, TensorNoise(rng), out.numel()).numpy():
        assert stats.kstest(drawn, LAWS[name].cdf).pvalue > 1e-3
        assert stats.kstest(1.05 * drawn, LAWS[name].cdf).pvalue < 1e-3


def fill_words(seeds, out):
    for each in vectors(0, out.shape[1]):
        with LaneNoise.of(seeds, each) as noise:
            for row in loop(out.shape[0]):
                out[row, each] = noise.word()


def test_each_two_lanes_repeat_numpys_generator(width, rng):
    seeds, out, theirs = LaneNoise.seeds(32, rng), np.empty((50, 32), np.uint32), np.random.SFC64()
    states = seeds.view(np.uint64).T.copy()
    # The second call goes on from the state that the first has written back.
    for half in np.split(out, 2):
        kernel(fill_words)(seeds, half)
    for state, words in zip(states, out.view(np.uint64).T, strict=True):
        theirs.state = theirs.state | {"state": {"state": state}}
        assert np.array_equal(words, theirs.random_raw(50))


def count_below(seeds, rounds, limits, counts):
    for each in vectors(0, seeds.shape[1]):
        with LaneNoise.of(seeds, each) as noise:
            for _ in loop(rounds):
                drawn = noise.uniform(1).item()
                with lanes.when((drawn < limits[0]).any(), likely=False):
                    for k in loop(limits.shape[0]):
                        counts[k, each] += drawn < limits[k]


def test_events_rarer_than_a_float32_step_occur_at_their_rate():
    limits, counts, rounds = np.float32([1e-6, 4e-8]), np.zeros((2, 16), np.int32), 2**27
    kernel(count_below)(LaneNoise.seeds(16, torch.Generator().manual_seed(2)), rounds, limits, counts)
    expected = 16 * rounds * limits
    # A uniform of 24 bits would give the second count as 0, or half as large again.
    assert (abs(counts.sum(1) - expected) < 3.5 * expected**0.5).all()


def test_a_branch_on_a_value_says_what_to_use():
    def body(x):
        if x[0] > 0:
            x[0] = 0

    with pytest.raises(TypeError, match="`where` or `when`"):
        kernel(body)(np.zeros(1))


def test_a_formula_that_is_defined_again_in_a_notebook_is_compiled_again():
    values, sites = torch.ones(256, 1, 64), np.arange(256)[:, None]
    for factor in (2, 3):
        cell = {}
        exec(f"def formula(v): return {factor} * v", cell)
        assert lanes.summed(cell["formula"], values, sites).unique().tolist() == [256 * factor]


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float32, torch.float64])
def test_a_transposed_matrix_is_copied_as_torch_does_at_any_extents(dtype, rng, monkeypatch):
    monkeypatch.setattr("nelsa.lanes.transposes.LEAST_COMPILED_ENTRIES", 0)
    for shape in [(16, 16), (3, 90), *torch.randint(1, 150, (30, 2), generator=rng).tolist()]:
        matrix = torch.randint(127, shape, generator=rng).to(dtype).T
        copy = lanes.row_major(matrix)
        assert copy.is_contiguous()
        assert torch.equal(copy, matrix)


@pytest.mark.parametrize("shape", [(5, 3), (1003, 31), (1003, 45), (8, 4096)])
def test_rows_are_packed_as_numpy_packs_them(shape, rng):
    matrix = (5 * torch.randint(2, shape, generator=rng) - 3).to(torch.int8)
    assert np.array_equal(lanes.packed_rows(matrix, -3), np.packbits(matrix.numpy() > -3, axis=0))
