"""Label selectors and node selectors."""

from collections.abc import Mapping

from plumb_common.objects.meta import Wire


class Requirement(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return (self.operator == "Gt" and excess > 0) or (self.operator == "Lt" and excess < 0)


class LabelSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        pairs = (self.match_labels or {}).items()
        return (*(Requirement(k, "In", (v,)) for k, v in pairs), *self.match_expressions)


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
