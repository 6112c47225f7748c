{{- with $service := get (include "plumb.services" . | fromYaml) "admission-controller" }}
apiVersion: v1
kind: Service
{{ include "plumb.metadata" (dict "root" $ "service" $service "name" "vpa-webhook") }}
spec:
  selector: {{- include "plumb.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- end }}
