"""What a process knows of the cluster. Plain data: watches, a one-off list or a test fill it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plumb_common.model import Autoscaler
from plumb_common.objects.kvpa import KVPAS
from plumb_common.objects.meta import Ref
from plumb_common.objects.namespace import NAMESPACES
from plumb_common.objects.pod_wire import PODS
from plumb_common.objects.vpa import VPAS
from plumb_common.objects.workload import WORKLOAD_KINDS
from plumb_common.ownership import Ownership
from plumb_common.settings import ResolvedSettings, Settings
from plumb_common.shard import Shard
from plumb_common.store import Store


@dataclass(frozen=True)
class Scope:
    """The namespaces whose autoscalers a process handles."""

    only: str = ""
    ignored: tuple[str, ...] = ()
    shard: Shard = Shard()

    def includes(self, namespace: str) -> bool:
        return self.any_shard_includes(namespace) and self.shard.holds(namespace)

    def any_shard_includes(self, namespace: str) -> bool:
        return namespace == self.only if self.only else namespace not in self.ignored


class Cluster:
    def __init__(self, defaults: Settings = Settings(), scope: Scope = Scope()) -> None:
        self.scope = scope
        self.pods = Store(PODS)
        self.namespaces = Store(NAMESPACES)
        self.workloads = {name: Store(kind) for name, kind in WORKLOAD_KINDS.items()}
        self.vpas = Store(VPAS)
        self.kvpas = Store(KVPAS, optional=True)
        self.autoscaler_stores = {s.kind.resource.kind: s for s in (self.vpas, self.kvpas)}
        self._defaults = ResolvedSettings(defaults)

        self.ownership = Ownership()
        self.pods.subscribe(self.ownership.pod_changed)
        for store in self.workloads.values():
            store.subscribe(self.ownership.workload_changed)
        self.subscribe_autoscalers(self.ownership.autoscaler_changed)

    @property
    def stores(self) -> list[Store[Any]]:
        return [
            self.namespaces,
            self.pods,
            *self.workloads.values(),
            *self.autoscaler_stores.values(),
        ]

    def subscribe_autoscalers(
        self, on_change: Callable[[Autoscaler | None, Autoscaler | None], None]
    ) -> Callable[[], None]:
        """Like Store.subscribe, for the autoscalers in scope, of every API."""

        def if_in_scope(old: Autoscaler | None, new: Autoscaler | None) -> None:
            either = new or old
            if either and self.scope.includes(either.namespace):
                on_change(old, new)

        subscriptions = [store.subscribe(if_in_scope) for store in self.autoscaler_stores.values()]

        def unsubscribe() -> None:
            for end in subscriptions:
                end()

        return unsubscribe

    def autoscalers(self) -> Iterator[Autoscaler]:
        for store in self.autoscaler_stores.values():
            yield from (found for found in store if self.scope.includes(found.namespace))

    def targets_of_other_shards(self) -> set[Ref]:
        """Return the workloads whose pods another shard may change."""
        scope = self.scope
        return {
            found.target
            for store in self.autoscaler_stores.values()
            for found in store
            if not scope.shard.holds(found.namespace)
            and scope.any_shard_includes(found.namespace)
            and found.target
            and self.ownership.may_act(found)
        }

    def autoscaler(self, key: Ref) -> Autoscaler | None:
        if not self.scope.includes(key.namespace):
            return None
        return self.autoscaler_stores[key.kind].get(key.namespace, key.name)

    def settings_of(self, autoscaler: Autoscaler) -> ResolvedSettings:
        namespace = self.namespaces.get("", autoscaler.namespace)
        base = self._defaults.overridden_by(namespace.annotations) if namespace else self._defaults
        return base.overridden_by(autoscaler.annotations)
