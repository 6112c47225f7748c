"""Plays a kubelet scenario, and keeps or compares what the kubelet said."""

import json
from pathlib import Path

import msgspec

from plumb_common.objects.pod_wire import PODS
from plumb_sandbox import ApiError
from tests.support import cluster
from tests.support.manifests import size

_FOLDER = Path(__file__).with_name("recordings")
_FROM_THE_STATUS = ("phase", "started", "ready_since", "statuses")
_FROM_THE_STATUS += ("resize_pending", "resize_in_progress")


class Run:
    """One scenario's pod, named "app", and the notes taken of it."""

    def __init__(self, stage):
        self.stage = stage
        self.notes = {}
        self._generation = 1

    async def start(self, name="app", **template):
        await self.stage.run_pod(name, **template)
        return await self.stage.first_state(cluster.is_ready, name=name)

    async def resize(self, container="app", **sides):
        """Return whether the API server took the resize."""
        key = "containers" if container == "app" else "initContainers"
        resources = {side: size(value) for side, value in sides.items()}
        patch = {"spec": {key: [{"name": container, "resources": resources}]}}
        try:
            pod = await self.stage.api.patch(
                "Pod", "app", self.stage.namespace, patch, subresource="resize", strategic=True
            )
        except ApiError as error:
            self.notes["refused by the API server"] = {"refusal": str(error)}
            return False
        self._generation = pod["metadata"]["generation"]
        return True

    async def note(self, label, holds, *, cgroups=True):
        """Note the first state since the last resize for which `holds` holds."""
        pod = await self.stage.first_state(
            lambda pod: pod["metadata"]["generation"] == self._generation and holds(pod)
        )
        self.notes[label] = {"pod": _trimmed(pod)}
        if cgroups:
            self.notes[label]["cgroups"] = await self._cgroups(pod)
        return pod

    async def _cgroups(self, pod):
        found = {"pod": {"memory.max": (await self.stage.cgroup(pod, None))["memory.max"]}}
        status = pod["status"]
        for each in status["containerStatuses"] + status.get("initContainerStatuses", []):
            if "running" in each["state"]:
                files = await self.stage.cgroup(pod, each["name"])
                found[each["name"]] = {name: files[name] for name in ("memory.max", "cpu.max")}
        return found


async def notes_of(scenario, stage):
    run = Run(stage)
    await scenario(run)
    await stage.api.delete_all("Pod", stage.namespace)
    return run.notes


def _trimmed(pod):
    kept = ("name", "resources", "restartPolicy", "resizePolicy")
    spec = {
        key: [{name: each[name] for name in kept if name in each} for each in pod["spec"][key]]
        for key in ("containers", "initContainers")
        if key in pod["spec"]
    }
    return {
        "metadata": {key: pod["metadata"][key] for key in ("name", "generation")},
        "spec": spec | {key: pod["spec"][key] for key in ("nodeName", "restartPolicy")},
        "status": pod["status"],
    }


def recorded(kubernetes, scenario):
    """The notes that the real node gave."""
    lines = (_FOLDER / kubernetes / f"{scenario}.jsonl").read_text().splitlines()
    return dict(map(json.loads, lines))


def record(kubernetes, scenario, notes):
    (_FOLDER / kubernetes).mkdir(exist_ok=True)
    lines = (json.dumps(note, separators=(",", ":")) + "\n" for note in notes.items())
    (_FOLDER / kubernetes / f"{scenario}.jsonl").write_text("".join(lines))


def decoded(note):
    return PODS.decode(msgspec.json.encode(note["pod"]))


def as_plumb_reads(notes):
    """The notes through Plumb's own decoder, less what differs from one run to the next."""
    return {
        label: note | {"pod": _status_as_read(note)} if "pod" in note else note
        for label, note in notes.items()
    }


def _status_as_read(note):
    pod = decoded(note)
    return {name: _timeless(name, getattr(pod, name)) for name in _FROM_THE_STATUS}


def _timeless(name, value):
    if isinstance(value, msgspec.Struct):
        return {key: _timeless(key, each) for key, each in msgspec.structs.asdict(value).items()}
    if name == "statuses":
        return {status.name: _timeless("", status) for status in value}
    if isinstance(value, float) or name in ("container_id", "restart_count"):
        return bool(value)
    # What follows a message's cause are figures of the moment.
    return value.partition(":")[0] if name == "message" else value
