# Three times the CPU while a pod starts, taken back in place 10 seconds after it is Ready.
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  name: billing
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: billing}
  updatePolicy:
    updateMode: InPlaceOrRecreate
  startupBoost:
    cpu: {type: Factor, factor: 3, durationSeconds: 10}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: {app: billing}
  template:
    metadata:
      labels: {app: billing}
      annotations:  # How the pods behave in `plumb sandbox`.
        sandbox.plumb.autoscaling/cpu: 200m
        sandbox.plumb.autoscaling/memory: 600Mi
        sandbox.plumb.autoscaling/ready-after: "5"
    spec:
      containers:
        - name: app
          image: tomcat:10
          resources:
            requests: {cpu: 250m, memory: 768Mi}
