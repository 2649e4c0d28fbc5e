apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: jitney
  labels:
    app.kubernetes.io/name: jitney
spec:
  maxUnavailable: 1
  # A replica whose model does not load must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: jitney
