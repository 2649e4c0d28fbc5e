//! Refuses the steps and options of `sentence-transformers` that Jitney would otherwise leave out.

use serde_json::Value;

use super::{
    choice::NoText,
    files::{Files, MODEL_CONFIG, MODULES, SENTENCE_CONFIG, Steps, TRANSFORMER_CONFIG, short_name},
};

/// Steps that Jitney does itself, or that do nothing outside training.
const OWN_STEPS: [&str; 5] = ["Transformer", "CLIPModel", "Pooling", "Normalize", "Dropout"];
/// Steps that only transform vectors, so an export with a sentence vector holds them.
const EXPORTED_STEPS: [&str; 6] =
    ["Dense", "LayerNorm", "WeightedLayerPooling", "WordWeights", "CNN", "LSTM"];
/// Keys of the `Transformer` step that are honoured elsewhere, or whose effect is in the exported graph.
const HANDLED_KEYS: [&str; 11] = [
    "max_seq_length",
    "do_lower_case",
    "tokenizer_args",
    "processor_kwargs",
    "model_args",
    "model_kwargs",
    "config_args",
    "config_kwargs",
    "module_output_name",
    "unpad_inputs",
    "backend",
];

impl Steps {
    /// Refuses what would change the tokens, or the kind of answer, whatever the graph holds.
    pub fn check(&self) -> Result<(), NoText> {
        let is_known = |class: &str| {
            let name = short_name(class);
            class.starts_with("sentence_transformers.")
                && (OWN_STEPS.contains(&name) || EXPORTED_STEPS.contains(&name))
        };
        if let Some(class) = self.classes().find(|class| !is_known(class)) {
            return Err(NoText::unsupported(MODULES, format_args!("the step `{class}`")));
        }
        let kind = self.sentence["model_type"].as_str();
        if let Some(kind) = kind.filter(|kind| !["SentenceTransformer", "CrossEncoder"].contains(kind)) {
            return Err(NoText::unsupported(SENTENCE_CONFIG, format_args!("the `model_type` {kind}")));
        }
        match self.transformer.as_object().into_iter().flatten().find(|(key, value)| !is_handled(key, value))
        {
            Some((key, value)) => {
                Err(NoText::unsupported(TRANSFORMER_CONFIG, format_args!("`{key}` set to {value}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses the steps that come after the tokens' vectors, for a graph that ends there.
    pub fn check_only_pooling_is_left(&self) -> Result<(), NoText> {
        match self.classes().map(short_name).find(|name| !OWN_STEPS.contains(name)) {
            Some(name) => Err(NoText::Refused(format!(
                "its {MODULES} has a {name} step, which is not in its ONNX file; export it with all its steps, \
                 as an output `sentence_embedding`, which `jitney export` does for a model on the hub"
            ))),
            None => Ok(()),
        }
    }

    /// Whether vectors are normalised by default. They are, as in OpenAI's API, unless the model has no `Normalize`
    /// step and its similarity is not cosine, since normalising would then change the ranking.
    pub fn normalises(&self) -> bool {
        let similarity = self.sentence["similarity_fn_name"].as_str();
        self.has("Normalize") || similarity.is_none_or(|name| name == "cosine")
    }
}

fn is_handled(key: &str, value: &Value) -> bool {
    match key {
        _ if value.is_null() || value.as_object().is_some_and(|it| it.is_empty()) => true,
        "transformer_task" => value == "feature-extraction" || value == "sequence-classification",
        // A `message` entry puts every text through a chat template.
        "modality_config" => {
            let output = value["text"]["method_output_name"].as_str();
            let is_usual = output.is_some_and(|name| ["last_hidden_state", "logits"].contains(&name));
            value["message"].is_null() && (is_usual || value["text"]["method"] == "get_text_features")
        }
        _ => HANDLED_KEYS.contains(&key),
    }
}

impl Files {
    /// A request chooses between a cross-encoder's logit and its sigmoid, so any other activation is refused.
    pub fn check_activation(&self) -> Result<(), NoText> {
        let config = &self.model_config;
        let places = [
            (SENTENCE_CONFIG, &self.steps.sentence["activation_fn"]),
            (MODEL_CONFIG, &config["sentence_transformers"]["activation_fn"]),
            (MODEL_CONFIG, &config["sbert_ce_default_activation_function"]),
        ];
        match places.into_iter().find_map(|(file, class)| Some((file, short_name(class.as_str()?)))) {
            None | Some((_, "Identity" | "Sigmoid")) => Ok(()),
            Some((file, name)) => Err(NoText::unsupported(file, format_args!("the activation {name}"))),
        }
    }
}
