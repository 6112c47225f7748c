"""Which API server to call and as whom, kept current while a service runs."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Self
from urllib.parse import urlsplit

import structlog
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.incluster_config import SERVICE_CERT_FILENAME, SERVICE_TOKEN_FILENAME

from plumb_common.kube.credentials import Credentials, load_credentials
from plumb_common.kube.errors import CredentialsError
from plumb_common.kube.kubeconfig import Cluster, User, read_kubeconfig
from plumb_common.kube.proxies import proxy_for

log = structlog.get_logger()

_RETRY_INTERVAL = 10.0


class Access:
    def __init__(
        self, read: Callable[[], tuple[Cluster, User]], cluster: Cluster, credentials: Credentials
    ) -> None:
        self.server = cluster.server.rstrip("/")
        self.server_name = cluster.tls_server_name or None
        self.proxy = proxy_for(cluster, os.environ)
        self._read = read
        self._credentials = credentials
        self._renewing = asyncio.Lock()

    @classmethod
    async def load(cls, kubeconfig: str, context: str) -> Self:
        named = kubeconfig or context or os.environ.get("KUBECONFIG")
        in_pod = not named and "KUBERNETES_SERVICE_HOST" in os.environ
        # Chosen once, so that `kubectl config use-context` does not move a running service.
        chosen = "" if in_pod else context or read_kubeconfig(kubeconfig).current_context

        def read() -> tuple[Cluster, User]:
            return _service_account() if in_pod else read_kubeconfig(kubeconfig).select(chosen)

        cluster, user = read()
        _check_url(cluster.server)
        return cls(read, cluster, await load_credentials(cluster, user))

    async def credentials(self) -> Credentials:
        """If they cannot be renewed, the old ones are tried: a file may just be half written."""
        if time.time() >= self._credentials.renew_at:
            async with self._renewing:
                if time.time() >= self._credentials.renew_at:
                    self._credentials = await self._renewed()
        return self._credentials

    def refused(self, credentials: Credentials) -> None:
        """Have the next request renew them, unless another has done so since."""
        if credentials is self._credentials:
            self._credentials = credentials._replace(renew_at=0)

    async def _renewed(self) -> Credentials:
        try:
            cluster, user = self._read()
            if cluster.server.rstrip("/") != self.server:
                raise CredentialsError(
                    f"the context now leads to {cluster.server}; restart to go there"
                )
            return await load_credentials(cluster, user)
        except CredentialsError as error:
            log.warning("Cannot renew the credentials", error=str(error))
            return self._credentials._replace(renew_at=time.time() + _RETRY_INTERVAL)


def _service_account() -> tuple[Cluster, User]:
    configuration = Configuration()
    try:
        load_incluster_config(configuration)
    except (ConfigException, OSError) as error:
        raise CredentialsError(f"cannot use the pod's service account: {error}") from error
    cluster = Cluster(str(configuration.host), certificate_authority=SERVICE_CERT_FILENAME)
    return cluster, User(token_file=SERVICE_TOKEN_FILENAME)


def _check_url(server: str) -> None:
    try:
        url = urlsplit(server)
        valid = server.startswith(("http://", "https://")) and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise CredentialsError(f"the cluster's server {server!r} is not like https://HOST:PORT")
