"""Exact mean CPU usage, with the histograms' decay. Kept only for the histories that ask for it."""

import numpy as np

from plumb_recommender.model.table import Floats, Indices, Table, indices

SavedMean = tuple[float, float, float]  # millicores, their weight, and when they weighed that


class Means:
    def __init__(self, half_life: float) -> None:
        self.table = Table(mean=(), weight=(), at=())
        self._half_life = half_life

    def add(self, rows: Indices, amounts: Floats, times: Floats, worth: float) -> None:
        table = self.table
        touched, places = np.unique(rows, return_inverse=True)
        before = table["at"][touched]
        np.maximum.at(table["at"], rows, times)
        old = table["weight"][touched] * np.exp2((before - table["at"][touched]) / self._half_life)
        new = worth * np.exp2((times - table["at"][rows]) / self._half_life)
        table["weight"][touched] = weight = old + np.bincount(places, new)
        total = old * table["mean"][touched] + np.bincount(places, new * amounts)
        table["mean"][touched] = total / weight

    def saved(self, row: int) -> SavedMean | None:
        mean, weight, at = (float(self.table[column][row]) for column in ("mean", "weight", "at"))
        return (mean, weight, at) if weight else None

    def merge(self, row: int, saved: SavedMean | None) -> None:
        if saved and saved[1]:
            mean, weight, at = saved
            self.add(indices([row]), np.array([mean]), np.array([at]), weight)
