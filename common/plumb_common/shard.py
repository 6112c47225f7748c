"""How the recommender and the updater split namespaces between processes."""

import zlib
from dataclasses import dataclass

# The chart grants this many Leases whatever the count, so that a shard that is being removed keeps
# its own while it saves its history.
MAX_SHARDS = 16


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    def holds(self, namespace: str) -> bool:
        # Part of the contract between versions, which overlap during an upgrade.
        return self.count == 1 or zlib.crc32(namespace.encode()) % self.count == self.index

    def share_of(self, total: int) -> int:
        """Return this shard's part of a whole number. The parts add up to it exactly."""
        return total // self.count + (self.index < total % self.count)

    def lease_name(self, base: str) -> str:
        return f"{base}-{self.index}" if self.index else base
