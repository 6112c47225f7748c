import pytest

from plumb_common.flags import parse_flags
from plumb_common.gates import Gate
from plumb_common.runtime.common_flags import ElectedServiceFlags
from plumb_common.times import format_duration, parse_duration


def parse(*arguments):
    return parse_flags(ElectedServiceFlags, "service", arguments)[0]


@pytest.mark.parametrize(
    ("arguments", "field", "value"),
    [
        (["--leader-elect"], "leader_elect", True),
        (["--leader-elect", "--v=2"], "leader_elect", True),
        (["--leader-elect=false"], "leader_elect", False),
        (["--leader_elect=True"], "leader_elect", True),
        (["-v=5"], "v", 5),
        (["--v", "5"], "v", 5),
        (["--kube-api-qps", "-1"], "kube_api_qps", -1),
        (["--leader-elect-lease-duration=1m30s"], "leader_elect_lease_duration", 90),
        (["--address=[::1]:80"], "address", ("::1", 80)),
        (["--ignored-vpa-object-namespaces="], "ignored_vpa_object_namespaces", ()),
        (["--ignored-vpa-object-namespaces=a, b"], "ignored_vpa_object_namespaces", ("a", "b")),
    ],
)
def test_go_spellings(arguments, field, value):
    assert getattr(parse(*arguments), field) == value


def test_gates_are_on_unless_turned_off():
    gates = parse("--feature-gates=InPlace=false,PerVPAConfig=true").feature_gates
    assert [gate for gate in Gate if not gates.enabled(gate)] == [Gate.IN_PLACE]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--leader-elect=maybe"], "not true or false"),
        (["--kube-api-qps=nan"], "not a number"),
        (["--leader-elect-retry-period=2"], "not a duration"),
        (["--leader-elect-renew-deadline=20s"], "must be shorter"),
        (["--feature-gates=Nope=true"], "not one of CPUStartupBoost"),
        (["--vpa-object-namespace=a", "--ignored-vpa-object-namespaces=b"], "exclude each other"),
        (["--leader"], "unrecognized arguments"),
    ],
)
def test_a_bad_flag_exits_naming_the_cause(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(*arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "seconds"), [("8d", 691200), ("1m30s", 90), ("0.5s", 0.5), ("1d1h", 90000), ("0s", 0)]
)
def test_durations_read_and_print(text, seconds):
    assert parse_duration(text) == seconds
    assert format_duration(seconds) == text
