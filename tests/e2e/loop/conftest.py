from tests.e2e.updater.conftest import pod_watch, scenarios, stage  # noqa: F401
