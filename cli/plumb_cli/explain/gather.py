"""Takes a snapshot of what the services see, and has their own code decide on it."""

import asyncio
import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from plumb_cli.connection import fail, load, load_if_allowed
from plumb_cli.explain.derivation import Derivation, derive
from plumb_cli.explain.naming import autoscaler_named
from plumb_cli.explain.prospects import BUDGETS, Prospect, Updater
from plumb_cli.explain.recommender import recommender_of
from plumb_cli.installation import (
    Installation,
    Service,
    find_installation,
    last_renewal,
    served_resources,
    watched_lease,
)
from plumb_common.cluster import Cluster, Scope
from plumb_common.gates import Gate
from plumb_common.kube.capacity import fit_informers
from plumb_common.kube.client import Client
from plumb_common.kube.errors import ApiError
from plumb_common.kube.informer import Informer
from plumb_common.kube.owners import OwnerResolver
from plumb_common.model import Autoscaler
from plumb_common.objects.namespace import NAMESPACES
from plumb_common.parts import part_of
from plumb_common.runtime.common_flags import ServiceFlags
from plumb_common.settings import RecommendingSettings, Settings
from plumb_common.sizing.context import SizingContext
from plumb_common.store import Store
from plumb_recommender.checkpoints import Catalogue, Checkpoints
from plumb_recommender.flags import RecommenderFlags
from plumb_recommender.model.advice import Advice
from plumb_recommender.model.fleet import Fleet
from plumb_recommender.model.schedule import Schedule
from plumb_updater.decide import Outlook


@dataclass(frozen=True)
class Explanation:
    autoscaler: Autoscaler
    now: float
    containers: Sequence[Derivation]
    pods: Sequence[Prospect]
    notes: Sequence[str]  # what was assumed, or could not be read


async def gather(
    client: Client, namespace: str, name: str, container: str = "", pod: str = ""
) -> Explanation:
    named = Cluster()
    for store in named.autoscaler_stores.values():
        await (load_if_allowed if store.optional else load)(Informer(client, store, namespace))
    autoscaler = autoscaler_named(named, namespace, name)
    installation = await find_installation(client)
    recommender = await recommender_of(client, installation, autoscaler)
    snapshot = _Snapshot(client, installation, recommender, autoscaler)
    for found in named.autoscalers():
        snapshot.cluster.autoscaler_stores[found.key.kind].put(found)
    await snapshot.read_workloads()
    updater = await snapshot.updater()
    now = time.time()
    containers = await snapshot.derivations(now, pod)
    pods = updater.prospects(autoscaler, now)

    if container and not (autoscaler.katalyst and autoscaler.katalyst.outside_recommender):
        names = ", ".join(sorted({each.container for each in containers})) or "none"
        containers = [each for each in containers if each.container == container]
        if not containers:
            fail(f"{autoscaler.name} recommends for no container {container}; it has {names}.")
    if pod:
        pods = [each for each in pods if each.pod == pod]
        if not pods:
            fail(f"{autoscaler.name} has no running or pending pod {pod}.")
    return Explanation(autoscaler, now, containers, pods, list(snapshot.notes()))


class _Snapshot:
    def __init__(
        self,
        client: Client,
        installation: Installation,
        recommender: Service[RecommenderFlags],
        autoscaler: Autoscaler,
    ) -> None:
        self._client = client
        self._installation = installation
        self._autoscaler = autoscaler
        self._namespace = namespace = autoscaler.namespace
        self._recommender = recommender
        self._updater = min(installation.updaters, key=lambda s: not s.handles(namespace))
        self._unread: set[str] = set()
        fields = (field.name for field in dataclasses.fields(RecommendingSettings))
        recommending = {name: getattr(self._recommender.flags, name) for name in fields}
        defaults = dataclasses.replace(Settings.from_flags(self._updater.flags), **recommending)
        self.cluster = Cluster(defaults, Scope(only=namespace))
        self._sizing = SizingContext(self.cluster, self._updater.flags)
        self._owners = OwnerResolver(client, self.cluster)

    async def _read(self, *informers: Informer[Any]) -> None:
        allowed = await asyncio.gather(*map(load_if_allowed, informers))
        denied = (informer for informer, may in zip(informers, allowed, strict=True) if not may)
        self._unread.update(informer.store.kind.resource.plural for informer in denied)

    def _here(self, *stores: Store[Any]) -> Iterator[Informer[Any]]:
        return (Informer(self._client, store, self._namespace) for store in stores)

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            if not error.forbidden:
                raise
            self._unread.add(what)

    async def read_workloads(self) -> None:
        cluster = self.cluster
        await load(*self._here(cluster.pods))
        await self._read(*self._here(*cluster.workloads.values()))
        with self._optional("the namespace's settings"):
            path = NAMESPACES.resource.path(name=self._namespace)
            cluster.namespaces.put(NAMESPACES.decode(await self._client.get(path)))
        await self._owners.sweep()

    async def updater(self) -> Updater:
        client, cluster, service = self._client, self.cluster, self._updater
        flags, budgets, outlook = service.flags, Store(BUDGETS), Outlook()
        if self._autoscaler.acts:
            await self._read(*self._here(*self._sizing.own_stores, budgets))
            if cluster.settings_of(self._autoscaler).general.fit_to_cluster:
                await self._read(*fit_informers(client, self._sizing.fit, self._namespace))
                with self._optional("other namespaces' pods, which take room on nodes"):
                    stores = cluster.pods, cluster.workloads["DaemonSet"]
                    await load(*(Informer(client, store) for store in stores))
            alive = True
            if flags.use_admission_controller_status:
                with self._optional("the webhook's Lease"):
                    age = time.time() - (await last_renewal(client, *watched_lease(service)) or 0)
                    alive = age <= flags.admission_controller_status_lease_timeout
            outlook = Outlook(alive, "pods/resize" in await served_resources(client, "v1"))
        known_budgets = None if BUDGETS.resource.plural in self._unread else list(budgets)
        return Updater(self._sizing, flags, outlook, known_budgets, self._absence(service))

    async def derivations(self, now: float, pod: str) -> list[Derivation]:
        """Derive the shared sizes, or those of the pod if it has its own."""
        if self._outside_recommender:
            return []
        flags, catalogue = self._recommender.flags, Catalogue()
        per_vpa_config = flags.feature_gates.enabled(Gate.PER_VPA_CONFIG)
        fleet = Fleet(self.cluster, flags, per_vpa_config=per_vpa_config)
        advice = Advice(fleet, fresh_for=0)
        schedule = Schedule(advice, flags.recommender_interval, self._owners.problem_with)
        tracked = fleet.track(self._autoscaler)
        with self._optional("checkpoints, which hold the history"):
            needs_own = self._autoscaler.katalyst or self._autoscaler.parts
            await load(*self._here(*(catalogue.stores if needs_own else [catalogue.store])))
            await Checkpoints(self._client, catalogue, fleet, schedule).load([tracked])
        fleet.sync(tracked)
        found = {each.container: each for each in derive(advice, tracked, now)}
        name = part_of(tracked.members[pod].pod) if pod in tracked.members else ""
        if (part := tracked.parts.get(name)) and (own := part.autoscaler.recommendation):
            found |= {d.container: d for d in derive(advice, part, now) if d.container in own}
        return list(found.values())

    @property
    def _outside_recommender(self) -> str:
        katalyst = self._autoscaler.katalyst
        return katalyst.outside_recommender if katalyst else ""

    def _absence(self, service: Service[ServiceFlags]) -> str:
        """Return why the service does nothing for this autoscaler, as far as is known."""
        if self._installation.lacks(service):
            return f"No Deployment runs {service.program} for this autoscaler"
        if not service.handles(self._namespace):
            return f"The flags of {service.program} leave the namespace {self._namespace} out"
        if service.deployed and not service.deployed.ready:
            return f"{service.deployed} has no ready pod; run `plumb doctor`"
        return ""

    def notes(self) -> Iterator[str]:
        installation = self._installation
        services: list[Service[ServiceFlags]] = [self._recommender, self._updater]
        if outside := self._outside_recommender:
            yield f"Its sizes come from the outside recommender {outside}."
        if not installation.deployed:
            why = "you may not list its" if installation.refusal else "it has no"
            yield f"Plumb's default flags are assumed, since {why} Deployments."
        elif read := [str(s.deployed) for s in services if s.deployed and not s.flag_problem]:
            yield f"Flags are those of {' and '.join(read)}."
        if recorded := self._recommender.recorded:
            yield f"The checkpoint adds the recommender's {' '.join(recorded)}."
        for service in services:
            if service.flag_problem:
                name = service.deployed or service.program
                yield f"Default flags are assumed for {name}: {service.flag_problem}."
        if absence := self._absence(self._recommender):
            assumed = "" if self._recommender.deployed else ", so its default flags are assumed"
            yield f"{absence}{assumed}."
        if self._unread:
            yield f"Left out, since you may not read them: {'; '.join(sorted(self._unread))}."
