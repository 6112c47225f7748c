{{- /* The rules are in _rules.tpl. */}}
{{- $statusNamespace := get .Values.flags "status-config-map-namespace" | default "kube-system" }}
{{- $statusScope := dict "namespace" $statusNamespace }}
{{- if and (eq $statusNamespace "kube-system") (ne .Release.Namespace "kube-system") }}
  {{- /* GKE Autopilot refuses a Role in kube-system. The rule still names the one ConfigMap. */}}
  {{- $statusScope = dict "clusterScoped" true }}
{{- end }}
{{- range $service := include "plumb.services" . | fromYaml }}
{{- $context := dict "root" $ "service" $service }}
{{- $name := printf "%s-%s" $.Release.Name .name }}
{{- $roles := dict
  "cluster" (dict "name" $name "clusterScoped" true)
  "ownNamespace" (dict "name" $name)
}}
{{- if .sizesPods }}
  {{- $_ := set $roles "nodeGroups" (merge (dict "name" (print $name "-node-groups")) $statusScope) }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "plumb.metadata" (merge (dict "annotations" .serviceAccountAnnotations) $context) }}
{{- range $rules, $role := $roles }}
{{- $kind := hasKey $role "clusterScoped" | ternary "ClusterRole" "Role" }}
{{- $metadata := include "plumb.metadata" (merge $role $context) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- include (print "plumb.rules." $rules) $context | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $service.name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
