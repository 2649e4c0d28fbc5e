apiVersion: v1
kind: Service
metadata:
  name: jitney
  labels:
    app.kubernetes.io/name: jitney
spec:
  selector:
    app.kubernetes.io/name: jitney
  # Jitney takes both on one port. A gateway or a mesh needs a port for each, to know which to speak.
  ports:
    - name: http
      port: 8000
      targetPort: inference
      appProtocol: http
    - name: grpc
      port: 8001
      targetPort: inference
      appProtocol: kubernetes.io/h2c
