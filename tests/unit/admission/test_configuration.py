import pytest

from plumb_admission.configuration import host_of, webhooks
from plumb_admission.flags import AdmissionFlags
from plumb_common.flags import parse_flags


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
