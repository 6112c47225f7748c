apiVersion: 1
providers:
  - name: plumb
    folder: Plumb
    type: file
    options: {path: /etc/grafana/dashboards}
