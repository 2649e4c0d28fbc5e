//! What a model's `config.json` says about its positions, its widths and its kind.

use serde_json::Value;

use super::{
    choice::{Chosen, ChosenBy},
    files::{Files, MODEL_CONFIG, TOKENIZER_CONFIG, TRANSFORMER_CONFIG},
};

/// `transformers` writes 10^30 for a length that it does not know.
const LONGEST: u64 = 1 << 20;
/// These number their positions from just past the padding token's id.
const OFFSET_POSITIONS: [&str; 13] = [
    "altclip_text_model",
    "camembert",
    "clap_text_model",
    "data2vec-text",
    "esm",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
];
/// The length that SigLIP's text tower was trained at, which its `config.json` may leave out.
const SIGLIP_LENGTH: usize = 64;

impl Files {
    /// The text tower's own value, for a model that has several towers.
    fn text_config(&self, key: &str) -> &Value {
        self.model_config["text_config"].get(key).unwrap_or(&self.model_config[key])
    }

    /// The first of these keys that holds a number. Each family has its own names.
    pub fn size(&self, keys: &[&str]) -> Option<usize> {
        keys.iter().find_map(|key| self.text_config(key).as_u64()).map(|size| size as usize)
    }

    pub fn model_type(&self) -> Option<&str> {
        self.text_config("model_type").as_str()
    }

    pub fn architecture(&self) -> &str {
        self.model_config["architectures"][0].as_str().unwrap_or_default()
    }

    /// Without the `Fast` that older releases add.
    pub fn tokenizer_class(&self) -> Option<&str> {
        let class = self.tokenizer_config["tokenizer_class"]
            .as_str()
            .or(self.model_config["tokenizer_class"].as_str());
        class.map(|class| class.trim_end_matches("Fast"))
    }

    /// `None` if the files do not list the inputs that the tokenizer makes.
    pub fn tokenizer_makes(&self, input: &str) -> Option<bool> {
        Some(self.tokenizer_config["model_input_names"].as_array()?.contains(&input.into()))
    }

    pub fn hidden_size(&self) -> Option<usize> {
        self.size(&["hidden_size", "dim", "d_model", "n_embd"])
    }

    /// The length that every text must be padded to, with no mask, because the model reads its last position.
    pub fn trained_length(&self) -> Option<usize> {
        let processor = self.tokenizer_config["processor_class"].as_str();
        let names = [self.model_type(), Some(self.architecture()), self.tokenizer_class(), processor];
        let is_siglip = names.into_iter().flatten().any(|name| name.to_lowercase().starts_with("siglip"));
        is_siglip.then(|| self.positions().unwrap_or(SIGLIP_LENGTH))
    }

    /// The id past which positions are numbered, for the families that do so.
    pub fn position_offset(&self) -> Option<usize> {
        let is_offset = self.model_type().is_some_and(|name| OFFSET_POSITIONS.contains(&name));
        is_offset.then(|| self.size(&["pad_token_id"]).unwrap_or(1))
    }

    /// The most tokens that the model has positions for.
    pub fn positions(&self) -> Option<usize> {
        let own_name =
            if self.model_type() == Some("t5") { "max_position_embeddings" } else { "n_positions" };
        let all =
            length(self.text_config("max_position_embeddings")).or(length(self.text_config(own_name)))?;
        Some(all.saturating_sub(self.position_offset().map_or(0, |id| id.saturating_add(1))))
    }

    /// As `sentence-transformers` finds it. `None` if that library would cut nothing.
    pub fn max_length(&self) -> Option<Chosen<usize>> {
        let step = &self.steps.transformer;
        let of_step = [
            &step["processor_kwargs"]["model_max_length"],
            &step["tokenizer_args"]["model_max_length"],
            &step["max_seq_length"],
        ];
        let of_tokenizer =
            ["model_max_length", "max_len"].into_iter().find_map(|key| length(&self.tokenizer_config[key]));
        let from = |file, length: Option<usize>| length.map(|length| ChosenBy::Model(file).chose(length));
        let lower = [from(TOKENIZER_CONFIG, of_tokenizer), from(MODEL_CONFIG, self.positions())];
        from(TRANSFORMER_CONFIG, of_step.into_iter().find_map(length))
            .or(lower.into_iter().flatten().min_by_key(|it| it.value))
    }
}

fn length(value: &Value) -> Option<usize> {
    value.as_f64().filter(|length| (1.0..=LONGEST as f64).contains(length)).map(|length| length as usize)
}
