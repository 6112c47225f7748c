"""A stage for scenarios that are written once, and run on the simulated node and the real one."""

from plumb_sandbox import Node, memory_bytes
from tests.support import cluster, manifests
from tests.support.stage import Stage

NODE, CORES, MEMORY_MI = "emulated", 2, 12288
LIKE_THE_REAL_NODE = Node(NODE, cpu=str(CORES), memory=f"{MEMORY_MI}Mi")


class NodeStage(Stage):
    """On the simulated node. tests/e2e/node/vm/stage.py overrides what differs on the real one."""

    async def use(self, container="app", *, memory=0, cache=0, busy=False):
        """Set what the present and future containers of this name use. `busy` is a whole core."""
        self.script(container=container, memory=memory, page_cache=cache, cpu=int(busy))

    async def cgroup(self, pod, container="app"):
        """The files of a running container's cgroup by name; the pod's own for container None."""
        return self.sandbox.kubelet.cgroup(pod["metadata"]["uid"], container)

    async def kill_by_node(self, pod):
        self.sandbox.oom_kill(self.namespace, pod["metadata"]["name"])

    async def memory_max(self, pod, container="app"):
        return int((await self.cgroup(pod, container))["memory.max"])

    async def cpu_max(self, pod, container="app"):
        """In millicores."""
        quota, period = (await self.cgroup(pod, container))["cpu.max"].split()
        return 1000 * int(quota) // int(period)

    async def until_using(self, size):
        """Wait until each pod's cgroup is charged with this much, page cache included."""
        for pod in self.pods:
            await self.until(
                lambda pod=pod: self.cgroup(pod),
                lambda files: int(files["memory.current"]) >= memory_bytes(size),
            )

    async def run_pod(self, name="app", **template):
        """A pod that is bound to the node from the start, whatever the scheduler would say."""
        pod = manifests.pod(self.namespace, name, nodeName=NODE, **template)
        await self.api.create(self.prepared(pod))

    async def first_state(self, holds, name="app"):
        """The first state of a pod, or with None of any pod, for which `holds` holds."""

        def matches(pod):
            try:
                return name in (None, pod["metadata"]["name"]) and holds(pod)
            except KeyError:  # The kubelet has not reported that far yet.
                return False

        # Newest first, since a timeout shows the start of the last value.
        await self.until(lambda: self.states[::-1], lambda states: any(map(matches, states)))
        return next(filter(matches, self.states))


def restarts(pod, container="app"):
    return cluster.container_status(pod, container)["restartCount"]


def is_backing_off(pod, container="app"):
    waiting = cluster.container_status(pod, container)["state"].get("waiting", {})
    return waiting.get("reason") == "CrashLoopBackOff"


def is_resized(pod):
    """Whether the kubelet reports the spec's resources, and nothing left to do."""
    spec = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return not (
        cluster.condition(pod, "PodResizePending") or cluster.condition(pod, "PodResizeInProgress")
    ) and all(
        cluster.container_status(pod, each["name"])["resources"] == each["resources"]
        for each in spec
    )
