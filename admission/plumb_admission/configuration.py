"""What the MutatingWebhookConfiguration should say."""

from base64 import b64decode, b64encode
from collections.abc import Collection
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from plumb_admission.flags import AdmissionFlags
from plumb_admission.review.autoscalers import REVIEWERS

Webhook: TypeAlias = dict[str, Any]

WEBHOOK_NAME = "vpa.k8s.io"
NAME_LABEL = "kubernetes.io/metadata.name"


def webhooks(flags: AdmissionFlags, own_namespace: str) -> list[Webhook]:
    """Every default is spelled out, so that what the API server stores compares equal."""
    scope = []
    if flags.vpa_object_namespace:
        scope.append(_namespaces("In", flags.vpa_object_namespace))
    if flags.ignored_vpa_object_namespaces:
        scope.append(_namespaces("NotIn", *flags.ignored_vpa_object_namespaces))

    def webhook(name: str, failure_policy: str, *narrowed: dict[str, Any]) -> Webhook:
        expressions = [*scope, *narrowed]
        service = {"namespace": own_namespace, "name": flags.webhook_service, "port": 443}
        return {
            "name": name,
            "clientConfig": {"url": flags.url} if flags.register_by_url else {"service": service},
            "rules": _rules(),
            "namespaceSelector": {"matchExpressions": expressions} if expressions else {},
            "objectSelector": {},
            "matchPolicy": "Equivalent",
            "failurePolicy": failure_policy,
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
            "timeoutSeconds": flags.webhook_timeout_seconds,
            "admissionReviewVersions": ["v1"],
        }

    if not flags.webhook_failure_policy_fail:
        return [webhook(WEBHOOK_NAME, "Ignore")]
    # A webhook that is down must not be able to refuse its own replacement.
    return [
        webhook(WEBHOOK_NAME, "Fail", _namespaces("NotIn", own_namespace)),
        webhook(f"own-namespace.{WEBHOOK_NAME}", "Ignore", _namespaces("In", own_namespace)),
    ]


def _rules() -> list[dict[str, Any]]:
    def rule(group: str, version: str, plural: str, *operations: str) -> dict[str, Any]:
        return {
            "apiGroups": [group],
            "apiVersions": [version],
            "resources": [plural],
            "operations": list(operations),
            "scope": "*",
        }

    autoscalers = (rule(group, "*", plural, "CREATE", "UPDATE") for group, plural in REVIEWERS)
    return [rule("", "v1", "pods", "CREATE"), *autoscalers]


def _namespaces(operator: str, *names: str) -> dict[str, Any]:
    return {"key": NAME_LABEL, "operator": operator, "values": list(names)}


def _terms(webhook: Webhook) -> list[dict[str, Any]]:
    return list(webhook.get("namespaceSelector", {}).get("matchExpressions", ()))


def _names_left_out(term: dict[str, Any]) -> list[str]:
    return term["values"] if (term["key"], term["operator"]) == (NAME_LABEL, "NotIn") else []


def excluded_by(webhook: Webhook) -> set[str]:
    """Return the namespaces that its selector leaves out by name."""
    return {name for term in _terms(webhook) for name in _names_left_out(term)}


def corrected(stored: Webhook, wanted: Webhook, excluded_before: Collection[str]) -> Webhook:
    """Bring a stored webhook in line with the flags, and keep the filters that others have added.

    AKS adds terms on labels, and GKE Autopilot leaves out namespaces by name, as Plumb does. So a
    name is dropped only if it is among those that Plumb itself has `excluded_before`. Kept terms
    stay in their order, since a platform that orders them otherwise would write them back.
    """
    obsolete, own = set(excluded_before) - excluded_by(wanted), _terms(wanted)
    terms = []
    for term in _terms(stored):
        if names := _names_left_out(term):
            if kept := [name for name in names if name not in obsolete]:
                terms.append(term | {"values": kept})
        elif term["key"] != NAME_LABEL or term in own:
            terms.append(term)
    for term in own:
        if missing := [name for name in _names_left_out(term) if name not in excluded_by(stored)]:
            terms.append(term | {"values": missing})
        elif term["operator"] == "In" and term not in terms:
            terms.append(term)
    selector = stored.get("namespaceSelector", {}) | {"matchExpressions": terms}
    filters = {
        "namespaceSelector": {field: value for field, value in selector.items() if value},
        "objectSelector": stored.get("objectSelector", {}),
    }
    return stored | wanted | filters


def ca_bundle_of(webhook: Webhook) -> bytes:
    return b64decode(webhook["clientConfig"].get("caBundle", ""))


def with_ca_bundle(webhook: Webhook, bundle: bytes) -> Webhook:
    if not bundle:
        return webhook
    client = webhook["clientConfig"] | {"caBundle": b64encode(bundle).decode()}
    return webhook | {"clientConfig": client}


def host_of(webhook: Webhook) -> str:
    """Return the name that an API server expects in the certificate."""
    client = webhook["clientConfig"]
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urlsplit(client["url"]).hostname or ""
