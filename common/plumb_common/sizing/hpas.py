"""Which of a pod's requests a HorizontalPodAutoscaler scales on."""

from collections.abc import Iterable, Iterator, Mapping

from plumb_common.model import ANY_CONTAINER
from plumb_common.objects.hpa import HPAS, Hpa
from plumb_common.objects.meta import EMPTY, Ref
from plumb_common.store import Store


def hpa_on(withheld: Mapping[str, Mapping[str, str]], container: str, resource: str) -> str | None:
    """Name the HPA that scales on this request. `withheld` is as in Constraints."""
    hpas = withheld.get(resource, {})
    return hpas.get(container) or hpas.get(ANY_CONTAINER)


class HpaIndex:
    def __init__(self) -> None:
        self.store = Store(HPAS)
        self._by_target: dict[Ref, dict[str, Hpa]] = {}
        self.store.subscribe(self._changed)

    def __bool__(self) -> bool:
        return bool(self._by_target)

    def on_utilization(self, targets: Iterable[Ref]) -> Iterator[tuple[Hpa, str, str]]:
        """Yield each HPA of these workloads with the container, or "*", and the resource."""
        for target in targets:
            for _, hpa in sorted(self._by_target.get(target, EMPTY).items()):
                for container, resource in hpa.by_utilization:
                    yield hpa, container, resource

    def _changed(self, old: Hpa | None, new: Hpa | None) -> None:
        if old:
            del self._by_target[old.target][old.name]
            if not self._by_target[old.target]:
                del self._by_target[old.target]
        if new:
            self._by_target.setdefault(new.target, {})[new.name] = new
