# For a workload that minds restarts: extra headroom, evictions only to grow and only at night,
# one pod at a time, and a sidecar that is left alone.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: cache
  annotations:
    plumb.autoscaling/recommendation-margin-fraction: "0.3"
    plumb.autoscaling/memory-limit-policy: never-lower
    plumb.autoscaling/update-windows: Mon-Fri 22:00-06:00 Europe/Berlin
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: cache}
  updatePolicy:
    updateMode: Recreate
    evictionRequirements:
      - resources: [cpu, memory]
        changeRequirement: TargetHigherThanRequests
  resourcePolicy:
    containerPolicies:
      - containerName: exporter
        mode: "Off"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cache
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: cache}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
spec:
  replicas: 3
  serviceName: cache
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
      annotations:  # What the container named redis uses in `plumb sandbox`.
        sandbox.plumb.autoscaling/cpu.redis: 300m
        sandbox.plumb.autoscaling/memory.redis: 900Mi
    spec:
      containers:
        - name: redis
          image: redis:7
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
        - name: exporter
          image: oliver006/redis_exporter
          resources:
            requests: {cpu: 10m, memory: 32Mi}
