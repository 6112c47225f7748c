"""Keeps a runtime that fills whatever it is given from raising its own memory without end.

A container's allowance is its limit, else its request. If its peak was the same share of two
successive, growing allowances, usage within that share of the next one is not counted as growth.
"""

import numpy as np

from plumb_recommender.model.table import Floats, Indices, Table

_SAME_ALLOWANCE = 0.02
_SAME_SHARE = 0.03
_LEAST_SHARE = 0.5


class RatchetGuard:
    def __init__(self) -> None:
        # Per history: the current allowance; the peak under it; the share of the previous allowance
        # that was used; and, if usage follows the allowance, the peak that counts instead of usage.
        self.table = Table(state=(4,))

    def discount(self, rows: Indices, usage: Floats, allowances: Floats) -> Floats:
        """Return the usage that counts as need. An allowance of 0 is none."""
        allowance, peak, share, ceiling = self.table["state"].T
        seen, position = np.unique(rows, return_inverse=True)
        largest = np.zeros(len(seen))
        np.maximum.at(largest, position, allowances)

        changed = np.abs(largest - allowance[seen]) > allowance[seen] * _SAME_ALLOWANCE
        moved, new = seen[changed], largest[changed]
        filled = peak[moved] / np.maximum(allowance[moved], 1)
        grew = new > allowance[moved]
        follows = grew & (np.abs(filled - share[moved]) <= _SAME_SHARE) & (filled >= _LEAST_SHARE)
        ceiling[moved] = peak[moved] * follows
        share[moved], allowance[moved], peak[moved] = filled * grew, new, 0

        current = allowances >= allowance[rows] * (1 - _SAME_ALLOWANCE)
        np.maximum.at(peak, rows[current], usage[current])
        merely_follows = (ceiling[rows] > 0) & (usage <= (share[rows] + _SAME_SHARE) * allowances)
        return np.where(merely_follows, np.minimum(usage, ceiling[rows]), usage)
