{{- /*
GKE admits a pod of a system priority class only in kube-system, or where a ResourceQuota covers the
class. This quota is that permit. It is too large to limit anything.
*/}}
{{- $classes := list }}
{{- range include "plumb.services" . | fromYaml }}
  {{- if hasPrefix "system-" (.priorityClassName | default "") }}
    {{- $classes = append $classes .priorityClassName }}
  {{- end }}
{{- end }}
{{- if and $classes (ne .Release.Namespace "kube-system") }}
apiVersion: v1
kind: ResourceQuota
{{ include "plumb.metadata" (dict "root" . "name" (print .Release.Name "-critical-pods")) }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq $classes | toJson }}}
{{- end }}
