from pathlib import Path

import yaml

from plumb_sandbox import ADMISSION, eventually

EXAMPLES = Path(__file__).parents[3] / "examples"


async def test_the_api_server_and_the_webhook_accept_every_example(sandbox, api, namespace, launch):
    await launch(ADMISSION, "--webhook-failure-policy-fail")
    await eventually(lambda: api.list("MutatingWebhookConfiguration"))
    written = [
        document
        for path in EXAMPLES.glob("*.yaml")
        for document in yaml.safe_load_all(path.read_text())
    ]

    applied = await sandbox.run(
        "kubectl", "apply", "-n", namespace, "-f", EXAMPLES, "--warnings-as-errors"
    )

    assert applied.stdout.count(" created\n") == len(written) > 0
    for vpa in await api.list("VerticalPodAutoscaler", namespace):
        target = vpa["spec"]["targetRef"]
        assert await api.find(target["kind"], target["name"], namespace)
