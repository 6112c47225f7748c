"""Prints docs/flags.md from the flags that the services declare."""

from collections.abc import Mapping

from plumb_admission.flags import AdmissionFlags
from plumb_common.flags import Flag, declared_flags
from plumb_common.runtime.common_flags import KlogFlags
from plumb_common.settings import PREFIX, SETTINGS
from plumb_recommender.flags import RecommenderFlags
from plumb_updater.flags import UpdaterFlags

SERVICES = {
    "vpa-recommender": RecommenderFlags,
    "vpa-updater": UpdaterFlags,
    "vpa-admission-controller": AdmissionFlags,
}

_INTRODUCTION = f"""\
# Flags and settings

<!-- Generated from the code by `make reference`. -->

Flags are spelled as in Go: `--flag=false`, `--v=4`, `1m30s`, and also `8d`.
A setting is both a flag and the annotation `{PREFIX}NAME`; see
[configuration](configuration.md).
"""


def _table(title: str, prefix: str, flags: Mapping[str, Flag]) -> str:
    rows = [f"## {title}", "", "| Name | Default | Meaning |", "|---|---|---|"]
    for name, flag in flags.items():
        default = f"`{flag.default}`" if flag.default else ""
        notes = ["Repeatable"] * flag.repeatable + ["Per container"] * flag.per_container
        meaning = ". ".join([flag.help, *notes]).replace("|", "\\|")
        rows.append(f"| `{prefix}{name}` | {default} | {meaning} |")
    return "\n".join(rows) + "\n"


def render() -> str:
    klog = {name for name, flag in declared_flags(KlogFlags) if flag.ignored}
    services = {
        service: {n: f for n, f in declared_flags(flags) if n not in SETTINGS and n not in klog}
        for service, flags in SERVICES.items()
    }
    first, *others = services.values()
    common = {n: f for n, f in first.items() if all(other.get(n) == f for other in others)}
    sections = [
        _INTRODUCTION,
        _table("Settings", "", SETTINGS),
        _table("All services", "--", common),
    ]
    sections.append(
        "klog's flags are accepted and have no effect, which is logged once: "
        + ", ".join(f"`--{name}`" for name in sorted(klog))
        + ".\n"
    )
    for service, flags in services.items():
        settings = [f"`--{n}`" for n, _ in declared_flags(SERVICES[service]) if n in SETTINGS]
        own = {name: flag for name, flag in flags.items() if name not in common}
        sections += [_table(service, "--", own), f"Settings it reads: {', '.join(settings)}.\n"]
    return "\n".join(sections)


if __name__ == "__main__":
    print(render(), end="")
