import pytest

from plumb_admission.review.protocol import decode_request
from plumb_admission.review.vpa import review_vpa
from plumb_common.gates import parse_gates
from tests.support.manifests import container_policy, vpa
from tests.support.reviews import review_body

P = "spec.resourcePolicy.containerPolicies[0]"
MODES = 'supported values: "InPlace", "InPlaceOrRecreate", "Initial", "Off", "Recreate"'
BOOST = {"cpu": {"type": "Factor", "factor": 2}}


def review(manifest, old=None, gates=""):
    return review_vpa(decode_request(review_body(manifest, old)), parse_gates(gates))


def with_policy(name="app", **policy):
    return vpa("shop", policies=[container_policy(name, **policy)])


def without_spec():
    return vpa("shop") | {"spec": {}}


def boosted(**cpu):
    return vpa("shop", startupBoost={"cpu": cpu})


def test_V01_an_empty_vpa_may_be_updated():
    assert not review(without_spec(), old=without_spec()).refusal


def test_V08_a_full_update_is_valid():
    policy = container_policy("app", mode="Auto", min_allowed="10", max_allowed="100")
    verdict = review(vpa("shop", mode="Off", policies=[policy]), old=vpa("shop"))
    assert not (verdict.refusal or verdict.warnings or verdict.patch)


FAULTS = {
    "V02-B1": (
        without_spec(),
        "spec.targetRef: TargetRef is required. "
        "If you're using v1beta1 version of the API, please migrate to v1.",
    ),
    "V03": (
        vpa("shop", updatePolicy={}),
        f"spec.updatePolicy.updateMode: UpdateMode is required if UpdatePolicy is used; {MODES}",
    ),
    "V04": (
        vpa("shop", mode="bad"),
        f"spec.updatePolicy.updateMode: unexpected UpdateMode value bad; {MODES}",
    ),
    "V05": (with_policy(""), f"{P}.containerName: ContainerPolicies.ContainerName is required"),
    "V06": (
        with_policy(mode="bad"),
        f'{P}.mode: unexpected Mode value bad; supported values: "Auto", "Off"',
    ),
    "V07": (
        with_policy(min_allowed="100", max_allowed="10"),
        f"{P}.maxAllowed[cpu]: max resource for cpu is lower than min (10 < 100)",
    ),
    "min-replicas": (
        vpa("shop", update_policy={"minReplicas": 0}),
        "spec.updatePolicy.minReplicas: minReplicas has to be positive, not 0",
    ),
    "recommenders": (
        vpa("shop", recommenders=[{"name": "a"}, {"name": "b"}]),
        "spec.recommenders: must have at most 1 item, not 2",
    ),
    "milli-bytes": (
        with_policy(min_allowed="/100m"),
        f"{P}.minAllowed[memory]: 100m must be a whole number of bytes; write it like 100Mi",
    ),
    "micro-cores": (
        with_policy(max_allowed="0.0001"),
        f"{P}.maxAllowed[cpu]: 0.0001 must be a whole number of milli CPUs",
    ),
    "not-a-quantity": (
        with_policy(min_allowed="/1GB", max_allowed="/2Gi"),
        f"{P}.minAllowed[memory]: '1GB' is not a quantity; write it like 250m, 1.5 or 512Mi",
    ),
    "nested-bound": (
        with_policy(min_allowed={"requests": {"cpu": "50m"}}),
        f"{P}.minAllowed: must be like {{cpu: 50m, memory: 100Mi}}",
    ),
    "off-with-limits": (
        with_policy(mode="Off", controlledValues="RequestsAndLimits"),
        f"{P}.controlledValues: "
        "controlledValues shouldn't be specified if container scaling mode is off",
    ),
    "resource": (
        with_policy(controlledResources=["cpu", "x"]),
        f"{P}.controlledResources[1]: "
        'unexpected resource value x; supported values: "cpu", "memory"',
    ),
    "bump-ratio": (
        with_policy(oomBumpUpRatio="0.5"),
        f"{P}.oomBumpUpRatio: must be greater than or equal to 1, not 0.5",
    ),
    "min-bump": (
        with_policy(oomMinBumpUp="-1"),
        f"{P}.oomMinBumpUp: must be greater than or equal to 0, not -1",
    ),
    "boost-type": (boosted(), "spec.startupBoost.cpu.type: must be either Factor or Quantity"),
    "boost-missing": (
        boosted(type="Quantity"),
        "spec.startupBoost.cpu.quantity: required when type is Quantity",
    ),
    "boost-factor": (
        boosted(type="Factor", factor=0),
        "spec.startupBoost.cpu.factor: must be greater than or equal to 1, not 0",
    ),
    "wrong-type": (
        vpa("shop", mode=False),
        "spec.updatePolicy.updateMode: Expected str | null, got bool",
    ),
    "setting": (
        vpa("shop", annotations={"plumb.autoscaling/cpu-limit-policy": "wide"}),
        "metadata.annotations[plumb.autoscaling/cpu-limit-policy]: "
        "'wide' is not one of proportional, keep, never-lower, ratio:N",
    ),
}


@pytest.mark.parametrize(("manifest", "message"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_refused_by_its_path(manifest, message):
    verdict = review(manifest)
    assert verdict.refusal.startswith("VerticalPodAutoscaler.autoscaling.k8s.io ")
    assert verdict.refusal.partition(" is invalid: ")[2] == message
    assert not verdict.patch


@pytest.mark.parametrize("name", [name for name in FAULTS if name != "V02-B1"])
def test_a_fault_that_is_already_stored_only_warns(name):
    manifest, message = FAULTS[name]
    verdict = review(manifest, old=manifest)
    assert not verdict.refusal
    assert verdict.warnings == [f"{message} (allowed only because it is already stored)"]
    assert review(manifest, old=vpa("shop")).refusal


def test_a_stored_fault_follows_its_container_and_excuses_no_other():
    bad, good = container_policy("a", min_allowed="2", max_allowed="1"), container_policy("b")
    stored = vpa("shop", policies=[bad, good])
    assert not review(vpa("shop", policies=[good, bad]), stored).refusal
    assert review(vpa("shop", policies=[bad | {"containerName": "b"}]), stored).refusal
    assert review(vpa("shop", policies=[bad | {"minAllowed": {"cpu": "3"}}]), stored).refusal


def test_all_faults_are_listed_up_to_a_limit():
    refusal = review(vpa("shop", mode="bad", policies=[container_policy("")])).refusal
    assert refusal.endswith(f"[{FAULTS['V04'][1]}, {FAULTS['V05'][1]}]")
    many = vpa("shop", policies=[container_policy(f"c{i}", mode="bad") for i in range(60)])
    assert review(many).refusal.endswith(", and 10 more]")


@pytest.mark.parametrize("memory", ["1.2Gi", "1288490188800m"])
def test_N09_a_fractional_size_that_pods_accept_is_accepted(memory):
    verdict = review(with_policy(min_allowed={"memory": memory}))
    assert not (verdict.refusal or verdict.warnings)


@pytest.mark.parametrize(
    ("gate", "manifest", "other_use"),
    [
        ("InPlace", vpa("shop", mode="InPlace"), vpa("shop", mode="InPlace")),
        ("CPUStartupBoost", vpa("shop", startupBoost=BOOST), with_policy(startupBoost=BOOST)),
        (
            "PerVPAConfig",
            with_policy(oomBumpUpRatio="2"),
            vpa("shop", update_policy={"evictAfterOOMSeconds": 5}),
        ),
    ],
)
def test_a_closed_gate_refuses_only_new_users_of_its_feature(gate, manifest, other_use):
    closed = f"{gate}=false"
    assert not review(manifest).refusal
    assert f"enable feature gate {gate} " in review(manifest, gates=closed).refusal
    assert review(manifest, vpa("shop"), closed).refusal
    waived = review(manifest, other_use, closed)
    assert not (waived.refusal or waived.warnings)


def test_a_missing_update_policy_is_filled_in():
    assert review(vpa("shop", mode=None)).patch == [
        {"op": "add", "path": "/spec/updatePolicy", "value": {"updateMode": "Recreate"}}
    ]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (vpa("shop", mode="Auto"), '"Auto" is deprecated'),
        (vpa("shop", policies=[container_policy("a")] * 2), "a has two policies"),
        (with_policy(min_allowed="-1"), "-1 is negative"),
    ],
)
def test_doubtful_but_legal_input_draws_a_warning(manifest, words):
    verdict = review(manifest)
    [warning] = verdict.warnings
    assert words in warning
    assert not verdict.refusal


def test_an_empty_boost_and_an_unreadable_status_are_no_faults():
    manifest = vpa("shop", startupBoost={}) | {"status": {"recommendation": 7}}
    assert not review(manifest).refusal
