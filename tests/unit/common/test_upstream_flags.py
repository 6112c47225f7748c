"""Every flag of upstream 1.7, given its default, on each service."""

import re
from dataclasses import asdict

import pytest

from plumb_admission.flags import AdmissionFlags
from plumb_common.flags import parse_flags
from plumb_recommender.flags import RecommenderFlags
from plumb_updater.flags import UpdaterFlags
from tests.unit.recommender.test_flags_and_names import UPSTREAM_DEFAULTS as RECOMMENDER

COMMON = """
    --feature-gates= --ignored-vpa-object-namespaces= --kube-api-burst=100 --kube-api-qps=50
    --kubeconfig= --profiling=false --v=4 --vpa-object-namespace= --add-dir-header=false
    --alsologtostderr=false --alsologtostderrthreshold= --legacy-stderr-threshold-behavior=true
    --log-backtrace-at= --log-dir= --log-file= --log-file-max-size= --logtostderr=true
    --one-output=false --skip-headers=false --skip-log-headers=false --stderrthreshold= --vmodule=
"""
ELECTION = """
    --leader-elect=false --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s
    --leader-elect-resource-lock=leases --leader-elect-resource-namespace=kube-system
    --leader-elect-retry-period=2s
"""
UPDATER = """
    --address=:8943 --admission-controller-status-lease-name=vpa-admission-controller
    --admission-controller-status-lease-namespace= --admission-controller-status-lease-timeout=1m0s
    --evict-after-oom-threshold=10m0s --eviction-rate-burst=1 --eviction-rate-limit=-1
    --eviction-tolerance=0.5 --in-place-skip-disruption-budget=false
    --in-recommendation-bounds-eviction-lifetime-threshold=12h0m0s
    --leader-elect-resource-name=vpa-updater --min-replicas=2 --pod-update-threshold=0.1
    --updater-interval=1m0s --use-admission-controller-status=true
"""
ADMISSION = """
    --address=:8944 --client-ca-file=/etc/tls-certs/caCert.pem --max-allowed-cpu-boost=
    --min-tls-version=tls1_2 --port=8000 --register-by-url=false --register-webhook=true
    --reload-cert=false --status-lease-name=vpa-admission-controller --status-lease-namespace=
    --status-lease-update-interval=10s --tls-cert-file=/etc/tls-certs/serverCert.pem --tls-ciphers=
    --tls-private-key=/etc/tls-certs/serverKey.pem --webhook-address=
    --webhook-failure-policy-fail=false --webhook-labels= --webhook-port=
    --webhook-service=vpa-webhook --webhook-timeout-seconds=30
"""


@pytest.mark.parametrize(
    ("flags_type", "upstream", "departures"),
    [
        (
            RecommenderFlags,
            ELECTION + RECOMMENDER,
            ["kube_api_qps", "leader_elect_resource_namespace"],
        ),
        (UpdaterFlags, ELECTION + UPDATER, ["leader_elect_resource_namespace"]),
        (AdmissionFlags, ADMISSION, ["reload_cert"]),
    ],
    ids=["recommender", "updater", "admission"],
)
def test_upstreams_flags_parse_keep_their_defaults_and_show_in_help(
    flags_type, upstream, departures, capsys
):
    flags, given = parse_flags(flags_type, "service", (COMMON + upstream).split())
    own = asdict(flags_type())
    assert [name for name, value in asdict(flags).items() if value != own[name]] == departures

    with pytest.raises(SystemExit, match="0"):
        parse_flags(flags_type, "service", ["--help"])
    assert set(given) <= set(re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE))
