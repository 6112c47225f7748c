"""Another webhook, which adds a container to the pods labelled INJECT."""

import json
import time
from base64 import b64encode
from contextlib import asynccontextmanager

from aiohttp import web

from plumb_admission.tls.certificates import issue
from plumb_admission.tls.contexts import TlsOptions
from plumb_common.times import DAY
from tests.support import webhook
from tests.support.manifests import container

INJECT = {"inject": "yes"}


@asynccontextmanager
async def sidecar_injector(sandbox):
    """A service mesh's webhook, named so that it runs after ours."""

    async def inject(request):
        review = await request.json()
        sidecar = container("proxy", "100m/100Mi")
        patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])
        response = {"uid": review.pop("request")["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = b64encode(patch.encode()).decode()
        return web.json_response(review | {"response": response})

    app, identity = web.Application(), issue(["127.0.0.1"], time.time(), DAY)
    app.router.add_post("/", inject)
    runner, port = web.AppRunner(app, shutdown_timeout=0), sandbox.host.free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=TlsOptions().context(identity)).start()
    configuration = webhook.configuration(port, identity.ca_bundle, "z-injector")
    configuration["webhooks"][0]["objectSelector"] = {"matchLabels": INJECT}
    await sandbox.api.create(configuration)
    yield
    await runner.cleanup()
