{{- $tls := .Values.webhook.tls }}
{{- if and (include "plumb.hasWebhook" .) (eq $tls.mode "certManager") }}
{{- if not $tls.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "plumb.metadata" (dict "root" . "name" "vpa-webhook-self-signed") }}
spec:
  selfSigned: {}
---
# A lasting CA, so that renewing the serving certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "plumb.metadata" (dict "root" . "name" "vpa-webhook-ca") }}
spec:
  isCA: true
  commonName: vpa-webhook-ca
  secretName: vpa-webhook-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: vpa-webhook-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "plumb.metadata" (dict "root" . "name" "vpa-webhook-ca") }}
spec:
  ca: {secretName: vpa-webhook-ca}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "plumb.metadata" (dict "root" . "name" "vpa-webhook") }}
spec:
  secretName: {{ (include "plumb.mountedCertificate" . | fromYaml).secretName }}
  dnsNames: [vpa-webhook.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $tls.certManager.issuerRef | default (dict "name" "vpa-webhook-ca") | toJson }}
{{- end }}
