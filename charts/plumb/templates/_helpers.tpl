{{/*
The enabled services by component: each one's fixed facts, over its values, over allServices.
The names are upstream VPA's, whatever the release is called.
*/}}
{{- define "plumb.services" -}}
{{- $facts := dict
  "recommender" (dict "component" "recommender" "metricsPort" 8942 "lease" "vpa-recommender-lease" "elected" true)
  "updater" (dict "component" "updater" "metricsPort" 8943 "lease" "vpa-updater" "elected" true "sizesPods" true)
  "admissionController" (dict "component" "admission-controller" "metricsPort" 8944 "lease" "vpa-admission-controller" "webhook" true "sizesPods" true)
}}
{{- $services := dict }}
{{- range $key, $fixed := $facts }}
  {{- $service := mergeOverwrite (deepCopy $.Values.allServices) (get $.Values $key) $fixed }}
  {{- $_ := set $service "name" (print "vpa-" $fixed.component) }}
  {{- if $service.enabled }}
    {{- $_ := set $services $fixed.component $service }}
  {{- end }}
{{- end }}
{{- toYaml $services }}
{{- end }}

{{/*
The services again, once for each Deployment. Shard 0 has the service's own name and Lease, so going
from one shard to several, or back, replaces neither.
*/}}
{{- define "plumb.instances" -}}
{{- range $service := include "plumb.services" . | fromYaml }}
{{- range $shard := until (ternary (int $.Values.shards) 1 (hasKey $service "elected")) }}
{{- $suffix := ternary "" (printf "-%d" $shard) (eq $shard 0) }}
- {{ merge (dict "instance" (print $service.name $suffix) "shard" (toString $shard) "ownLease" (print $service.lease $suffix)) $service | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Not empty if the webhook is installed. */}}
{{- define "plumb.hasWebhook" -}}
{{- if hasKey (include "plumb.services" . | fromYaml) "admission-controller" }}true{{ end }}
{{- end }}

{{- define "plumb.releaseSelector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "plumb.labels" -}}
{{ include "plumb.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a service. Upstream's selector, since that of a Deployment can never change. */}}
{{- define "plumb.selector" -}}
app: {{ .instance | default .name }}
{{- end }}

{{/* Takes root and, optionally, service and labels. */}}
{{- define "plumb.objectLabels" -}}
{{- $labels := include "plumb.labels" .root | fromYaml }}
{{- with .service }}
  {{- $labels = merge $labels (include "plumb.selector" . | fromYaml) (dict "app.kubernetes.io/component" .component) }}
{{- end }}
{{- toYaml (merge $labels (.labels | default dict)) }}
{{- end }}

{{/*
Takes root and, optionally, service, name (else the service's), namespace (else the release's),
clusterScoped, labels and annotations.
*/}}
{{- define "plumb.metadata" -}}
metadata:
  name: {{ .name | default (.service).instance | default (.service).name }}
  {{- if not .clusterScoped }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "plumb.objectLabels" . | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/*
Takes a service. The timings are here and not in values.yaml, whose new keys `helm upgrade
--reuse-values` leaves out. /health-check answers once Python has imported the service, which takes
minutes on a starved node. It does not wait for the caches, so a large cluster needs no more time.
*/}}
{{- define "plumb.probes" -}}
{{- $health := dict "path" "/health-check" "port" "prometheus" }}
{{- $ready := dict "path" "/ready" "port" "prometheus" }}
{{- $probes := dict
  "startupProbe" (dict "httpGet" $health "periodSeconds" 5 "timeoutSeconds" 5 "failureThreshold" 180)
  "livenessProbe" (dict "httpGet" $health "periodSeconds" 10 "timeoutSeconds" 10 "failureThreshold" 6)
  "readinessProbe" (dict "httpGet" $ready "periodSeconds" 5 "timeoutSeconds" 5 "failureThreshold" 3)
}}
{{- toYaml (mergeOverwrite $probes (pick . "startupProbe" "livenessProbe" "readinessProbe")) }}
{{- end }}

{{/*
Takes root and service. OpenShift refuses the default user. Elsewhere it is named, since the kubelet
does not start an image whose own user is root or a name under runAsNonRoot.
*/}}
{{- define "plumb.podSecurityContext" -}}
{{- $context := deepCopy (.service.podSecurityContext | default dict) }}
{{- if .root.Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- range $key := list "runAsUser" "runAsGroup" }}
    {{- if eq (get $context $key | int) 65534 }}{{ $_ := unset $context $key }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $context }}
{{- end }}

{{- define "plumb.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}{{ $image.repository }}@{{ $image.digest }}
{{- else }}{{ $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* The Secret in which the webhook keeps a certificate of its own making; else empty. */}}
{{- define "plumb.selfManagedSecret" -}}
{{- if eq .Values.webhook.tls.mode "selfManaged" }}plumb-webhook-tls{{ end }}
{{- end }}

{{/* The volume source of a certificate that the webhook does not make itself; else empty. */}}
{{- define "plumb.mountedCertificate" -}}
{{- $tls := .Values.webhook.tls }}
{{- $secret := dict "name" "vpa-webhook-tls" "keys" (dict "ca" "ca.crt" "certificate" "tls.crt" "privateKey" "tls.key") }}
{{- if eq $tls.mode "existingSecret" }}
  {{- $secret = $tls.existingSecret }}
{{- end }}
{{- if ne $tls.mode "selfManaged" -}}
secretName: {{ required "webhook.tls.mode existingSecret needs webhook.tls.existingSecret.name" $secret.name | quote }}
items:
  - {key: {{ quote $secret.keys.ca }}, path: caCert.pem}
  - {key: {{ quote $secret.keys.certificate }}, path: serverCert.pem}
  - {key: {{ quote $secret.keys.privateKey }}, path: serverKey.pem}
{{- end }}
{{- end }}
