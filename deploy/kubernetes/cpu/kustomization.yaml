apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
images:
  # Add `newName` to say where you pushed it.
  - name: jitney
    newTag: 0.1.0
