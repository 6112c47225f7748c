import aiohttp
import pytest

from plumb_sandbox import Prometheus


async def test_days_of_history_load_in_any_order_behind_a_password(sandbox):
    async with Prometheus(sandbox.host, basic_auth=True) as prometheus:
        await prometheus.load_usage({"pod": "new"}, cores=1, memory=1, days=1)
        await prometheus.load_usage({"pod": "old"}, cores=0.25, memory=2**28, days=14)

        [cpu] = await prometheus.query("rate(container_cpu_usage_seconds_total[1h] offset 13d)")
        [memory] = await prometheus.query("container_memory_working_set_bytes offset 13d")
        assert cpu["metric"] == {"pod": "old"}
        assert float(cpu["value"][1]) == pytest.approx(0.25)
        assert float(memory["value"][1]) == 2**28
        async with aiohttp.request("GET", f"{prometheus.url}/api/v1/query?query=up") as response:
            assert response.status == 401
