"""A bare webhook around the sizing function, so that patches meet the real admission order."""

import time
from base64 import b64encode

import msgspec
import pytest
from aiohttp import web

from plumb_admission.tls.certificates import issue
from plumb_admission.tls.contexts import TlsOptions
from plumb_common.objects.pod_wire import PODS
from plumb_common.sizing.context import SizingContext, SizingFlags
from plumb_common.sizing.patch import admission_patch
from plumb_common.sizing.result import Purpose
from plumb_sandbox import eventually
from tests.support import manifests, records, webhook


class Sizer:
    """Sizes the pods that have an entry in `autoscalers`, by namespace and name."""

    def __init__(self):
        self.context = SizingContext(records.cluster(), SizingFlags())
        self.autoscalers = {}
        self.sizings = {}

    async def review(self, request):
        asked = (await request.json())["request"]
        pod = records.decoded(PODS, asked["object"])
        response = {"uid": asked["uid"], "allowed": True}
        if autoscaler := self.autoscalers.get(key := (pod.namespace, pod.name)):
            sizing = self.sizings[key] = self.context.size(pod, autoscaler, Purpose.ADMISSION)
            patch = msgspec.json.encode(admission_patch(pod, sizing, autoscaler.name))
            response |= {"patchType": "JSONPatch", "patch": b64encode(patch).decode()}
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(kind | {"response": response})


@pytest.fixture(scope="module")
async def sizer(api, new_namespace):
    sizer, application = Sizer(), web.Application()
    application.router.add_post("/", sizer.review)
    runner = web.AppRunner(application, shutdown_timeout=0.1)
    await runner.setup()
    identity = issue(["127.0.0.1"], time.time(), 3600)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=TlsOptions().context(identity)).start()
    [(_, port)] = runner.addresses
    await api.create(webhook.configuration(port, identity.ca_bundle, "sizing"))
    namespace = await new_namespace("probe")
    sizer.autoscalers[namespace, "app"] = records.autoscaler("250m")
    await eventually(lambda: webhook.is_sized(api, manifests.pod(namespace)))
    yield sizer
    await api.delete("MutatingWebhookConfiguration", "sizing")
    await runner.cleanup()
