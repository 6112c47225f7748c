{{- /* What the values schema cannot say. Renders nothing. */}}
{{- $readers := (.Files.Get "files/flags.yaml" | fromYaml).readers }}
{{- /* The chart's ports, Services and permissions depend on these. */}}
{{- $reserved := list
  "address" "bind-address" "kubeconfig" "port" "webhook-service" "webhook-config-name"
  "shard" "shards" "leader-elect" "leader-elect-resource-name" "leader-elect-resource-namespace"
  "status-lease-name" "status-lease-namespace"
  "admission-controller-status-lease-name" "admission-controller-status-lease-namespace"
  "client-ca-file" "tls-cert-file" "tls-private-key" "tls-secret-name"
}}
{{- range $name, $_ := .Values.flags }}
  {{- if has $name $reserved }}
    {{- fail (printf "flags.%s: the chart decides this one; see values.yaml, or use a service's extraArgs" $name) }}
  {{- else if not (hasKey $readers $name) }}
    {{- fail (printf "flags.%s: no service has this flag; write it as in docs/flags.md, without the dashes in front" $name) }}
  {{- end }}
{{- end }}

{{- if and (get .Values.flags "vpa-object-namespace") (get .Values.flags "ignored-vpa-object-namespaces") }}
  {{- fail "flags.vpa-object-namespace and flags.ignored-vpa-object-namespaces exclude each other" }}
{{- end }}

{{- with (include "plumb.services" . | fromYaml).updater }}
  {{- $waits := include "plumb.switch" (dict "root" $ "service" . "name" "use-admission-controller-status") }}
  {{- if and (ne $waits "false") (not (include "plumb.hasWebhook" $)) }}
    {{- fail "the updater does nothing without the webhook: enable admissionController, or disable updater too" }}
  {{- end }}
{{- end }}
