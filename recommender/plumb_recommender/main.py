"""vpa-recommender."""

from plumb_common.kube.informer import Informer
from plumb_common.model import DEFAULT_RECOMMENDER
from plumb_common.runtime.service import Service, run_as_leader, run_service
from plumb_common.runtime.tasks import background
from plumb_common.store import Store
from plumb_recommender.checkpoints import Catalogue
from plumb_recommender.flags import RecommenderFlags
from plumb_recommender.model.kills import EVICTIONS, EVICTIONS_SELECTOR
from plumb_recommender.namespaces.keeper import Keeper
from plumb_recommender.term import Term


async def serve(service: Service[RecommenderFlags]) -> None:
    client, namespace = service.client, service.flags.vpa_object_namespace
    shard = service.flags.scope.shard
    catalogue, evictions = Catalogue(), Store(EVICTIONS)
    extra = (
        Informer(client, catalogue.store, namespace, shard=shard),
        Informer(client, evictions, namespace, EVICTIONS_SELECTOR, shard),
    )

    async def lead() -> None:
        # Generated VPAs name no recommender, so they are the default one's to keep.
        default = service.flags.recommender_name == DEFAULT_RECOMMENDER
        async with background(*([Keeper(client, service.cluster).run()] if default else [])):
            await Term(service, catalogue, evictions).run()

    async with service.watching(extra, shard):
        await run_as_leader(service, lead)


def main() -> None:
    run_service("vpa-recommender", RecommenderFlags, serve)
