"""A production pod's bulk: environment, probes, mounts, status and managed fields."""

from collections.abc import Mapping
from typing import Any

from plumb_sandbox import Object

_ENVIRONMENT = ("LOG_LEVEL", "DATABASE_HOST", "CACHE_HOST", "QUEUE_URL", "OTEL_ENDPOINT", "REGION")
_CONDITIONS = (
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
)
_DIGEST = "5f" * 32


def pod_spec(resources: Mapping[str, Object]) -> Object:
    """One container for each entry of `resources`."""
    unreachable = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    return {
        "containers": [
            _container(name, 8080 + index, own)
            for index, (name, own) in enumerate(resources.items())
        ],
        "volumes": [
            {"name": "config", "configMap": {"name": "settings", "defaultMode": 420}},
            {"name": "scratch", "emptyDir": {}},
        ],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {"runAsNonRoot": True},
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": f"node.kubernetes.io/{taint}", **unreachable}
            for taint in ("not-ready", "unreachable")
        ],
    }


def _container(name: str, port: int, resources: Object) -> Object:
    probe = {
        "httpGet": {"path": "/healthz", "port": port, "scheme": "HTTP"},
        "timeoutSeconds": 1,
        "periodSeconds": 10,
        "successThreshold": 1,
        "failureThreshold": 3,
    }
    return {
        "name": name,
        "image": f"registry.example/shop/{name}:1.42.7",
        "ports": [{"name": name, "containerPort": port, "protocol": "TCP"}],
        "env": [{"name": key, "value": f"{key.lower()}.shop.example"} for key in _ENVIRONMENT],
        "resources": resources,
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/shop", "readOnly": True},
            {"name": "scratch", "mountPath": "/tmp"},
        ],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def running_status(spec: Object, since: str) -> Object:
    return {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": since} for kind in _CONDITIONS
        ],
        "hostIP": "192.0.2.1",
        "podIP": "198.51.100.1",
        "startTime": since,
        "qosClass": "Burstable",
        "containerStatuses": [
            {
                "name": container["name"],
                "state": {"running": {"startedAt": since}},
                "lastState": {},
                "ready": True,
                "started": True,
                "restartCount": 0,
                "image": container["image"],
                "imageID": f"{container['image']}@sha256:{_DIGEST}",
                "containerID": f"containerd://{_DIGEST}",
                "allocatedResources": container["resources"]["requests"],
                "resources": container["resources"],
            }
            for container in spec["containers"]
        ],
    }


def managed_fields(manager: str, api_version: str, owned: Object, since: str) -> Object:
    return {
        "manager": manager,
        "operation": "Update",
        "apiVersion": api_version,
        "time": since,
        "fieldsType": "FieldsV1",
        "fieldsV1": _field_set(owned),
    }


def _field_set(value: Any) -> Object:
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(member) for key, member in value.items()}
    if isinstance(value, list):
        return {
            f'k:{{"{key}":"{item[key]}"}}': {".": {}, **_field_set(item)}
            for item in value
            for key in ("name", "type")
            if key in item
        }
    return {}
