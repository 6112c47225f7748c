"""The one autoscaler type that every API is translated into."""

from collections.abc import Mapping
from enum import StrEnum

from plumb_common.conditions import Condition
from plumb_common.objects.meta import EMPTY, Record, Ref, Resource
from plumb_common.objects.pod import Pod
from plumb_common.quantity import RESOURCES

DEFAULT_RECOMMENDER = "default"
ANY_CONTAINER = "*"
GENERATED_ANNOTATION = "status.plumb.autoscaling/generated"


def generated_mark(name: str, generation: int) -> str:
    """A copy has another name and an edit another generation, so neither passes for Plumb's."""
    return f"{name}@{generation}"


class UpdateMode(StrEnum):
    OFF = "Off"
    INITIAL = "Initial"
    RECREATE = "Recreate"
    AUTO = "Auto"  # deprecated; behaves as Recreate
    IN_PLACE_OR_RECREATE = "InPlaceOrRecreate"
    IN_PLACE = "InPlace"

    @property
    def resizes(self) -> bool:
        return self in (UpdateMode.IN_PLACE_OR_RECREATE, UpdateMode.IN_PLACE)

    @property
    def evicts(self) -> bool:
        return self in (UpdateMode.RECREATE, UpdateMode.AUTO, UpdateMode.IN_PLACE_OR_RECREATE)


class ControlledValues(StrEnum):
    REQUESTS_AND_LIMITS = "RequestsAndLimits"
    REQUESTS_ONLY = "RequestsOnly"


class StartupBoost(Record):
    factor: int = 1
    added_millicores: int = 0
    duration: float = 0.0


class EvictionRequirement(Record):
    resources: tuple[str, ...]
    target_higher: bool  # than the request; else lower


class ContainerPolicy(Record):
    container: str = ANY_CONTAINER
    enabled: bool = True
    min_allowed: Mapping[str, int] = EMPTY  # zeros, which mean no bound, are left out
    max_allowed: Mapping[str, int] = EMPTY
    controlled_resources: tuple[str, ...] = RESOURCES
    controlled_values: ControlledValues = ControlledValues.REQUESTS_AND_LIMITS
    boost: StartupBoost | None = None
    oom_bump_ratio: float | None = None
    oom_min_bump: int | None = None
    memory_interval: float | None = None
    memory_interval_count: int | None = None


class ContainerRecommendation(Record):
    target: Mapping[str, int]
    lower_bound: Mapping[str, int] = EMPTY
    upper_bound: Mapping[str, int] = EMPTY
    uncapped_target: Mapping[str, int] = EMPTY
    # The recent peak plus margin, where that exceeds the target: no limit is lowered below it.
    memory_limit_floor: int = 0


_DEFAULT_POLICY = ContainerPolicy()


class Autoscaler(Record):
    resource: Resource  # which API it came from
    namespace: str
    name: str
    target: Ref | None
    target_api_version: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    created: float = 0.0
    labels: Mapping[str, str] = EMPTY
    annotations: Mapping[str, str] = EMPTY
    mode: UpdateMode = UpdateMode.RECREATE
    recommenders: tuple[str, ...] = (DEFAULT_RECOMMENDER,)
    min_replicas: int | None = None
    evict_after_oom: float | None = None
    eviction_requirements: tuple[EvictionRequirement, ...] = ()
    policies: tuple[ContainerPolicy, ...] = ()
    boost: StartupBoost | None = None
    recommendation: Mapping[str, ContainerRecommendation] = EMPTY
    conditions: tuple[Condition, ...] = ()
    observed_generation: int | None = None

    @property
    def key(self) -> Ref:
        return Ref(self.namespace, self.resource.kind, self.name)

    @property
    def generated(self) -> bool:
        """Whether Plumb made it for a labelled namespace, and no user has edited it since."""
        mark = self.annotations.get(GENERATED_ANNOTATION)
        return mark is not None and mark == generated_mark(self.name, self.generation)

    @property
    def acts(self) -> bool:
        """Whether it may change pods, rather than only recommend."""
        return (
            self.mode is not UpdateMode.OFF
            or self.boost is not None
            or any(policy.boost for policy in self.policies)
        )

    def policy_for(self, container: str) -> ContainerPolicy:
        """Return the first policy with that name, else the last `*`. Policies never merge."""
        fallback = _DEFAULT_POLICY
        for policy in self.policies:
            if policy.container == container:
                return policy
            if policy.container == ANY_CONTAINER:
                fallback = policy
        return fallback

    def boost_for(self, container: str) -> StartupBoost | None:
        policy = self.policy_for(container)
        return (policy.boost or self.boost) if policy.enabled else None

    def recommendation_for(self, pod: Pod) -> Mapping[str, ContainerRecommendation]:
        return self.recommendation

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)
