"""Columnar storage: many small records as one numpy array."""

import mmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Now: TypeAlias = float | Floats  # In a backtest, each history has a clock of its own.

# Positions along a resource axis, which follows quantity.RESOURCES.
ON_CPU, ON_MEMORY = 0, 1


class Table:
    """Named columns of floats, each given with the shape of one entry, or with its whole dtype.

    A column is a view that goes stale when the table grows, so look it up afresh.
    """

    def __init__(self, **shapes: tuple[int, ...] | np.dtype[Any]) -> None:
        self._dtype = np.dtype(
            [(n, s if isinstance(s, np.dtype) else (np.float64, s)) for n, s in shapes.items()]
        )
        self._records: NDArray[Any] = np.zeros(0, self._dtype)
        self._bytes = np.zeros((0, self._dtype.itemsize), np.uint8)  # the same memory
        self._columns = {name: self._records[name] for name in shapes}

    def __getitem__(self, column: str) -> Floats:
        return self._columns[column]

    def clear(self, index: int) -> None:
        """Zero a record, making room for it if need be."""
        size = len(self._records)
        if index < size:
            self._bytes[index] = 0  # Zeroing the record would go field by field.
            return
        # Unlike malloc's, these pages cost nothing until used, and go back to the system after.
        length = (index + index // 2 + 16) * self._dtype.itemsize
        grown = np.frombuffer(mmap.mmap(-1, length, access=mmap.ACCESS_COPY), self._dtype)
        grown[:size] = self._records
        self._records, self._bytes = grown, grown.view(np.uint8).reshape(len(grown), -1)
        self._columns = {name: grown[name] for name in self._columns}


class Pool:
    """Hands out the indices of some tables, reusing released ones so that churn costs nothing."""

    def __init__(self, *tables: Table) -> None:
        self._tables = list(tables)
        self._free: list[int] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size - len(self._free)

    def add(self, table: Table) -> None:
        """Give every index, in use or not, a record in an empty table too."""
        self._tables.append(table)
        if self._size:
            table.clear(self._size - 1)

    def take(self) -> int:
        if self._free:
            index = self._free.pop()
        else:
            index, self._size = self._size, self._size + 1
        for table in self._tables:
            table.clear(index)
        return index

    def release(self, index: int) -> None:
        self._free.append(index)


def indices(values: Any) -> Indices:
    return np.asarray(values, np.int64)
