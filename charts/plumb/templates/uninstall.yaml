{{- /*
The services create these objects themselves, so Helm would leave them behind. Naming each as a hook
has Helm delete it after an uninstall, when the services have lost the right to put it back.
No Job, image or permission is needed for that.
*/}}
{{- $hook := dict "root" $ "annotations" (dict
  "helm.sh/hook" "post-delete"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed"
) }}
{{- range $service := include "plumb.instances" . | fromYamlArray }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "plumb.metadata" (merge (dict "name" .ownLease) $hook) }}
{{- if .webhook }}
{{- if ne (include "plumb.switch" (dict "root" $ "service" $service "name" "register-webhook")) "false" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "plumb.metadata" (merge (dict "name" "vpa-webhook-config" "clusterScoped" true) $hook) }}
{{- end }}
{{- with include "plumb.selfManagedSecret" $ }}
---
apiVersion: v1
kind: Secret
{{ include "plumb.metadata" (merge (dict "name" .) $hook) }}
{{- end }}
{{- end }}
{{- end }}
