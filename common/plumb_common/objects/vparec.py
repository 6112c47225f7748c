"""VerticalPodAutoscalerRecommendation, through which a recommender speaks to a Katalyst VPA."""

from plumb_common.conditions import Condition
from plumb_common.objects.kvpa import KVPA
from plumb_common.objects.meta import (
    Kind,
    ObjectMeta,
    OwnerReference,
    Record,
    Resource,
    Wire,
    decoder,
)
from plumb_common.quantity import Quantities

VPAREC = Resource(
    KVPA.api_version, "verticalpodautoscalerrecommendations", "VerticalPodAutoscalerRecommendation"
)


class Offer(Wire):
    resources: Quantities = None


class ContainerOffer(Wire):
    container_name: str = ""
    requests: Offer | None = None
    limits: Offer | None = None


class PodOffer(Wire):
    pod_name: str = ""
    container_recommendations: tuple[ContainerOffer, ...] = ()


class Offers(Wire):
    """The spec, and the status apart from its conditions."""

    container_recommendations: tuple[ContainerOffer, ...] = ()
    pod_recommendations: tuple[PodOffer, ...] = ()

    @property
    def patch(self) -> dict[str, object]:
        """For a merge patch, in which a list that is left out would stay."""
        return {
            "containerRecommendations": self.container_recommendations or None,
            "podRecommendations": self.pod_recommendations or None,
        }


class _Status(Offers):
    conditions: tuple[Condition, ...] = ()


class _WireVparec(Wire):
    metadata: ObjectMeta
    spec: Offers = Offers()
    status: _Status = _Status()


class Vparec(Record):
    namespace: str
    name: str
    created: float
    resource_version: str
    owners: tuple[OwnerReference, ...]
    spec: Offers
    echo: Offers  # its status, which repeats the kvpa's targets
    conditions: tuple[Condition, ...]


def _to_vparec(wire: _WireVparec) -> Vparec:
    meta, status = wire.metadata, wire.status
    return Vparec(
        meta.namespace,
        meta.name,
        meta.created,
        meta.resource_version,
        meta.owner_references or (),
        wire.spec,
        Offers(status.container_recommendations, status.pod_recommendations),
        status.conditions,
    )


VPARECS = Kind(VPAREC, decoder(_WireVparec, _to_vparec))
