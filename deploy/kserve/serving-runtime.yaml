apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: jitney
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # Not selected automatically, so installing it moves no existing service.
    - name: onnx
      version: "1"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: jitney:0.1.0
      # The two times add up to less than a pod's default grace period of 30 s.
      args:
        - serve
        - /mnt/models
        - --host=0.0.0.0
        - --port=8080
        - --shutdown-delay=10s
        - --shutdown-grace=15s
        - --log-format=json
      env:
        - name: TMPDIR
          value: /tmp
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
        periodSeconds: 2
        timeoutSeconds: 2
      livenessProbe:
        httpGet:
          path: /v2/health/live
          port: 8080
        periodSeconds: 10
        timeoutSeconds: 5
      resources:
        requests:
          cpu: "4"
          memory: 4Gi
        limits:
          cpu: "4"
          memory: 4Gi
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - name: tmp
          mountPath: /tmp
  volumes:
    - name: tmp
      emptyDir: {}
