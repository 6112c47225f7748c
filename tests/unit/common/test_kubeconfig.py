"""tests/e2e/common/test_access.py holds the rest to kubectl."""

import json

import pytest

from plumb_common.kube.access import Access
from plumb_common.kube.errors import CredentialsError

EXEC_V1 = "client.authentication.k8s.io/v1"


@pytest.mark.parametrize(
    ("unfinished", "words"),
    [
        # As `kubectl config set-credentials --exec-command=true` writes it.
        ({"exec": {"command": "true", "args": None}}, "needs a command and an apiVersion"),
        ({"exec": {"apiVersion": EXEC_V1}}, "needs a command and an apiVersion"),
        (
            {"exec": {"command": "true", "apiVersion": EXEC_V1, "interactiveMode": "never"}},
            "interactiveMode 'never'",
        ),
        ({"auth-provider": {}}, "is not supported"),
    ],
)
async def test_a_faulty_user_fails_only_its_own_contexts(tmp_path, unfinished, words):
    users = {"good": {"token": "secret"}, "faulty": unfinished}
    config = {
        "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "it", "user": name}} for name in users],
    }
    (path := tmp_path / "config").write_text(json.dumps(config))
    credentials = await (await Access.load(str(path), "good")).credentials()
    assert credentials.headers == (("Authorization", "Bearer secret"),)
    with pytest.raises(CredentialsError, match=words):
        await Access.load(str(path), "faulty")
