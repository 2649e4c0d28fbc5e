apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: jitney
  labels:
    app.kubernetes.io/name: jitney
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: jitney
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # It comes from the rule in ../prometheus-adapter.yaml.
    - type: Pods
      pods:
        metric:
          name: jitney_saturation
        target:
          type: AverageValue
          # Saturation stops at 1, so a higher target would also mean smaller steps up in a surge.
          averageValue: 700m
  behavior:
    scaleDown:
      policies:
        - type: Pods
          value: 1
          periodSeconds: 60
