import pytest

from plumb_common.capacity.flags import CapacityFlags
from plumb_common.capacity.node_groups.limits import (
    GPU,
    GroupSize,
    LimitError,
    apply_limits,
    delta_for_node,
    exceeded_by,
    resources_left,
)
from plumb_common.flags import parse_flags
from plumb_common.objects.node import Node
from plumb_common.quantity import GI

GPU_LABEL = {"cloud.google.com/gke-accelerator": "gpu"}


def pair(cpu, memory):
    return {"cpu": cpu, "memory": memory}


def node(cpu, memory, gpus=0, labels=(), installed=True):
    capacity = pair(cpu * 1000, memory) | {GPU: gpus}
    return Node("node", capacity, {GPU: gpus} if installed else {}, dict(labels))


@pytest.mark.parametrize("size", [pytest.param((8, 16), id="L01"), pytest.param((4, 32), id="L02")])
def test_delta_is_the_templates_capacity(size):
    assert delta_for_node(node(*size), pair(1000, 1000)) == pair(*size)


def test_cores_round_up_and_negative_capacity_is_nothing():
    assert delta_for_node(Node("odd", pair(1001, -5)), {}) == pair(2, 0)


@pytest.mark.parametrize(
    ("group", "left"),
    [
        pytest.param(GroupSize(node(8, 16), 5), pair(960, 920), id="L03"),
        pytest.param(GroupSize(node(4, 8), 100), pair(600, 200), id="L04"),
    ],
)
def test_left_counts_target_sizes(group, left):
    assert resources_left(pair(1000, 1000), [group]) == left


@pytest.mark.parametrize(
    ("left", "count"),
    [
        pytest.param(pair(80, 160), 10, id="L05"),
        pytest.param(pair(80, 100), 6, id="L06"),
        pytest.param(pair(39, 160), 4, id="L07"),
        pytest.param(pair(40, 80), 5, id="L08"),
    ],
)
def test_limits_lower_the_node_count(left, count):
    assert apply_limits(10, left, pair(8, 16)) == count


@pytest.mark.parametrize(
    ("delta", "exceeded"),
    [
        pytest.param(pair(8, 16), [], id="L09"),
        pytest.param(pair(12, 16), ["cpu"], id="L10"),
        pytest.param(pair(8, 32), ["memory"], id="L11"),
        pytest.param({"memory": 96, "cpu": 16}, ["cpu", "memory"], id="L12"),
    ],
)
def test_a_delta_is_checked_against_what_is_left(delta, exceeded):
    assert exceeded_by(pair(10, 20), delta) == exceeded


def test_L13_gpus_limit_a_scale_up():
    maxima, template = pair(320, 640) | {"gpu": 16}, node(8, 16, 4, GPU_LABEL)
    delta = delta_for_node(template, maxima)
    left = resources_left(maxima, [GroupSize(template, 1)])
    assert delta == pair(8, 16) | {"gpu": 4}
    assert left == pair(312, 624) | {"gpu": 12}
    assert exceeded_by(left, delta) == []
    assert apply_limits(10, left, delta) == 3


def test_L14_left_stops_at_zero_and_a_maximum_of_zero_is_unlimited():
    assert resources_left(pair(32, 0), [GroupSize(node(8, 16), 5)]) == {"cpu": 0}


def test_L15_ungrouped_nodes_count_unless_virtual():
    strays = [node(4, 8), node(500, 500, labels={"type": "virtual-kubelet"})]
    assert resources_left(pair(1000, 1000), [GroupSize(node(8, 16), 5)], strays) == pair(956, 912)


def test_L16_one_uncountable_gpu_node_makes_every_type_unknown():
    stray = node(8, 16, 4, GPU_LABEL, installed=False)
    left = resources_left({"cpu": 10, "gpu": 16, "other": 4}, [], [stray])
    assert left == {"cpu": 2, "gpu": None, "other": None}
    assert exceeded_by(left, {"gpu": 1, "other": 0}) == ["gpu"]
    with pytest.raises(LimitError, match="unknown"):
        apply_limits(1, left, {"gpu": 1})


def test_L17_no_room_for_one_node_is_an_error():
    with pytest.raises(LimitError, match="cpu"):
        apply_limits(10, pair(7, 160), pair(8, 16))


def test_gpus_count_only_when_labelled_and_limited():
    assert delta_for_node(node(8, 16, 4), {"gpu": 16}) == pair(8, 16)
    assert delta_for_node(node(8, 16, 4, GPU_LABEL), pair(9, 9)) == pair(8, 16)
    assert delta_for_node(node(8, 16, 4, GPU_LABEL, installed=False), {"other": 1})["gpu"] == 4


@pytest.mark.parametrize("group", [GroupSize(None, 0), GroupSize(node(8, 16), None)])
def test_an_unreadable_group_fails_cores_but_only_blurs_gpus(group):
    assert resources_left({"gpu": 4}, [group]) == {"gpu": None}
    with pytest.raises(LimitError):
        resources_left({"cpu": 10}, [group])


def test_flags_take_gibibytes_and_the_last_limit_of_a_gpu_type():
    given = ["--cores-total=0:0", "--memory-total=1:64", "--gpu-total=a:0:1", "--gpu-total=a:0:8"]
    assert parse_flags(CapacityFlags, "test", given)[0].maxima == {"memory": 64 * GI, "a": 8}


@pytest.mark.parametrize(
    "given",
    [
        "--cores-total=8",
        "--cores-total=9:8",
        "--cores-total=-1:8",
        "--memory-total=0:64Gi",
        "--gpu-total=0:8",
        "--gpu-total=cpu:0:8",
        "--node-group-name=workers",
    ],
)
def test_a_bad_flag_is_refused_by_name(given, capsys):
    with pytest.raises(SystemExit):
        parse_flags(CapacityFlags, "test", [given])
    assert given.partition("=")[0] in capsys.readouterr().err
