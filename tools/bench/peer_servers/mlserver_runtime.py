"""An MLServer runtime. MLServer joins the requests and cuts the reply itself."""

import mlserver
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse
from shared_model import Model


class Runtime(mlserver.MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self.model = Model()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        arrays = {tensor.name: NumpyCodec.decode_input(tensor) for tensor in payload.inputs}
        output = self.model.run([arrays[name] for name in self.model.input_names])
        encoded = NumpyCodec.encode_output(self.model.output_name, output)
        return InferenceResponse(model_name=self.name, outputs=[encoded])
