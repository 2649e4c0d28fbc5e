apiVersion: apps/v1
kind: Deployment
metadata:
  name: jitney
  labels:
    app.kubernetes.io/name: jitney
spec:
  # There is no `replicas`, or each apply would undo the autoscaler's choice.
  selector:
    matchLabels:
      app.kubernetes.io/name: jitney
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jitney
    spec:
      # The shutdown delay, the shutdown grace, and 5 s to spare.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: jitney
      containers:
        - name: jitney
          image: jitney
          args:
            - serve
            - /models
            - --host=0.0.0.0
            - --port=8000
            - --metrics-port=8002
            - --shutdown-delay=10s
            - --shutdown-grace=30s
            # A Service balances connections, so a new replica gets no traffic until callers reconnect.
            - --max-connection-age=1m
            - --log-format=json
          env:
            - name: TMPDIR
              value: /tmp
          ports:
            - name: inference
              containerPort: 8000
            - name: metrics
              containerPort: 8002
          # The metrics port stays plain and open when the main one gets TLS and keys.
          readinessProbe:
            httpGet:
              path: /v2/health/ready
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
          # It passes while models load, so no start-up probe is needed.
          livenessProbe:
            httpGet:
              path: /v2/health/live
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          # The number of workers, the memory budget and `model_memory` follow the limits.
          resources:
            limits:
              cpu: "4"
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: jitney-models
            readOnly: true
        # Holds hub downloads, and private copies of each serving version.
        - name: tmp
          emptyDir: {}
