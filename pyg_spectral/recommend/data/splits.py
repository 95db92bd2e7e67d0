"""Which pairs to hold out. Pairs are distinct, so none is in both parts."""

import numpy as np

from pyg_spectral._checks import check_count, check_share, random_state


def at_random(count: int, share: float, seed: int) -> np.ndarray:
    return random_state(seed).permutation(count) < round(count * check_share(share, "held_out"))


def by_user(users: np.ndarray, amount: float, seed: int) -> np.ndarray:
    """Mark a share or a number of each user's pairs. The pairs are sorted by user."""
    random, counts = random_state(seed), np.bincount(users)
    if isinstance(amount, int | np.integer):
        quota = np.full(len(counts), check_count(amount, "held_out"))
    else:  # Rounding at random keeps the share right among users with few pairs.
        quota = np.floor(
            counts * check_share(amount, "held_out") + random.random_sample(len(counts))
        )
    # Sorting by user and a random number shuffles each user's pairs; `turn` is a pair's new place.
    draw, turn_of_draw = random.permutation(len(users)), np.empty(len(users), np.int64)
    turn_of_draw[np.sort(users << 32 | draw) & 0xFFFFFFFF] = np.arange(len(users))
    turn = turn_of_draw[draw]
    return turn - (counts.cumsum() - counts)[users] < np.minimum(quota, counts - 1)[users]


def by_time(time: np.ndarray, share: float) -> np.ndarray:
    """Cut between two moments, as near to the share as ties allow."""
    moments, counts = np.unique(time, return_counts=True)
    if len(moments) < 2:
        raise ValueError("Splitting by time needs at least two different times")
    later = len(time) - counts.cumsum()[:-1]
    return time > moments[np.abs(later - len(time) * check_share(share, "held_out")).argmin()]
