"""Finds walkers, correlations and unthermalised starts from the order of the samples."""

import math

import numpy as np
from scipy import fft

from nelsa.analysis.imports.samples import Samples, autocorrelation_time, error_of_mean
from nelsa.runtime.errors import InputError

LARGEST_GAP_IN_ERRORS = 6
# A weaker correlation changes errors by less than a tenth.
NOTABLE_CORRELATION = 0.1
# A start counts as unthermalised if it moves a mean over all the samples by so many errors.
NOTABLE_SHIFT = 2
MOST_TRANSFORMED = 2**20
FEWEST_WALKERS = 8


def _varies(series: np.ndarray) -> bool:
    return bool(series.std() > 1e-6 * abs(series).max())


def _standardised(samples: Samples, most: int | None = None) -> list[np.ndarray]:
    parts = (each[:most].astype(float) for each in samples.series.values())
    return [(each - each.mean()) / each.std() for each in parts if _varies(each)]


def _significant(values: np.ndarray) -> bool:
    """Whether the mean of correlated values is above zero."""
    return values.size > 1 and values.mean() > LARGEST_GAP_IN_ERRORS * error_of_mean(values.ravel())


def steps_axis(samples: Samples, shape: tuple[int, int], name: str) -> int:
    """Which of two axes counts the steps of each walker. If the samples do not show it, either is safe."""
    ordered, alike = set(), set()
    for series in _standardised(samples):
        distances = []
        for axis, table in enumerate([series.reshape(shape).T, series.reshape(shape)]):
            # A chain that flips at each step is as correlated as one that stays.
            near = min((table[:, 1:] + sign * table[:, :-1] for sign in (-1, 1)), key=np.var) ** 2
            far = (table - np.roll(table, shape[axis] // 2, 1))[:, 1:] ** 2
            distances.append((near.mean(), error_of_mean(near.ravel())))
            # Walkers can be shuffled, but steps cannot.
            notable = near.mean() < (1 - NOTABLE_CORRELATION) * far.mean()
            if notable and _significant(far - near) and _significant((far - near).mean(0)):
                ordered.add(axis)
        # Successive steps of a walker differ less than two walkers do.
        (first, first_error), (second, second_error) = distances
        gap = LARGEST_GAP_IN_ERRORS * math.hypot(first_error, second_error)
        if abs(first - second) > max(gap, NOTABLE_CORRELATION):
            alike.add(int(second < first))
    if len(found := alike if len(alike) == 1 else ordered or alike) > 1:
        raise InputError(
            f"As a table of {shape[0]:,} by {shape[1]:,}, the samples in {name} are correlated along both "
            "axes, so it is unclear which counts walkers and which steps. Walkers must be independent: save "
            "only such, or only one."
        )
    return found.pop() if found else int(shape[1] >= shape[0])


def _lagged_sums(series: np.ndarray) -> np.ndarray:
    size = fft.next_fast_len(2 * len(series), real=True)
    return fft.irfft(abs(fft.rfft(series, size)) ** 2, size)[: len(series)]


def interleaving(samples: Samples) -> int:
    """The number of walkers that take turns, which shows as a peak of the autocorrelation; else 1."""
    best, found = NOTABLE_CORRELATION, 1
    for series in _standardised(samples, MOST_TRANSFORMED):
        if (n := len(series)) < 16:
            break
        sums, lags = _lagged_sums(series), np.arange(2, n // 2 + 1)
        # One chain can oscillate, but is then at least as strongly anticorrelated at half the period.
        beside = np.max([abs(sums[each]) for each in (lags - 1, lags + 1, lags // 2, (lags + 1) // 2)], 0)
        # The noise comes from the products themselves, so that a few rare events make no peak.
        noise = np.sqrt(_lagged_sums(series**2)[lags].clip(min=n * 1e-6))
        peaks = np.where(sums[lags] - beside > LARGEST_GAP_IN_ERRORS * noise, (sums[lags] - beside) / n, 0)
        if peaks.max() > best:
            best, found = peaks.max(), int(lags[np.argmax(peaks > 0.7 * peaks.max())])
    return found


def correlation_time(samples: Samples) -> float | None:
    """The longest autocorrelation time, if successive samples are not independent."""
    times = [
        autocorrelation_time(series)
        for series in _standardised(samples)
        if _significant(products := series[1:] * series[:-1]) and products.mean() > NOTABLE_CORRELATION
    ]
    # Slow drifts hide in the error above, but not from the blocks.
    times += [tau for series in _standardised(samples) if (tau := autocorrelation_time(series)) > 2]
    return max(times, default=None)


def _restarts(action: np.ndarray) -> int:
    """The number of equally long chains, one after another, whose first samples stand out; else 1."""
    n, mean, spread = len(action), action.mean(), action.std()
    small = [each for each in range(1, math.isqrt(n) + 1) if n % each == 0]
    counts = [each for each in {*small, *(n // each for each in small)} if FEWEST_WALKERS <= each <= n // 4]
    gaps = {count: abs(action[:: n // count].mean() - mean) * math.sqrt(count) for count in counts}
    return max((count for count in counts if gaps[count] > 4 * spread), key=gaps.__getitem__, default=1)


def unthermalised(samples: Samples) -> tuple[int, int] | None:
    """The number of chains, and of the first steps of each, which differ from its second half."""
    action = samples.series["action"]
    walkers = samples.walkers if samples.walkers > 1 else _restarts(action)
    steps, found = samples.n // walkers, 0
    for series in (action, (action - action.mean()) ** 2) if _varies(action) else ():
        table = series.reshape(walkers, steps)
        late, whole = table[:, steps // 2 :].ravel(), max(error_of_mean(series), 1e-9 * abs(series).max())
        late_mean, late_error = late.mean(), error_of_mean(late)
        for count in (steps >> halvings for halvings in range(1, steps.bit_length())):
            early = table[:, :count].ravel()
            gap, by_chance = abs(early.mean() - late_mean), late_error * math.sqrt(len(late) / len(early))
            error = math.hypot(late_error, max(error_of_mean(early), by_chance, whole))
            if gap > LARGEST_GAP_IN_ERRORS * error and gap * count / steps > NOTABLE_SHIFT * whole:
                found = max(found, count)
    return (walkers, found) if found else None
