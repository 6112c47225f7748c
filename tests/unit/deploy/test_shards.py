import pytest

from plumb_common.flags import parse_flags
from plumb_common.shard import MAX_SHARDS, Shard
from plumb_updater.flags import UpdaterFlags
from tests.support.chart import render


async def test_one_value_gives_each_shard_a_deployment_that_may_use_its_lease():
    chart = await render(shards=MAX_SHARDS)
    deployments = chart.of_kind("Deployment")
    selectors = {found["spec"]["selector"]["matchLabels"]["app"] for found in deployments.values()}
    assert len(selectors) == len(deployments) == 2 * MAX_SHARDS + 1
    granted = {
        name for rule in chart.rules("vpa-updater") for name in rule.get("resourceNames", ())
    }
    for shard in (Shard(index, MAX_SHARDS) for index in range(MAX_SHARDS)):
        name = shard.lease_name("vpa-updater")
        flags, _ = parse_flags(UpdaterFlags, name, chart.container(name)["args"])
        assert flags.scope.shard == shard
        assert name in granted & chart.of_kind("Lease").keys()


async def test_more_shards_than_the_services_take_are_refused():
    with pytest.raises(ValueError, match="shards"):
        await render(shards=MAX_SHARDS + 1)
