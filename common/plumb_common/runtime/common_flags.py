"""The flags that the services have in common."""

import os
from dataclasses import dataclass, replace

from plumb_common.cluster import Scope
from plumb_common.flags import boolean, comma_list, flag, integer, interval, listen_address, number
from plumb_common.gates import FeatureGates, Gate, parse_gates
from plumb_common.shard import MAX_SHARDS, Shard

_KLOG = "No effect: Plumb writes JSON lines to standard error"


def own_namespace() -> str:
    return os.environ.get("NAMESPACE") or "kube-system"


def address_flag(port: int) -> tuple[str, int]:
    return flag(listen_address, f":{port}", "Where /metrics, /health-check and /ready are served")


def qps_flag(default: int) -> float:
    return flag(number(), str(default), "API requests a second; 0 or less is unlimited")


def lease_name_flag(default: str) -> str:
    return flag(str, default, "Name of the leader election Lease")


@dataclass(frozen=True)
class KlogFlags:
    v: int = flag(integer(0), "4", "Verbosity: 0 logs warnings, 1 to 4 actions too, 5 everything")
    add_dir_header: bool = flag(boolean, "false", _KLOG, ignored=True)
    alsologtostderr: bool = flag(boolean, "false", _KLOG, ignored=True)
    alsologtostderrthreshold: str = flag(str, "", _KLOG, ignored=True)
    legacy_stderr_threshold_behavior: bool = flag(boolean, "true", _KLOG, ignored=True)
    log_backtrace_at: str = flag(str, "", _KLOG, ignored=True)
    log_dir: str = flag(str, "", _KLOG, ignored=True)
    log_file: str = flag(str, "", _KLOG, ignored=True)
    log_file_max_size: str = flag(str, "", _KLOG, ignored=True)
    logtostderr: bool = flag(boolean, "true", _KLOG, ignored=True)
    one_output: bool = flag(boolean, "false", _KLOG, ignored=True)
    skip_headers: bool = flag(boolean, "false", _KLOG, ignored=True)
    skip_log_headers: bool = flag(boolean, "false", _KLOG, ignored=True)
    stderrthreshold: str = flag(str, "", _KLOG, ignored=True)
    vmodule: str = flag(str, "", _KLOG, ignored=True)


@dataclass(frozen=True)
class ServiceFlags(KlogFlags):
    address: tuple[str, int] = address_flag(0)
    kubeconfig: str = flag(str, "", "Path to a kubeconfig; not needed inside a cluster")
    kube_api_qps: float = qps_flag(50)
    kube_api_burst: float = flag(number(0), "100", "API requests allowed in a burst")
    feature_gates: FeatureGates = flag(
        parse_gates, "", f"Gates to turn off, like InPlace=false. All are on: {', '.join(Gate)}"
    )
    profiling: bool = flag(boolean, "false", "Serve a CPU profile at /debug/profile?seconds=N")
    vpa_object_namespace: str = flag(str, "", "Handle only this namespace")
    ignored_vpa_object_namespaces: tuple[str, ...] = flag(
        comma_list, "", "Namespaces to leave alone, separated by commas"
    )

    def __post_init__(self) -> None:
        if self.vpa_object_namespace and self.ignored_vpa_object_namespaces:
            raise ValueError(
                "--vpa-object-namespace and --ignored-vpa-object-namespaces exclude each other"
            )

    @property
    def scope(self) -> Scope:
        return Scope(self.vpa_object_namespace, self.ignored_vpa_object_namespaces)


@dataclass(frozen=True)
class ElectedServiceFlags(ServiceFlags):
    leader_elect: bool = flag(boolean, "false", "Work only while holding a Lease; for replicas")
    leader_elect_lease_duration: float = flag(
        interval, "15s", "How long other replicas wait for a silent leader"
    )
    leader_elect_renew_deadline: float = flag(
        interval, "10s", "How long a leader that cannot renew keeps working"
    )
    leader_elect_retry_period: float = flag(interval, "2s", "Time between attempts on the Lease")
    leader_elect_resource_lock: str = flag(
        str, "leases", "No effect: the lock is always a Lease", ignored=True
    )
    leader_elect_resource_name: str = lease_name_flag("")
    leader_elect_resource_namespace: str = flag(
        str, "", "Namespace of that Lease; by default $NAMESPACE, else kube-system"
    )
    shards: int = flag(integer(1, MAX_SHARDS), "1", "How many processes split the namespaces")
    shard: int = flag(integer(0), "0", "Which of them this is, counting from 0")

    @property
    def scope(self) -> Scope:
        return replace(super().scope, shard=Shard(self.shard, self.shards))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shard >= self.shards:
            raise ValueError(f"--shard must be below --shards, which is {self.shards}")
        if self.shards > 1 and not self.leader_elect:
            raise ValueError("--shards needs --leader-elect, which makes changing the count safe")
        if not (
            self.leader_elect_retry_period
            < self.leader_elect_renew_deadline
            < self.leader_elect_lease_duration
        ):
            raise ValueError(
                "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, "
                "and that shorter than --leader-elect-lease-duration"
            )
