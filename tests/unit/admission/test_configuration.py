import msgspec
import pytest

from plumb_admission.configuration import NAME_LABEL, corrected, excluded_by, host_of, webhooks
from plumb_admission.flags import AdmissionFlags
from plumb_common.flags import parse_flags
from plumb_common.objects.selectors import LabelSelector


def flags(*arguments):
    return parse_flags(AdmissionFlags, "webhook", arguments)[0]


def scope(webhook):
    expressions = webhook["namespaceSelector"].get("matchExpressions", [])
    return [(found["operator"], found["values"]) for found in expressions]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--ignored-vpa-object-namespaces=", []),
        ("--ignored-vpa-object-namespaces=a,b", [("NotIn", ["a", "b"])]),
        ("--vpa-object-namespace=shop", [("In", ["shop"])]),
    ],
)
def test_B6_the_namespace_selector_follows_the_flags(flag, expected):
    [webhook] = webhooks(flags(flag), "kube-system")
    assert scope(webhook) == expected


def test_the_default_is_upstreams_service():
    [webhook] = webhooks(flags(), "kube-system")
    assert (webhook["name"], webhook["failurePolicy"]) == ("vpa.k8s.io", "Ignore")
    assert host_of(webhook) == flags().host_names[0] == "vpa-webhook.kube-system.svc"
    assert flags().drain_seconds > 0


def test_labels_are_read_as_upstream_writes_them():
    assert flags('--webhook-labels="a:1, b:"').webhook_labels == (("a", "1"), ("b", ""))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--register-by-url", "--webhook-address=vpa.example.org"], "like https://HOST"),
        (["--register-by-url", "--webhook-address=https://a", "--webhook-port=x"], "Port"),
        (["--webhook-labels=a=1"], "key1:value1"),
        (["--min-tls-version=tls1_1"], "tls1_2, tls1_3"),
        (["--webhook-timeout-seconds=31"], "from 1 to 30"),
        (["--tls-certificate-lifetime=1s"], "at least 10s"),
    ],
)
def test_a_bad_flag_is_explained(arguments, words, capsys):
    with pytest.raises(SystemExit):
        flags(*arguments)
    assert words in capsys.readouterr().err


AKS = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]
FLAG_SETS = [
    (),
    ("--ignored-vpa-object-namespaces=a,b",),
    ("--ignored-vpa-object-namespaces=b,kube-system",),
    ("--vpa-object-namespace=a",),
    ("--vpa-object-namespace=b", "--webhook-failure-policy-fail"),
    ("--webhook-failure-policy-fail",),
]


def by_name(operator, *names):
    return {"key": NAME_LABEL, "operator": operator, "values": list(names)}


def terms_of(webhook):
    return webhook["namespaceSelector"].get("matchExpressions", [])


def with_terms(webhook, terms):
    return webhook | {"namespaceSelector": {"matchExpressions": terms}}


def reviewed(webhook):
    selector = msgspec.convert(webhook["namespaceSelector"], LabelSelector)
    names = ("a", "b", "c", "home", "kube-system", "gke-gmp-system")
    return {
        n for n in names if all(term.matches({NAME_LABEL: n}) for term in selector.requirements)
    }


@pytest.mark.parametrize("after", FLAG_SETS)
@pytest.mark.parametrize("before", FLAG_SETS)
def test_a_change_of_flags_replaces_plumbs_terms_and_no_others(before, after):
    old, new = (webhooks(flags(*arguments), "home")[0] for arguments in (before, after))
    foreign = [*AKS, by_name("NotIn", "gke-gmp-system")]
    stored = with_terms(old, foreign + terms_of(old))
    assert corrected(stored, old, excluded_by(old)) == stored
    result = corrected(stored, new, excluded_by(old))
    assert terms_of(result)[:3] == foreign
    assert reviewed(result) == reviewed(new) - {"gke-gmp-system"}
    assert corrected(result, new, excluded_by(new)) == result


def test_names_that_a_platform_adds_to_plumbs_term_outlast_plumbs_own():
    [old], [new] = (webhooks(flags(*arguments), "home") for arguments in FLAG_SETS[1::-1])
    stored = with_terms(old, [by_name("NotIn", "a", "b", "kube-system")])
    assert corrected(stored, old, {"a", "b"}) == stored
    assert terms_of(corrected(stored, new, {"a", "b"})) == [by_name("NotIn", "kube-system")]


def test_an_edit_is_mended_unless_it_is_a_filter_of_someone_elses():
    [own] = webhooks(flags("--vpa-object-namespace=a"), "home")
    filters = {
        "objectSelector": {"matchLabels": {"sized": "true"}},
        "matchConditions": [{"name": "no-nodes", "expression": "request.name != 'x'"}],
    }
    edited = with_terms(own, [by_name("In", "b")]) | {"failurePolicy": "Fail", "rules": []}
    assert corrected(edited | filters, own, ()) == own | filters
