apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cpu
images:
  # This image sets JITNEY_DEVICE=cuda:0.
  - name: jitney
    newTag: 0.1.0-gpu
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: jitney
      spec:
        template:
          spec:
            containers:
              - name: jitney
                resources:
                  limits:
                    memory: 8Gi
                    nvidia.com/gpu: 1
