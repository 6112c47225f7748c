"""Parts of a pod's spec that tie it to other pods or to volumes. Pods are selected by app=NAME."""

from plumb_common.capacity.nodes.topology import HOSTNAME
from tests.support.manifests import manifest

ZONE = "topology.kubernetes.io/zone"


def _term(app, key, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def _required(kind, term):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def apart(app, key=HOSTNAME, **fields):
    return _required("podAntiAffinity", _term(app, key, **fields))


def beside(app, key=HOSTNAME):
    return _required("podAffinity", _term(app, key))


def spread(app, key=HOSTNAME, **fields):
    fields = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields
    return {"topologySpreadConstraints": [_term(app, key, **fields)]}


def mounting(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def volume(namespace, claim, key=None, value=None, *, labels=None):
    """A claim's PersistentVolume, which only nodes with the label key=value reach."""
    spec = {
        "claimRef": {"namespace": namespace, "name": claim},
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/data"},
    }
    if key:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    name = f"{namespace}-{claim}"
    return manifest("v1", "PersistentVolume", None, name, labels=labels, spec=spec)
