from datetime import datetime
from fractions import Fraction

import pytest

from plumb_common.settings import PREFIX, LimitPolicy, LimitRule, ResolvedSettings, Settings
from plumb_common.windows import NEVER, parse_windows


def resolve(*layers, defaults=None):
    resolved = ResolvedSettings(defaults or Settings())
    for layer in layers:
        resolved = resolved.overridden_by({PREFIX + name: text for name, text in layer.items()})
    return resolved


def test_the_autoscaler_overrides_its_namespace_which_overrides_the_flag():
    resolved = resolve(
        {"target-cpu-percentile": "0.8, proxy=0.7", "target-memory-percentile": "proxy=0.6"},
        {"target-cpu-percentile": "0.95, app=0.99"},
        defaults=Settings(recommendation_margin_fraction=0.3),
    )
    percentiles = [resolved.of(name).target_cpu_percentile for name in ("app", "proxy", "other")]
    assert percentiles == [0.99, 0.95, 0.95]
    assert resolved.of("proxy").target_memory_percentile == 0.6
    assert resolved.of("app").recommendation_margin_fraction == 0.3


def test_values_are_read_as_people_type_them():
    resolved = resolve({"cpu-limit-policy": " app = Ratio:1.5 ,", "override-hpa": "True\n"})
    assert resolved.of("app").cpu_limit_policy == LimitPolicy(LimitRule.RATIO, Fraction(3, 2))
    assert resolved.general.override_hpa
    assert not resolved.problems


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("target-cpu-percentile", "95", "from 0 to 1"),
        ("target-cpu-percentile", "0,1", "two values for all containers"),
        ("memory-limit-policy", "ratio", "proportional, keep, never-lower, ratio:N"),
        ("memory-limit-ceiling", "2 GB", "not a quantity"),
        ("percentile", "0.9", "the settings are"),
        ("update-windows", "nights", "HH:MM-HH:MM"),
        ("update-windows", "Mo 01:00-02:00", "not one of Mon"),
        ("update-windows", "01:00-25:00", "00:00 to 24:00"),
        ("update-windows", "01:00-02:00 Mars/Olympus", "not a time zone"),
        ("update-windows", "01:00-02:00;" * 999, "longer than"),
    ],
)
def test_a_bad_setting_is_reported_and_spoils_no_other(name, text, message):
    resolved = resolve({name: text, "override-hpa": "true"})
    assert message in resolved.problems[PREFIX + name]
    windows = (NEVER,) if name == "update-windows" else ()
    assert resolved.general == Settings(override_hpa=True, update_windows=windows)


@pytest.mark.parametrize(
    ("windows", "instant", "is_open"),
    [
        ("Mon-Fri 22:00-06:00", "2026-01-09T23:00Z", True),
        ("Mon-Fri 22:00-06:00", "2026-01-10T05:59Z", True),
        ("Mon-Fri 22:00-06:00", "2026-01-10T06:00Z", False),
        ("Mon-Fri 22:00-06:00", "2026-01-12T05:00Z", False),
        ("saturday - monday 0:00 - 24:00", "2026-01-11T12:00Z", True),
        ("Tue 01:00-02:00; Sat, Sun 00:00-24:00", "2026-01-10T12:00Z", True),
        ("02:00-03:00 Europe/Berlin", "2026-01-10T01:30Z", True),
        ("02:00-03:00 Europe/Berlin", "2026-07-10T01:30Z", False),
    ],
)
def test_windows(windows, instant, is_open):
    now = datetime.fromisoformat(instant).timestamp()
    assert any(window.contains(now) for window in parse_windows(windows)) == is_open
