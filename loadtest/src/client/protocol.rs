//! The calls that a load test makes, in each protocol.

use jitney_protocol::{
    InferRequest, InferResponse,
    headers::path_segment,
    oip,
    pb::{
        self,
        inference::{ModelMetadataRequest, RepositoryIndexRequest, RepositoryIndexResponse},
    },
    text::embeddings,
    tfs::{self, rest::Form},
};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};
use serde::{Deserialize, Serialize};

use super::{
    failure::{Cause, Failure},
    sockets::Client,
    transport::{Message, Reply},
};

/// The name of the one input of an embeddings request.
pub const TEXT_INPUT: &str = "input";
const MAX_DECODED_BYTES: usize = 1 << 30;

pub type Outputs = Vec<(String, Tensor)>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// The Open Inference Protocol over REST, in JSON
    #[default]
    #[value(alias = "rest")]
    Json,
    /// The same, with tensors as binary data in both directions
    Binary,
    /// The Open Inference Protocol over gRPC
    Grpc,
    /// TF Serving's REST API
    Tfs,
    /// OpenAI's embeddings API, with texts
    #[value(alias = "openai")]
    Embeddings,
}

impl Protocol {
    pub fn title(self) -> &'static str {
        match self {
            Self::Json => "REST JSON",
            Self::Binary => "REST binary",
            Self::Grpc => "gRPC",
            Self::Tfs => "TF Serving REST",
            Self::Embeddings => "OpenAI embeddings",
        }
    }

    /// The models that are ready. TF Serving's API has no such call, but a server may speak both.
    pub async fn models(self, client: &Client) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Entry {
            #[serde(alias = "id")]
            name: String,
        }
        #[derive(Deserialize)]
        struct List {
            data: Vec<Entry>,
        }
        let mut names: Vec<_> = if self == Self::Grpc {
            let request = RepositoryIndexRequest { ready: true, ..Default::default() };
            let reply = client.call(&client.grpc("RepositoryIndex", &request)).await?;
            let index: RepositoryIndexResponse =
                pb::decode(reply.body, MAX_DECODED_BYTES).map_err(malformed)?;
            index.models.into_iter().map(|model| model.name).collect()
        } else if self == Self::Embeddings {
            let reply = client.call(&client.get("/v1/models")).await?;
            let list: List = serde_json::from_slice(&reply.body).map_err(malformed)?;
            list.data.into_iter().map(|model| model.name).collect()
        } else {
            let reply = client.call(&client.post("/v2/repository/index", br#"{"ready":true}"#, None)).await?;
            let index: Vec<Entry> = serde_json::from_slice(&reply.body).map_err(malformed)?;
            index.into_iter().map(|model| model.name).collect()
        };
        // Each version has an entry.
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub async fn signature(self, client: &Client, model: &str) -> Result<Signature, Failure> {
        let segment = path_segment(model);
        let get = async |route: String| client.call(&client.get(&route)).await.map(|reply| reply.body);
        let signature = match self {
            Self::Json | Self::Binary => {
                oip::metadata::decode_metadata_json(&get(format!("/v2/models/{segment}")).await?)
            }
            Self::Tfs => tfs::metadata::decode_json(&get(format!("/v1/models/{segment}/metadata")).await?),
            Self::Grpc => {
                let request = ModelMetadataRequest { name: model.into(), ..Default::default() };
                let reply = client.call(&client.grpc("ModelMetadata", &request)).await?;
                pb::decode(reply.body, MAX_DECODED_BYTES).and_then(|it| oip::metadata::decode_metadata(&it))
            }
            // This API has no metadata.
            Self::Embeddings => {
                let inputs = vec![TensorSpec::from_wire(TEXT_INPUT, DataType::String, &[-1])];
                Ok(Signature { inputs, outputs: Vec::new() })
            }
        };
        signature.map_err(malformed)
    }

    pub fn encode(
        self,
        client: &Client,
        model: &str,
        mut request: InferRequest,
    ) -> Result<Message, jitney_protocol::Error> {
        let segment = path_segment(model);
        Ok(match self {
            Self::Json | Self::Binary => {
                let binary = self == Self::Binary;
                request.binary_outputs = binary;
                request.outputs.iter_mut().for_each(|output| output.binary = binary.then_some(true));
                let body = oip::rest::encode_request(&request, binary)?;
                client.post(&format!("/v2/models/{segment}/infer"), &body.bytes, body.json_length)
            }
            Self::Grpc => client.grpc("ModelInfer", &oip::grpc::encode_request(model, &request)),
            // The row form cannot hold an input that has no batch axis.
            Self::Tfs => {
                let body = tfs::rest::encode_request(&request, Form::Columnar)?;
                client.post(&format!("/v1/models/{segment}:predict"), &body, None)
            }
            Self::Embeddings => {
                client.post("/v1/embeddings", &embeddings::encode_request(model, &request.inputs[0].1)?, None)
            }
        })
    }

    /// A reply's outputs, sorted by name, since a server may write them in any order.
    pub fn decode(self, reply: &Reply, specs: &[TensorSpec]) -> Result<Outputs, Failure> {
        let named = |response: InferResponse<'_>| -> Outputs {
            response.outputs.into_iter().map(|output| (output.name.into_owned(), output.tensor)).collect()
        };
        let outputs = match self {
            Self::Json | Self::Binary => {
                oip::rest::decode_response(&reply.body, reply.json_length).map(named)
            }
            Self::Grpc => pb::decode(reply.body.clone(), MAX_DECODED_BYTES)
                .and_then(oip::grpc::decode_response)
                .map(named),
            Self::Tfs => tfs::rest::decode_response(&reply.body, specs),
            Self::Embeddings => {
                embeddings::decode_response(&reply.body).map(|it| vec![("embedding".into(), it)])
            }
        };
        let mut outputs = outputs.map_err(malformed)?;
        if outputs.is_empty() {
            return Err(malformed("it has no outputs"));
        }
        outputs.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(outputs)
    }
}

fn malformed(problem: impl ToString) -> Failure {
    Cause::MalformedReply.because(problem.to_string())
}
