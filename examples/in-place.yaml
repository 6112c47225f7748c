# Running pods are resized without a restart, within bounds, and evicted only if that fails.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: web
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updatePolicy:
    updateMode: InPlaceOrRecreate
  resourcePolicy:
    containerPolicies:
      - containerName: "*"
        minAllowed: {cpu: 50m, memory: 64Mi}
        maxAllowed: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:  # What the pods use in `plumb sandbox`.
        sandbox.plumb.autoscaling/cpu: 500m
        sandbox.plumb.autoscaling/memory: 400Mi
    spec:
      containers:
        - name: server
          image: nginx:stable
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
