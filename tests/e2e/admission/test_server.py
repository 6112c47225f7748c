"""The webhook's own port under bad input, a stalled API server and SIGTERM."""

import asyncio
import io
import json

import aiohttp
import pytest

from plumb_admission.owner_lookups import MOST_LOOKUPS
from plumb_admission.routes import MAX_BODY
from plumb_sandbox import ADMISSION, FaultProxy, eventually
from tests.support import webhook
from tests.support.manifests import workload
from tests.support.reviews import review_body

ERRORS = "plumb_admission_errors_total"
PODS = "vpa_admission_controller_admission_pods_total"


@pytest.fixture(scope="module")
async def faults(sandbox):
    async with FaultProxy(sandbox) as running:
        yield running


@pytest.fixture(scope="module")
async def probe(api, new_namespace):
    return await webhook.sizable_pod(api, await new_namespace("probe"))


@pytest.fixture(scope="module")
async def service(launch_for_module, faults, probe):
    flags = ("--webhook-timeout-seconds=8", "--status-lease-update-interval=200ms")
    return await launch_for_module(ADMISSION, *flags, kubeconfig=faults.kubeconfig)


@pytest.fixture(scope="module")
async def tls(api, service):
    return await webhook.trusting_context(api)


@pytest.fixture
async def post(service, tls, faults):
    async def send(body):
        async with session.post(f"https://127.0.0.1:{service.webhook_port}/", data=body) as answer:
            return answer.status, await answer.text()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0)) as session:
        yield send
    faults.clear()


async def response_to(post, manifest, **fields):
    status, text = await post(review_body(manifest, **fields))
    response = json.loads(text)["response"]
    assert (status, response["uid"], response["allowed"]) == (200, "review-1", True)
    return response


async def begin_post(service, tls, body):
    """Send all but the last byte."""
    reader, writer = await asyncio.open_connection("127.0.0.1", service.webhook_port, ssl=tls)
    head = b"POST / HTTP/1.1\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n" % len(body)
    writer.write(head + body[:-1])
    await reader.readuntil(b"100 Continue\r\n\r\n")
    return reader, writer


def owned_by(probe, name):
    [owner] = probe["metadata"]["ownerReferences"]
    owner = owner | {"kind": "ReplicaSet", "name": name}
    return probe | {"metadata": probe["metadata"] | {"ownerReferences": [owner]}}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        pytest.param(b"{", "unexpected end of JSON input", id="P01"),
        pytest.param(b"<html>", "invalid character", id="not-json"),
        pytest.param(b"{}", "missing required field `request`", id="no-request"),
        pytest.param(b'{"request":{"uid":"\xff"}}', "malformed JSON", id="not-utf-8"),
        pytest.param(b'{"request":{"object":' + b"[" * 500_000, "nested too deeply", id="deep"),
    ],
)
async def test_a_malformed_body_gets_a_400_that_names_the_cause(service, post, body, cause):
    before = await service.metric(ERRORS, cause="malformed")
    status, text = await post(body)
    assert status == 400
    assert cause in text
    assert await service.metric(ERRORS, cause="malformed") == before + 1


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413)])
async def test_a_body_may_have_5_mib(post, probe, chunked, excess, status):
    body = review_body(probe).ljust(MAX_BODY + excess)

    async def chunks():
        yield body

    assert (await post(chunks() if chunked else io.BytesIO(body)))[0] == status


async def test_the_tls_port_answers_a_health_check(service, tls):
    url = f"https://127.0.0.1:{service.webhook_port}/health-check"
    async with aiohttp.ClientSession() as session, session.get(url, ssl=tls) as answer:
        assert (answer.status, await answer.text()) == (200, "OK")


async def test_stalled_headers_and_bodies_time_out_and_hold_nobody_up(service, tls, post, probe):
    reader, writer = await begin_post(service, tls, review_body(probe))
    closed, headers = await asyncio.open_connection("127.0.0.1", service.webhook_port, ssl=tls)
    headers.write(b"POST / HTTP/1.1\r\nContent-Le")
    assert "patch" in await response_to(post, probe)
    assert (await reader.read()).startswith(b"HTTP/1.1 408")
    assert await closed.read() == b""
    writer.close()
    headers.close()
    for cause in ("slow_headers", "slow_body"):
        assert await service.metric(ERRORS, cause=cause) == 1


async def test_an_unreadable_pod_is_admitted_logged_and_counted(service, post, probe):
    assert "patch" not in await response_to(post, probe | {"spec": {"containers": 7}})
    assert await service.metric(ERRORS, cause="unreadable_pod") == 1
    assert service.logs(msg="Admitting an object unchanged")


async def test_a_dry_run_gets_the_same_patch_and_is_not_counted(service, post, probe):
    before = await service.metric(PODS, applied="true")
    assert await response_to(post, probe, dryRun=True) == await response_to(post, probe)
    assert await service.metric(PODS, applied="true") == before + 1


async def test_an_owner_that_the_cache_has_missed_is_read_once(api, post, probe, faults):
    namespace = probe["metadata"]["namespace"]
    faults.hang(method="WATCH", path="/replicasets")
    fresh = workload("ReplicaSet", namespace, "fresh", replicas=0, labels={"app": "app"})
    fresh["spec"]["selector"] = {"matchLabels": {"app": "app"}}
    fresh["metadata"] |= {
        "labels": {"app": "app"},
        "ownerReferences": probe["metadata"]["ownerReferences"],
    }
    await api.create(fresh)
    pod = owned_by(probe, "fresh")
    responses = await asyncio.gather(*(response_to(post, pod) for _ in range(10)))
    assert all("patch" in response for response in responses)
    assert len(faults.calls("GET", "/replicasets/fresh")) == 1


async def test_a_flood_of_unknown_owners_is_shed_while_known_pods_are_sized(
    service, post, probe, faults
):
    faults.hang(method="GET", path="/replicasets/flood")
    flood = [owned_by(probe, f"flood-{number}") for number in range(MOST_LOOKUPS + 16)]
    *unknown, known = await asyncio.gather(*(response_to(post, pod) for pod in (*flood, probe)))
    assert "patch" in known
    assert not any("patch" in response for response in unknown)
    assert await service.metric("plumb_admission_shed_total") == 16
    assert await service.metric(ERRORS, cause="owner_lookup") == MOST_LOOKUPS


async def test_the_lease_stops_while_the_caches_are_stale(api, service, post, probe, faults):
    await webhook.renewals(api)
    faults.fail(500, method="WATCH", path="/verticalpodautoscalers")
    faults.expire_watches("/verticalpodautoscalers")
    await eventually(lambda: service.logs(why="the caches are out of date"))
    assert "patch" in await response_to(post, probe)
    faults.clear()
    await webhook.renewals(api)


async def test_sigterm_finishes_the_review_under_way(service, tls, probe):
    body = review_body(probe)
    reader, writer = await begin_post(service, tls, body)
    stopping = asyncio.create_task(service.stop())
    await eventually(lambda: service.get("/ready"), lambda answer: "shutting down" in answer[1])
    writer.write(body[-1:])
    answer = await reader.read()
    writer.close()
    assert answer.startswith(b"HTTP/1.1 200")
    assert b'"patch"' in answer
    assert await stopping == 0
