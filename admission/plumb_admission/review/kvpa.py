"""Validates KatalystVerticalPodAutoscalers."""

from collections.abc import Iterator

import msgspec

from plumb_admission.review.faults import (
    Fault,
    Field,
    bound_faults,
    judge,
    setting_faults,
    unreadable,
)
from plumb_admission.review.protocol import Request, Verdict
from plumb_common.model import ControlledValues, Matching
from plumb_common.objects.kvpa import (
    KVPA,
    MATCHINGS,
    MEAN_CPU,
    STRATEGIES,
    WireAlgorithmPolicy,
    WireContainerPolicy,
    WireKvpaSpec,
    extension_text,
    setting_of_extension,
)
from plumb_common.objects.meta import ObjectMeta, Ref, Wire
from plumb_common.ownership import Ownership
from plumb_common.quantity import RESOURCES
from plumb_common.settings import PREFIX, SETTINGS, ResolvedSettings

_SPEC = Field("spec")
_UPDATE, _RESOURCE = _SPEC / "updatePolicy", _SPEC / "resourcePolicy"


class _Submitted(Wire):
    metadata: ObjectMeta = ObjectMeta()
    spec: WireKvpaSpec = WireKvpaSpec()


def review_kvpa(request: Request, ownership: Ownership) -> Verdict:
    name, found = _inspect(request, request.object, ownership)
    stored = request.stored_object
    known = _inspect(request, stored, ownership)[1] if stored else []
    return judge(KVPA, name, found, known, frozenset())


def _inspect(request: Request, body: msgspec.Raw, ownership: Ownership) -> tuple[str, list[Fault]]:
    try:
        kvpa = msgspec.json.decode(body, type=_Submitted)
    except msgspec.ValidationError as error:
        return request.name, [unreadable(error)]
    meta, spec = kvpa.metadata, kvpa.spec
    faults = [
        *_target_faults(spec, request.namespace, meta.name, ownership),
        *_strategy_faults(spec),
        *_extension_faults(spec.resource_policy.algorithm_policy),
        *setting_faults(meta.annotations or {}),
    ]
    mean_cpu = spec.resource_policy.algorithm_policy.recommender == MEAN_CPU
    for index, policy in enumerate(spec.resource_policy.container_policies):
        at = (_RESOURCE / "containerPolicies").entry(index, policy.container_name)
        faults += _container_policy_faults(at, policy)
        if mean_cpu and policy.controlled_values == ControlledValues.LIMITS_ONLY:
            faults.append((at / "controlledValues").warning(f"{MEAN_CPU} sets no limit"))
    return meta.name, faults


def _target_faults(
    spec: WireKvpaSpec, namespace: str, name: str, ownership: Ownership
) -> Iterator[Fault]:
    at, target = _SPEC / "targetRef", spec.target_ref
    if not (target and target.kind and target.name):
        yield at.fault("a kind and a name are required")
        return
    for other in ownership.autoscalers_on(Ref(namespace, target.kind, target.name)):
        taken = f"{other.key.kind} {other.name} already targets {target.kind} {target.name}"
        if other.katalyst and other.name != name:
            yield at.fault(taken)
        elif other.acts and not (other.katalyst or other.generated):
            yield at.warning(f"{taken}; only the older of the two changes pods")


def _strategy_faults(spec: WireKvpaSpec) -> Iterator[Fault]:
    update, algorithm = spec.update_policy, spec.resource_policy.algorithm_policy
    updating, matching = _UPDATE / "podUpdatingStrategy", _UPDATE / "podMatchingStrategy"
    yield from updating.one_of(update.pod_updating_strategy, list(STRATEGIES), "strategy")
    yield from matching.one_of(update.pod_matching_strategy, list(MATCHINGS), "strategy")
    historical = MATCHINGS.get(update.pod_matching_strategy) is Matching.HISTORICAL
    if historical and update.pod_updating_strategy == "Recreate":
        yield updating.warning("Recreate changes no historical pod; use Inplace")
    shared_only = algorithm.is_built_in and algorithm.granularity != "Pod"
    if update.pod_apply_strategy == "Pod" and shared_only:
        yield (_UPDATE / "podApplyStrategy").warning(
            "Pod changes only pods with a size of their own; set granularity to Pod"
        )


def _extension_faults(policy: WireAlgorithmPolicy) -> Iterator[Fault]:
    for key, value in (policy.extensions or {}).items() if policy.is_built_in else ():
        at = (_RESOURCE / "algorithmPolicy" / "extensions").entry(key)
        setting = setting_of_extension(key)
        problems = ResolvedSettings().overridden_by({setting: extension_text(value)}).problems
        # The field is free-form, so a key that is meant for another program must get through.
        report = at.fault if setting.removeprefix(PREFIX) in SETTINGS else at.warning
        yield from map(report, problems.values())


def _container_policy_faults(at: Field, policy: WireContainerPolicy) -> Iterator[Fault]:
    if not policy.container_name:
        yield (at / "containerName").fault("containerName is required")
    yield from bound_faults(at, policy.min_allowed, policy.max_allowed)
    for index, resource in enumerate(policy.controlled_resources):
        entry = (at / "controlledResources").entry(index, resource)
        yield from entry.one_of(resource, RESOURCES, "resource")
    values, resize = at / "controlledValues", at / "resourceResizePolicy"
    yield from values.one_of(policy.controlled_values, list(ControlledValues), "ControlledValues")
    yield from resize.one_of(policy.resource_resize_policy, ("None", "Restart"), "policy")
