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
use jitney_tensor::{Signature, Tensor, TensorSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    failure::{Cause, Failure},
    fields,
    http1::{Body, JSON},
    sockets::Client,
    transport::{Message, Reply},
};

const MAX_DECODED_BYTES: usize = 1 << 30;

pub type Outputs = Vec<(String, Tensor)>;

/// What a request carries, before a protocol wraps it.
pub enum Payload {
    Tensors(InferRequest),
    /// To rerank, the first is the query.
    Texts(Vec<String>),
    /// It is sent as it is.
    Body {
        bytes: Vec<u8>,
        content_type: &'static str,
        rows: usize,
    },
}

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
    /// A query and texts, to /models/NAME/rerank
    Rerank,
    /// Texts to label, to /models/NAME/predict
    Classify,
    /// A picture to label, to /models/NAME/predict
    ClassifyImage,
    /// A picture to embed, to /models/NAME/embed
    EmbedImage,
    /// Rows of a table, to /models/NAME/invocations
    Records,
    /// The lines of --input, posted as they are to the URL itself
    Raw,
}

impl Protocol {
    pub fn title(self) -> &'static str {
        match self {
            Self::Json => "REST JSON",
            Self::Binary => "REST binary",
            Self::Grpc => "gRPC",
            Self::Tfs => "TF Serving REST",
            Self::Embeddings => "OpenAI embeddings",
            Self::Rerank => "Reranking",
            Self::Classify => "Text classification",
            Self::ClassifyImage => "Image classification",
            Self::EmbedImage => "Image embeddings",
            Self::Records => "Records",
            Self::Raw => "Raw requests",
        }
    }

    pub fn takes_tensors(self) -> bool {
        matches!(self, Self::Json | Self::Binary | Self::Grpc | Self::Tfs)
    }

    pub fn takes_texts(self) -> bool {
        matches!(self, Self::Embeddings | Self::Rerank | Self::Classify)
    }

    pub fn takes_pictures(self) -> bool {
        matches!(self, Self::ClassifyImage | Self::EmbedImage)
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
            let request = client.post("/v2/repository/index", Body::json(br#"{"ready":true}"#));
            let reply = client.call(&request).await?;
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
            Self::Json | Self::Binary | Self::Records => {
                oip::metadata::decode_metadata_json(&get(format!("/v2/models/{segment}")).await?)
            }
            Self::Tfs => tfs::metadata::decode_json(&get(format!("/v1/models/{segment}/metadata")).await?),
            Self::Grpc => {
                let request = ModelMetadataRequest { name: model.into(), ..Default::default() };
                let reply = client.call(&client.grpc("ModelMetadata", &request)).await?;
                pb::decode(reply.body, MAX_DECODED_BYTES).and_then(|it| oip::metadata::decode_metadata(&it))
            }
            // Their requests do not depend on the model's tensors.
            _ => Ok(Signature::default()),
        };
        signature.map_err(malformed)
    }

    pub fn encode(
        self,
        client: &Client,
        model: &str,
        payload: Payload,
    ) -> Result<Message, jitney_protocol::Error> {
        let route = self.route(client, model);
        let post_json = |bytes: &[u8]| client.post(&route, Body::json(bytes));
        Ok(match (self, payload) {
            (Self::Grpc, Payload::Tensors(request)) => {
                client.grpc(&route, &oip::grpc::encode_request(model, &request))
            }
            // The row form cannot hold an input that has no batch axis.
            (Self::Tfs, Payload::Tensors(request)) => {
                post_json(&tfs::rest::encode_request(&request, Form::Columnar)?)
            }
            (Self::Records, Payload::Tensors(request)) => {
                post_json(&tfs::rest::encode_request(&request, Form::Row)?)
            }
            (_, Payload::Tensors(mut request)) => {
                let binary = self == Self::Binary;
                request.binary_outputs = binary;
                request.outputs.iter_mut().for_each(|output| output.binary = binary.then_some(true));
                let body = oip::rest::encode_request(&request, binary)?;
                let content_type = if body.json_length.is_some() { "application/octet-stream" } else { JSON };
                client.post(&route, Body { bytes: &body.bytes, content_type, json_length: body.json_length })
            }
            (Self::Rerank, Payload::Texts(texts)) => {
                post_json(json!({ "query": texts[0], "texts": texts[1..] }).to_string().as_bytes())
            }
            // A flat list of two texts would be one pair.
            (Self::Classify, Payload::Texts(texts)) => {
                post_json(json!({ "inputs": Vec::from_iter(texts.chunks(1)) }).to_string().as_bytes())
            }
            (_, Payload::Texts(texts)) => {
                let texts =
                    Tensor::from_strings(&[texts.len()], &texts).expect("there is a text for each row");
                post_json(&embeddings::encode_request(model, &texts)?)
            }
            (_, Payload::Body { bytes, content_type, .. }) => {
                client.post(&route, Body { bytes: &bytes, content_type, json_length: None })
            }
        })
    }

    /// What follows the URL's path, or in gRPC the method's name.
    fn route(self, client: &Client, model: &str) -> String {
        let segment = path_segment(model);
        match self {
            Self::Json | Self::Binary => format!("/v2/models/{segment}/infer"),
            Self::Grpc => "ModelInfer".into(),
            Self::Tfs => format!("/v1/models/{segment}:predict"),
            Self::Embeddings => "/v1/embeddings".into(),
            Self::Rerank => format!("/models/{segment}/rerank"),
            Self::Classify | Self::ClassifyImage => format!("/models/{segment}/predict"),
            Self::EmbedImage => format!("/models/{segment}/embed"),
            Self::Records => format!("/models/{segment}/invocations"),
            Self::Raw => client.endpoint().rest.clone(),
        }
    }

    /// A reply's outputs, sorted by name, since a server may write them in any order. A reply that has no tensors
    /// gives its fields, apart from the `ignored`.
    pub fn decode(self, reply: &Reply, specs: &[TensorSpec], ignored: &[String]) -> Result<Outputs, Failure> {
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
            _ => Ok(fields::outputs(&reply.body, ignored)),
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
