"""The chart's CustomResourceDefinitions."""

from pathlib import Path

import yaml

from plumb_sandbox.api import Api, Object
from plumb_sandbox.waiting import eventually

_PACKAGE = Path(__file__).parent


def definitions() -> list[Object]:
    # A wheel carries a copy of the chart's folder; a checkout has only the original.
    packaged = _PACKAGE / "chart_crds"
    folder = packaged if packaged.is_dir() else _PACKAGE.parents[1] / "charts/plumb/crds"
    return [
        definition
        for path in sorted(folder.glob("*.yaml"))
        for definition in yaml.safe_load_all(path.read_text())
        if definition
    ]


async def install_crd(api: Api, definition: Object) -> None:
    """Apply a CRD and wait until its objects can be listed."""
    await api.apply(definition)
    spec = definition["spec"]
    kind = f"{spec['names']['kind']}.{spec['group']}"
    await eventually(lambda: api.list(kind), lambda _: True, what=f"{kind} to be served")
