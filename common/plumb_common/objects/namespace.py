"""Namespaces, whose annotations hold default settings."""

from collections.abc import Mapping

from plumb_common.objects.meta import EMPTY, Envelope, Kind, Record, Resource, decoder, shared_map


class Namespace(Record):
    name: str
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    deleting: bool = False
    namespace: str = ""


def _to_namespace(wire: Envelope) -> Namespace:
    meta = wire.metadata
    deleting = meta.deletion_timestamp is not None
    return Namespace(meta.name, shared_map(meta.labels), meta.kept_annotations, deleting)


NAMESPACES = Kind(
    Resource("v1", "namespaces", "Namespace", namespaced=False), decoder(Envelope, _to_namespace)
)
