"""The dense Wilson-Dirac matrix, built from its definition."""

import itertools

import torch

GAMMAS = torch.tensor([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]]], dtype=torch.complex128)


def dense_operator(links, kappa):
    """As (t, x, spin, t', x', spin'), for one configuration."""
    _, time, space = links.shape
    one = torch.eye(2, dtype=torch.complex128)
    hops = torch.zeros(time, space, 2, time, space, 2, dtype=torch.complex128)
    for mu, t, x in itertools.product(range(2), range(time), range(space)):
        u = torch.exp(1j * links[mu, t, x].double()) * (-1 if mu == 0 and t == time - 1 else 1)
        s, y = ((t + 1) % time, x) if mu == 0 else (t, (x + 1) % space)
        hops[t, x, :, s, y] += (one - GAMMAS[mu]) * u
        hops[s, y, :, t, x] += (one + GAMMAS[mu]) * u.conj()
    return torch.eye(2 * time * space).view(hops.shape) - kappa * hops


def dense_results(links, kappa):
    _, time, space = links.shape
    operator = dense_operator(links, kappa)
    matrix = operator.flatten(0, 2).flatten(1)
    sign, log_det = torch.linalg.slogdet(matrix)
    inverse = torch.linalg.inv(matrix.detach())
    blocks = inverse.view(operator.shape)
    upper, lower = (
        (blocks[:, :, :, source] @ (torch.eye(2) + side * GAMMAS[0]) / 2).abs().square().sum((1, 2, 3, 4))
        for source, side in ((0, 1), (-1, -1))
    )
    whole, t = (upper + lower.roll(1)) / space, torch.arange(time // 2 + 1)
    return {
        "log_det": log_det,
        "sign": sign.real.detach(),
        "condensate": inverse.trace().real / (time * space),
        "pion_correlator": (whole[t] + whole[-t]) / 2,
    }
