# The safe first step: Plumb recommends and changes nothing. See it with `kubectl get vpa`.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: catalog
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: catalog}
  updatePolicy:
    updateMode: "Off"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog
spec:
  replicas: 2
  selector:
    matchLabels: {app: catalog}
  template:
    metadata:
      labels: {app: catalog}
      annotations:  # What the pods use in `plumb sandbox`. A real cluster ignores these.
        sandbox.plumb.autoscaling/cpu: 150m
        sandbox.plumb.autoscaling/memory: 300Mi
    spec:
      containers:
        - name: app
          image: nginx:stable
          resources:
            requests: {cpu: "1", memory: 2Gi}
