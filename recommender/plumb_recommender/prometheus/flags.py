"""How to reach Prometheus, and what its series are called."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from plumb_common.flags import boolean, flag, interval

DEFAULT_JOB = "kubernetes-cadvisor"


def _identifier(text: str) -> str:
    """Names cannot be escaped in every version of PromQL, so odd ones are refused."""
    if not re.fullmatch(r"[a-zA-Z_:][a-zA-Z0-9_:]*", text):
        raise ValueError(f"{text!r} is not a Prometheus metric or label name")
    return text


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write the address like http://prometheus.monitoring.svc:9090")
    return text


@dataclass(frozen=True)
class PrometheusFlags:
    prometheus_address: str = flag(_url, "http://prometheus.monitoring.svc", "URL of Prometheus")
    prometheus_insecure: bool = flag(boolean, "false", "Do not verify Prometheus's certificate")
    prometheus_query_timeout: float = flag(interval, "5m", "Longest wait for one query")
    prometheus_bearer_token: str = flag(str, "", "Bearer token for Prometheus")
    prometheus_bearer_token_file: str = flag(str, "", "File with that token, read for each query")
    username: str = flag(str, "", "Basic auth user for Prometheus; or $PROMETHEUS_USERNAME")
    password: str = flag(str, "", "Basic auth password for Prometheus; or $PROMETHEUS_PASSWORD")
    history_length: float = flag(interval, "8d", "How far back to read from Prometheus")
    history_resolution: float = flag(interval, "1h", "Time between points read from Prometheus")
    history_cpu_metric: str = flag(
        _identifier, "container_cpu_usage_seconds_total", "Counter of a container's CPU seconds"
    )
    history_memory_metric: str = flag(
        _identifier, "container_memory_working_set_bytes", "Gauge of a container's memory"
    )
    prometheus_cadvisor_job_name: str = flag(
        str, DEFAULT_JOB, "Job that scrapes cAdvisor. With the default, any job will do"
    )
    container_namespace_label: str = flag(
        _identifier, "namespace", "Label of those metrics that names the namespace"
    )
    container_pod_name_label: str = flag(
        _identifier, "pod_name", "Label that names the pod; `pod` is tried too"
    )
    container_name_label: str = flag(
        _identifier, "name", "Label that names the container; `container` is tried too"
    )
    metric_for_pod_labels: str = flag(
        str,
        'up{job="kubernetes-pods"}',
        "Query for the labels of past pods. Used for custom kinds, whose pods' names tell nothing",
    )
    pod_namespace_label: str = flag(
        _identifier, "kubernetes_namespace", "Label of that query that names the namespace"
    )
    pod_name_label: str = flag(
        _identifier, "kubernetes_pod_name", "Label of that query that names the pod"
    )
    pod_label_prefix: str = flag(str, "pod_label_", "Prefix of the pod's labels in that query")

    def __post_init__(self) -> None:
        ways = (self.prometheus_bearer_token, self.prometheus_bearer_token_file, self.username)
        if sum(map(bool, ways)) > 1:
            raise ValueError(
                "--prometheus-bearer-token, --prometheus-bearer-token-file and --username "
                "exclude each other"
            )
        if not 1 <= self.history_resolution <= self.history_length:
            raise ValueError("--history-resolution must be from 1s to --history-length")
