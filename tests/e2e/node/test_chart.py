"""The image and the chart, as a user installs them."""

import pytest

from plumb_sandbox import ADMISSION, RECOMMENDER, UPDATER, eventually
from tests.e2e.node.vm.images import PLUMB
from tests.support import cluster, webhook
from tests.support.chart import CHART
from tests.support.kubelet.with_plumb import memory, until_all
from tests.support.manifests import vpa
from tests.support.node_stage import restarts

HOME = "kube-system"
_REPOSITORY, _, _TAG = PLUMB.partition(":")
# Each Python process takes the emulator most of a minute to start, so the webhook gets one replica.
_VALUES = f"--set=image.repository={_REPOSITORY},image.tag={_TAG},admissionController.replicas=1"


@pytest.fixture(scope="module", autouse=True)
async def _image(sandbox):
    await sandbox.machine.import_plumb_image()


async def helm(sandbox, program, verb, *options):
    await sandbox.run(program, verb, "plumb", *options, "-n", HOME, "--wait", "--timeout=15m")


async def until_healthy(sandbox):
    """`plumb doctor` finds nothing, once the services have had their first pass."""
    result = await eventually(
        lambda: sandbox.run("plumb", "doctor", check=False),
        lambda result: result.returncode == 0,
        timeout=300,
    )
    assert "warn" not in result.stdout.lower(), result.stdout
    pods = await cluster.ready_pods(sandbox.api, HOME, 3)
    assert {pod["metadata"]["labels"]["app"] for pod in pods} == {RECOMMENDER, UPDATER, ADMISSION}
    assert [restarts(pod, pod["spec"]["containers"][0]["name"]) for pod in pods] == [0, 0, 0]
    return pods


async def uninstall(sandbox, program):
    await helm(sandbox, program, "uninstall")
    await eventually(lambda: sandbox.api.list("Pod", HOME), lambda left: not left)
    for leftover in (webhook.CONFIGURATION, webhook.LEASE, webhook.SECRET):
        assert await sandbox.api.find(*leftover) is None


async def test_helm_4_installs_a_plumb_that_works_and_upgrades_it(sandbox, stage):
    api = sandbox.api
    await stage.use(memory="300Mi")
    await stage.deploy(replicas=1, requests="25m/200Mi", limits="/400Mi")
    await helm(sandbox, "helm", "install", CHART, _VALUES)
    before = await until_healthy(sandbox)
    for pod in before:
        status = await stage.process_status(pod)
        assert (status["Uid"].split()[0], int(status["CapEff"], 16)) == ("65534", 0)
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")

    # The recommender's pod learns, and the updater's resizes.
    await api.create(vpa(stage.namespace, mode="InPlace"))
    [pod] = await until_all(stage, 1, lambda pod: memory(pod, "requests") > 300 << 20)
    # The webhook's pod sizes the next one, through its Service.
    [hook] = (await api.get(*webhook.CONFIGURATION))["webhooks"]
    assert hook["clientConfig"]["service"]["name"] == "vpa-webhook"
    await api.delete("Pod", pod["metadata"]["name"], stage.namespace)
    [new] = await until_all(stage, 1, lambda new: new["metadata"]["uid"] != pod["metadata"]["uid"])
    assert new["metadata"]["generation"] == 1
    assert await stage.memory_max(new) > 600 << 20

    await helm(sandbox, "helm", "upgrade", CHART, _VALUES, "--set=flags.webhook-timeout-seconds=25")
    assert len(cluster.uids(await until_healthy(sandbox)) - cluster.uids(before)) == 1
    await eventually(
        lambda: api.get(*webhook.CONFIGURATION),
        lambda found: found["webhooks"][0]["timeoutSeconds"] == 25,
    )
    await uninstall(sandbox, "helm")
    assert cluster.uids(stage.pods) == cluster.uids([new])


async def test_helm_3_installs_it_too(sandbox, namespace):
    await helm(sandbox, "helm3", "install", CHART, _VALUES)
    await until_healthy(sandbox)
    await webhook.until_sized(sandbox.api, await webhook.sizable_pod(sandbox.api, namespace))
    await uninstall(sandbox, "helm3")
