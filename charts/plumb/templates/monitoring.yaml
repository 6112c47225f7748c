{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.serviceMonitor.enabled }}
{{- range $service := include "plumb.services" . | fromYaml }}
---
apiVersion: v1
kind: Service
{{ include "plumb.metadata" (dict "root" $ "service" $service "name" (print .name "-metrics")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "plumb.releaseSelector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
  ports:
    - {name: prometheus, port: {{ .metricsPort }}, targetPort: prometheus}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "plumb.metadata" (dict "root" . "name" "plumb" "labels" $monitoring.serviceMonitor.labels) }}
spec:
  # The dashboards and alerts expect each job to bear its service's name.
  jobLabel: app
  selector:
    matchLabels: {{- include "plumb.releaseSelector" . | nindent 6 }}
  endpoints:
    - port: prometheus
      interval: {{ $monitoring.serviceMonitor.interval }}
      # `namespace` and `container` name the workload's, not the scraped pod's.
      honorLabels: true
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "plumb.metadata" (dict "root" . "name" "plumb" "labels" $monitoring.prometheusRule.labels) }}
spec:
  groups:
    {{- $services := include "plumb.services" . | fromYaml }}
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if or (eq .name "plumb") (hasKey $services (trimPrefix "plumb-" .name)) }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- if $monitoring.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "plumb.metadata" (merge (dict "root" $ "name" (base $path | trimSuffix ".json")) $monitoring.dashboards) }}
data: {{- ($.Files.Glob $path).AsConfig | nindent 2 }}
{{- end }}
{{- end }}
