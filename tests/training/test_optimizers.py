import signal

import pytest
import torch

import nelsa
from nelsa.lanes import forced_width
from nelsa.recipes.registry import components
from nelsa.storage.snapshots import through_storage
from nelsa_training.optimizers.soap import Soap
from nelsa_training.optimizers.stacks import LaneStack

NAMES = [each.name for each in components("optimizer")]
RECIPE = {"seed": 1, "lattice": {"name": "ising", "shape": [4, 4], "beta": 0.4}}


def recipe(optimizer, steps=20):
    return RECIPE | {"train": {"steps": steps, "optimizer": optimizer}}


def test_all_of_torch_s_optimisers_for_noisy_dense_gradients_can_be_named():
    known = {name.lower() for name, each in vars(torch.optim).items() if isinstance(each, type)}
    assert known - set(NAMES) == {"optimizer", "lbfgs", "sparseadam"}


@pytest.mark.parametrize("name", [each for each in NAMES if each != "soap"])
def test_each_takes_the_steps_that_torch_s_own_does(name, rng):
    ours, unused = torch.randn(3, 4, generator=rng).requires_grad_(), torch.ones(2, 2, 2, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizer = nelsa.create("optimizer", name, parameters=[ours, unused])
    reference = optimizer.algorithm([theirs], lr=0.05)
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(3, 4, generator=rng)
        optimizer.step(0.05)
        reference.step()
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("shape", [(11, 5, 7), (3, 1, 6), (9,)])
@pytest.mark.parametrize(
    "width", [None, pytest.param(4, marks=pytest.mark.physics), pytest.param(16, marks=pytest.mark.physics)]
)
def test_soap_in_lanes_continues_a_checkpoint_as_it_does_in_torch_in_float64(shape, width, rng):
    """They part after some steps, since rounding decides a basis until its Gram matrix has full rank."""
    double = torch.zeros(shape, dtype=torch.float64)
    reference = Soap([double])
    for _ in range(15):
        double.grad = torch.randn(shape, generator=rng).double()
        reference.step(0.1)
    single, (saved,) = double.float(), reference.snapshot()["stacks"]
    for table in (saved := through_storage(saved), saved["bases"], saved["grams"]):
        table.update({name: each.float() for name, each in table.items() if torch.is_tensor(each)})
    with forced_width.set(width):
        optimizer = Soap([single])
        optimizer.restore({"stacks": [saved]})
    assert [isinstance(each.stacks[0].stack, LaneStack) for each in (optimizer, reference)] == [True, False]
    for _ in range(25):
        single.grad = torch.randn(shape, generator=rng)
        double.grad = single.grad.double()
        optimizer.step(0.1)
        reference.step(0.1)
    assert torch.allclose(single.double(), double, atol=1e-4, rtol=0)


def test_a_named_optimiser_trains_is_recorded_and_resumes_exactly():
    chosen, calls = recipe({"name": "AdamW", "betas": [0.8, 0.9]}, 150), []

    def stop(progress):
        calls.append(progress)
        if len(calls) == 7:
            signal.raise_signal(signal.SIGTERM)

    whole = nelsa.train(chosen, "whole.h5")
    assert whole.history()["ess"][-10:].mean() > 0.8 > whole.history()["ess"][0]
    assert whole.recipe.train.optimizer.model_dump() == {"name": "adamw", "betas": [0.8, 0.9]}
    with pytest.raises(nelsa.Interrupted):
        nelsa.train(chosen, "cut.h5", observer=stop)
    others = [
        nelsa.train(each, out) for each, out in ((chosen, "cut.h5"), (recipe("adamw", 150), "other.h5"))
    ]
    same = [(each.history()["mean_log_w"] == whole.history()["mean_log_w"]).all() for each in others]
    assert same == [True, False]


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("adamm", "Did you mean 'adam'"),
        ({"name": "adam", "momentum": 0.9}, "refuses these settings.*momentum"),
        ({"name": "sgd", "momentum": -1}, "refuses these settings"),
        ({"name": "adam", "betas": [0.9]}, "refuses these settings"),
        ({"name": "adam", "capturable": True}, "refuses these settings"),
        ({"name": "adam", "lr": 0.1}, "train.learning_rate"),
    ],
)
def test_a_bad_optimiser_is_refused_before_any_work(optimizer, message, tmp_path):
    with pytest.raises(nelsa.InputError, match=message):
        nelsa.train(recipe(optimizer), device="cpu")
    assert not list(tmp_path.iterdir())
