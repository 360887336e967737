"""Several networks, trained as one mixture."""

from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Batch, Context, Density, Draw, InputError, Sampler, Strategy, Target
from nelsa.toolkit import draw_seed, seeded_initialisation
from nelsa_training.gradients.pathwise import through_samples
from nelsa_training.gradients.reinforce import Reinforce
from nelsa_training.optimizers.soap import Soap
from nelsa_training.strategies.mixture import Mixture

SELECTION_ENDS_AT = 0.5
EVALUATION_DRAWS = 512
PRETRAINING_STEPS, PRETRAINING_BATCH, PRETRAINING_RATE = 120, 64, 0.03
# Two members cover the same states if they differ by less than this, beyond what their quality explains.
SAME_STATES_NATS = 3.0
# Every member keeps a part of this share: one that looks useless may hold a mode that its draws undervalue.
SMALLEST_SHARE = 0.05

Size = Annotated[int, Field(ge=2, le=64, description="The number of networks")]
Rounds = Annotated[int, Field(ge=0, le=100, description="Rounds of selection, in the first half of training")]


class Members(Mixture):
    """Each training step draws from one member and trains it, with weights from the whole mixture's density.

    That is an unbiased gradient of the mixture's divergence, with a baseline for each member.
    """

    def __init__(self, members: list[Density]) -> None:
        super().__init__(members[0], len(members))
        self.listed, self.members, self.active = members, nn.ModuleList(members), 0

    def networks(self) -> list[Density]:
        return self.listed

    def parts(self, target: Target) -> list[tuple[Density, Target]]:
        return [(member, target) for member in self.listed]

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        x, own = self.listed[self.active].training_sample(n, target, rng, explore)
        with torch.no_grad():
            every = [own if k == self.active else q.log_prob(x, target) for k, q in enumerate(self.listed)]
            mixed = (self.log_shares[:, None] + torch.stack(every)).logsumexp(0)
        return Draw(x, mixed + own - own.detach())

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        x = self.listed[self.active].differentiable_sample(n, target, rng).x
        # The derivative at fixed x averages to zero over the mixture, but not over one member's draws.
        return Draw(x, through_samples(self, x, target))


class Population(Strategy):
    """Trains a mixture of networks, so that together they cover modes that each alone would drop.

    In each round of selection, members that duplicate a better one are reinitialised, and may find another
    mode. If a symmetry leads to states that all members neglect, one new member is pretrained on them. At the
    end, each member's share is set to the probability that it accounts for.
    """

    remembered = ("rounds_done",)

    def __init__(
        self, sampler: Density, new_sampler: Callable[[], Sampler], *, size: Size = 4, rounds: Rounds = 4
    ) -> None:
        super().__init__()
        members = [sampler, *(new_sampler() for _ in range(size - 1))]
        if type(members[1]) is not type(sampler):
            raise InputError("'population' cannot be joined with 'range' or 'multicanonical'. Keep one.")
        self.new_sampler, self.rounds, self.rounds_done = new_sampler, rounds, 0
        # The tuple hides the members from torch, so that they are saved only once, as the sampler.
        self._mixture = (Members(members),)  # type: ignore[arg-type]

    def adjust_defaults(self, train: dict[str, Any], sample: dict[str, Any]) -> None:
        train["steps"] *= len(self._mixture[0].listed)

    def wrap(self, sampler: Sampler) -> Sampler:
        return self._mixture[0]

    def target(self, base: Target, context: Context) -> Target:
        (mixture,) = self._mixture
        mixture.active = context.step % len(mixture.listed)
        return base

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        self._last_target = target
        due = context.progress * self.rounds >= SELECTION_ENDS_AT * (self.rounds_done + 1)
        if due and self.rounds_done < self.rounds:
            self.rounds_done += 1
            replaced = self._redundant(target, context)
            kept = [member for member in self._mixture[0].listed if member not in replaced]
            neglected = _neglected_states(Members(kept).to(context.rng.device), target, context)
            for member in replaced:
                # Weights that growth has frozen are kept, since they could not be learned again.
                frozen = {name: w for name, w in member.named_parameters() if not w.requires_grad}
                with seeded_initialisation(draw_seed(context.rng)):
                    member.load_state_dict(self.new_sampler().state_dict() | frozen)
                _pretrain(member, neglected if member is replaced[0] else None, target, context)

    @torch.no_grad()
    def _evaluate(self, target: Target, context: Context) -> tuple[Tensor, Tensor]:
        """-S of each member's draws as (member, draw), and log q_j of them as (member, j, draw)."""
        (mixture,) = self._mixture
        draws = [member.sample(EVALUATION_DRAWS, target, context.rng).x for member in mixture.listed]
        log_p = torch.stack([-target.action(target.lattice.terms(x)) for x in draws])
        return log_p, torch.stack([mixture.log_probs(x, target) for x in draws])

    def _redundant(self, target: Target, context: Context) -> list[Density]:
        log_p, log_q = self._evaluate(target, context)
        own = log_q.diagonal().T
        fitness, distance = (log_p - own).mean(1), (own[:, None] - log_q).mean(2)
        kept: list[int] = []
        for k in fitness.argsort(descending=True).tolist():
            if all(distance[k, j] > SAME_STATES_NATS + 2 * (fitness[j] - fitness[k]) for j in kept):
                kept.append(k)
        return [member for k, member in enumerate(self._mixture[0].listed) if k not in kept]

    def finish(self, base: Target, context: Context) -> None:
        if not context.step:
            return
        (mixture,) = self._mixture
        log_p, log_q = self._evaluate(self._last_target, context)
        size, pooled = len(log_p), log_q.transpose(0, 1).flatten(1)
        weights, shares = (log_p.flatten() - pooled.logsumexp(0)).softmax(0), mixture.log_shares.exp()
        # Expectation-maximisation of the likelihood of the reweighted draws.
        for _ in range(50):
            shares = (shares.log()[:, None] + pooled).softmax(0) @ weights
        mixture.log_shares.copy_(((1 - SMALLEST_SHARE) * shares + SMALLEST_SHARE / size).log())


@torch.no_grad()
def _neglected_states(mixture: Members, target: Target, context: Context) -> Tensor | None:
    """The images of the mixture's draws, under a symmetry that leads to far heavier weights."""
    lattice, drawn = target.lattice, mixture.sample(EVALUATION_DRAWS, target, context.rng).x
    images = [drawn, *(symmetry.apply(drawn) for symmetry in lattice.symmetries())]
    log_w = torch.stack([target.log_weight(lattice.terms(x), mixture.log_prob(x, target)) for x in images])
    gain, best = (log_w - log_w[0]).mean(1).max(0)
    return images[best] if gain > SAME_STATES_NATS else None


def _pretrain(member: Density, examples: Tensor | None, target: Target, context: Context) -> None:
    """Trains a new member alone, on `examples` or its own draws, as the run's learning rate has decayed."""
    optimizer, reinforce = Soap(list(member.parameters())), Reinforce(member, explore=0)
    for step in range(PRETRAINING_STEPS):
        member.zero_grad()
        if examples is None:
            reinforce.backward(target, PRETRAINING_BATCH, context)
        else:
            batch = examples.roll(step * PRETRAINING_BATCH, 0)[:PRETRAINING_BATCH]
            (-member.log_prob(batch, target).mean()).backward()
        optimizer.step(PRETRAINING_RATE * (1 - step / PRETRAINING_STEPS))
