# An example. The volume holds a model repository, such as resnet/1/model.onnx.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    model:
      runtime: jitney
      modelFormat:
        name: onnx
      protocolVersion: v2
      storageUri: pvc://jitney-models/
