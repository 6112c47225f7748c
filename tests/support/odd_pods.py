"""Seeded generators of odd but mostly legal pods, and of what may be asked of them."""

import os

from msgspec.structs import replace

from plumb_common.model import ContainerRecommendation, ControlledValues, Katalyst
from plumb_common.settings import PREFIX
from tests.support import manifests, records

# Raise it for a longer search: PLUMB_EXAMPLES_FACTOR=30 pytest tests/*/sizing
EXAMPLES_FACTOR = int(os.environ.get("PLUMB_EXAMPLES_FACTOR", "1"))

# Ascending, so that a pair of indexes is a legal request and limit.
_LADDERS = {
    "cpu": ["0", "0.0001", "3m", "50m", "100m", "0.1505", "333m", "1", "2007m", "4", "16"],
    "memory": [
        *("0", "1500m", "1000", "50Mi", "100M", "100Mi"),
        *("333333333", "1Gi", "1.2Gi", "4Gi", "16Gi"),
    ],
}
_LIMIT_POLICIES = ["proportional"] * 4 + ["keep", "never-lower", "ratio:1", "ratio:2.5", "ratio:9"]


def _rungs(rng, resource, low=0, high=10):
    return [_LADDERS[resource][i] for i in sorted(rng.randint(low, high) for _ in range(2))]


def _resources(rng, style):
    requests, limits = {}, {}
    for resource in _LADDERS:
        low, high = _rungs(rng, resource, *((0, 10) if style == "wild" else (3, 8)))
        shape = (
            rng.choice(["none", "request", "limit", "both", "both"]) if style == "wild" else style
        )
        if shape in ("request", "both"):
            requests[resource] = low
        if shape in ("limit", "both"):
            limits[resource] = high
    if rng.random() < 0.1:
        limits["example.com/gpu"] = "1"
    if rng.random() < 0.1:
        requests["ephemeral-storage"] = "1Gi"
    return {key: value for key, value in (("requests", requests), ("limits", limits)) if value}


def odd_pod(rng, namespace, name):
    style = rng.choice(["wild"] * 4 + ["both"] * 4 + ["limit", "limit", "request", "none"])

    def container(name, **fields):
        built = manifests.container(name, **fields) | {"resources": _resources(rng, style)}
        return {key: value for key, value in built.items() if value}

    spec = {"containers": [container(f"app{i}") for i in range(rng.choice([1, 1, 2, 3]))]}
    spec["initContainers"] = [
        container(f"init{i}", restartPolicy=rng.choice(["Always", "Always", None]))
        for i in range(rng.choice([0, 0, 1, 2]))
    ]
    if rng.random() < 0.15:
        spec["resources"] = {
            side: {r: _rungs(rng, r, *rungs)[1] for r in _LADDERS if rng.random() < 0.6}
            for side, rungs in (("requests", (7, 9)), ("limits", (9, 10)))
        }
    annotations = {"team": "a/b"} if rng.random() < 0.5 else {}
    return manifests.pod(namespace, name, annotations=annotations, **spec)


def odd_limit_ranges(rng, namespace):
    built = []
    for index, type in enumerate(rng.choice(_LIMIT_RANGE_TYPES)):
        bounds = {key: {} for key in ("min", "max", "default", "maxLimitRequestRatio")}
        for resource, ladder in _LADDERS.items():
            if rng.random() < 0.5:
                bounds["min"][resource] = rng.choice(ladder[1 : 4 if type == "Container" else 7])
            if rng.random() < 0.5:
                bounds["max"][resource] = rng.choice(ladder[8:])
            if type == "Container" and rng.random() < 0.3:
                bounds["default"][resource] = ladder[7]
            if rng.random() < 0.3:
                bounds["maxLimitRequestRatio"][resource] = rng.choice(["1", "2.007", "4", "20"])
        if index and type == "Container":  # Which of two defaults applies is not defined.
            bounds = {"maxLimitRequestRatio": bounds["maxLimitRequestRatio"]}
        built.append(manifests.limit_range(namespace, type, name=f"range{index}", **bounds))
    return built


_LIMIT_RANGE_TYPES = [[], ["Container"], ["Pod"], ["Container", "Pod"], ["Container", "Container"]]


def odd_quota(rng, namespace):
    lines = [(side, r) for side in ("requests", "limits") for r in _LADDERS]
    hard = {f"{side}.{r}": _rungs(rng, r, 8, 10)[1] for side, r in rng.sample(lines, 2)}
    spec = {"hard": hard, "scopes": rng.choice([None, None, ["NotBestEffort"]])}
    return manifests.manifest("v1", "ResourceQuota", namespace, "budget", spec=spec)


def _amount(rng, resource):
    if rng.random() < 0.3:
        return rng.choice([*_LADDERS[resource], "9P"])
    return (
        f"{int(2 ** rng.uniform(0, 15))}m" if resource == "cpu" else int(2 ** rng.uniform(20, 35))
    )


def _amounts(rng, chance):
    return {r: _amount(rng, r) for r in _LADDERS if rng.random() < chance}


def _policy(rng, name):
    fields = {
        "mode": "Off" if rng.random() < 0.08 else None,
        "controlledValues": "RequestsOnly" if rng.random() < 0.3 else None,
        "controlledResources": rng.choice([None] * 6 + [["cpu"], ["memory"]]),
    }
    bound = rng.choice(["min_allowed", "max_allowed"])
    return manifests.container_policy(name, **{bound: _amounts(rng, 0.3)}, **fields)


def odd_autoscaler(rng, pod, *, boost=False):
    """A record, since the API server is asked only about the pod."""
    names = [c["name"] for c in pod["spec"]["containers"] + pod["spec"]["initContainers"]]
    entries = [
        manifests.recommendation(
            _amounts(rng, 0.9), _amounts(rng, 0.9), _amounts(rng, 0.9), container=name
        )
        for name in (*names, "gone")
        if rng.random() < 0.85
    ]
    settings = {f"{r}-limit-policy": rng.choice(_LIMIT_POLICIES) for r in _LADDERS}
    settings |= {f"{r}-limit-ceiling": str(most) for r, most in _amounts(rng, 0.15).items()}
    settings["clamp-unrecommended"] = rng.choice(["true", "false"])
    cpu = rng.choice([{"type": "Factor", "factor": 3}, {"type": "Quantity", "quantity": "700m"}])
    return records.autoscaler(
        entries,
        annotations={PREFIX + name: value for name, value in settings.items()},
        limit_floors=",".join(f"{n}={_amount(rng, 'memory')}" for n in names if rng.random() < 0.3),
        policies=[_policy(rng, "*"), _policy(rng, rng.choice(names))],
        startupBoost={"cpu": cpu} if boost else None,
    )


def odd_kvpa(rng, pod):
    """Like `odd_autoscaler`, with requests and limits that an outside recommender has named."""
    base, entries = odd_autoscaler(rng, pod), {}
    for name, entry in base.recommendation.items():
        target = {k: v for k, v in entry.target.items() if rng.random() < 0.8}
        limits = {
            k: v * rng.choice((1, 2, 5)) for k, v in entry.target.items() if rng.random() < 0.8
        }
        entries[name] = ContainerRecommendation(target, target, target, limits=limits)
    policies = [
        replace(p, controlled_values=rng.choice(list(ControlledValues))) for p in base.policies
    ]
    katalyst = Katalyst("Inplace", outside_recommender="odd")
    return replace(base, recommendation=entries, policies=tuple(policies), katalyst=katalyst)
