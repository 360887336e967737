"""Sites of `multiscale` whose nearest known spins hide all others from them."""

import numpy as np
import pytest
import torch

import nelsa
from nelsa import Target
from nelsa_samplers.multiscale import layout
from toys import scramble

MODELS = {
    "square": ("ising", {"shape": [8, 12]}),
    "odd": ("ising", {"shape": [7, 10], "boundary": ["periodic", "open"]}),
    "honeycomb": ("ising", {"shape": [6, 5], "geometry": "honeycomb"}),
    "glass": ("spin-glass", {"shape": [9, 8]}),
}


def network(case):
    name, settings = MODELS[case]
    lattice = nelsa.create("lattice", name, beta=0.5, **settings)
    sampler = nelsa.create("sampler", "multiscale", lattice=lattice, context=28)
    scramble(sampler)
    return sampler, Target.of(lattice)


@pytest.mark.parametrize("case", MODELS)
def test_what_a_site_does_not_see_leaves_its_exact_odds_unchanged(case):
    sampler, target = network(case)
    links, band = target.lattice.interactions(target).links.toarray(), sampler.networks[-1]
    sites, last, rng = sampler.row_sites.numpy(), sampler.exact.sites, np.random.default_rng(0)

    def spread_of_odds(site, seen):
        """With the heat bath's spins summed out, as all spins but those `seen` vary."""
        x, log_weights = rng.choice([-1.0, 1.0], (32, len(links))), []
        x[:, seen], x[:, last] = x[0, seen], 0
        for x[:, site] in (1, -1):
            fields = x @ links
            log_weights.append((x * fields).sum(1) / 2 + np.log(np.cosh(fields[:, last])).sum(1))
        return np.ptp(np.subtract(*log_weights))

    inputs = band.used[band.classes, 1].numpy()
    screened = np.flatnonzero(inputs < band.context.shape[1])
    assert len(screened) >= len(links) // 16
    cases = [(sites[band.rows][k], sites[band.context[k, : inputs[k]]]) for k in screened]
    assert max(spread_of_odds(site, seen) for site, seen in cases) < 1e-10
    assert max(spread_of_odds(site, seen[:-1]) for site, seen in cases) > 1e-3


@pytest.mark.parametrize("source_is_screened", [True, False])
def test_the_density_is_inherited_whichever_network_sees_more(source_is_screened, monkeypatch, rng):
    screened, target = network("square")
    monkeypatch.setattr(layout, "MOST_SCREENED_DEGREE", 0)
    source, heir = (screened, network("square")[0])[:: 1 if source_is_screened else -1]
    heir.inherit(source)
    x, log_q = source.sample(20, target, rng)
    torch.testing.assert_close(heir.log_prob(x, target).detach(), log_q, rtol=0, atol=1e-4)
