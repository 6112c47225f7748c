"""Manifests of the Katalyst API, and reading its statuses. Sizes are as in `manifests`."""

from tests.support.manifests import API_VERSIONS, manifest, owner_reference, size

API = "autoscaling.katalyst.kubewharf.io/v1alpha1"
KVPA = "KatalystVerticalPodAutoscaler"
VPAREC = "VerticalPodAutoscalerRecommendation"
HISTORY = "UsageHistory"
ENABLE = "vpa.katalyst.kubewharf.io/enable"
UPDATED, APPLIED = "RecommendationUpdated", "RecommendationApplied"
RELAYED = "RecommendationUpdatedToVPA"


def enabled(workload):
    workload["metadata"].setdefault("annotations", {})[ENABLE] = "true"
    return workload


def kvpa(
    namespace,
    name="app",
    *,
    kind="Deployment",
    target=None,
    strategy="Inplace",
    matching="All",
    apply="Group",
    recommender="outside",
    granularity="Default",
    extensions=(),
    policies=(),
    **metadata,
):
    algorithm = {
        "recommender": recommender,
        "granularity": granularity,
        "extensions": dict(extensions),
    }
    spec = {
        "targetRef": {"apiVersion": API_VERSIONS[kind], "kind": kind, "name": target or name},
        "updatePolicy": {
            "podUpdatingStrategy": strategy,
            "podMatchingStrategy": matching,
            "podApplyStrategy": apply,
        },
        "resourcePolicy": {"algorithmPolicy": algorithm, "containerPolicies": list(policies)},
    }
    return manifest(API, KVPA, namespace, name, spec=spec, **metadata)


def offer(requests=None, limits=None, container="app"):
    sides = {"requests": requests, "limits": limits}
    given = {side: {"resources": size(amounts)} for side, amounts in sides.items() if amounts}
    return {"containerName": container, **given}


def offers(default=None, pods=()):
    """A vparec's spec. Each entry is an `offer`, or just the requests of the container "app"."""

    def entries(entry):
        return [offer(entry) if isinstance(entry, str) else entry] if entry else []

    own = [{"podName": n, "containerRecommendations": entries(e)} for n, e in dict(pods).items()]
    return {"containerRecommendations": entries(default), "podRecommendations": own}


def vparec(owner, default=None, pods=(), *, name=None):
    meta = owner["metadata"]
    built = manifest(
        API, VPAREC, meta["namespace"], name or meta["name"], spec=offers(default, pods)
    )
    built["metadata"]["ownerReferences"] = [owner_reference(owner)]
    return built


def history(namespace, autoscaler):
    spec = {"autoscalerKind": KVPA, "vpaObjectName": autoscaler, "containerName": "app"}
    return manifest("plumb.autoscaling/v1", HISTORY, namespace, f"{autoscaler}-app", spec=spec)


def requests(spec_or_status):
    """The default CPU request in a vparec."""
    return spec_or_status["containerRecommendations"][0]["requests"]["resources"]["cpu"]
