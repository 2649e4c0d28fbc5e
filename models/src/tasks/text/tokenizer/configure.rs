//! Changes a `tokenizer.json` as the tokenizer classes of `transformers` do when they load it.

use serde_json::{Value, from_value, json};
use tokenizers::{
    AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer, normalizers::BertNormalizer,
};

use crate::tasks::text::{
    choice::NoText,
    files::{Files, TOKENIZER, TOKENIZER_CONFIG},
};

/// These take `tokenizer.json` as it is.
const GENERIC: [&str; 2] = ["PreTrainedTokenizer", "TokenizersBackend"];
/// So do the models whose type starts with one of these, whatever class their files name.
const GENERIC_FAMILIES: &str = "arctic ernie4 glm gpt_bigcode granite internlm jamba minicpm ministral mistral mixtral \
    modernbert nemotron nystromformer olmo2 olmo3 phi3 stablelm umt5 xlm-roberta-xl";
/// These split by GPT-2's pattern alone.
const BYTE_LEVEL: [&str; 3] = ["GPT2Tokenizer", "RobertaTokenizer", "BartTokenizer"];
/// These lower the case unless they are told not to.
const LOWERING: [&str; 4] = ["BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MPNetTokenizer"];
/// These split at white space, whatever the file says.
const SENTENCEPIECE: [&str; 3] = ["XLMRobertaTokenizer", "CamembertTokenizer", "T5Tokenizer"];
/// These find words with Python code, which no `tokenizer.json` can hold.
const PYTHON_ONLY: [&str; 4] =
    ["BertJapaneseTokenizer", "BertweetTokenizer", "PhobertTokenizer", "RoFormerTokenizer"];

pub(super) fn load(files: &Files) -> Result<Tokenizer, NoText> {
    let config = &files.tokenizer_config;
    if let Some(class) = files.tokenizer_class().filter(|class| PYTHON_ONLY.contains(class)) {
        return Err(NoText::unsupported(TOKENIZER_CONFIG, format_args!("the class {class}")));
    } else if config["auto_map"].is_array() || !config["auto_map"]["AutoTokenizer"].is_null() {
        return Err(NoText::unsupported(TOKENIZER_CONFIG, "tokenizer code of its own under `auto_map`"));
    } else if config["fix_mistral_regex"] == true {
        return Err(NoText::unsupported(TOKENIZER_CONFIG, "`fix_mistral_regex`"));
    }
    let mut tokenizer =
        Tokenizer::from_bytes(&files.tokenizer).map_err(|error| NoText::unreadable(TOKENIZER, error))?;
    if matches!(tokenizer.get_model(), ModelWrapper::BPE(model) if model.dropout.is_some_and(|it| it > 0.0)) {
        return Err(NoText::unsupported(TOKENIZER, "a `dropout` that makes its tokens random"));
    } else if tokenizer.get_post_processor().is_none() && adds_own_special_tokens(class_of(files)) {
        return Err(NoText::unsupported(TOKENIZER, "no `post_processor` for its special tokens"));
    }
    tokenizer.set_encode_special_tokens(config["split_special_tokens"] == true);
    let configured = set_steps(&mut tokenizer, files).and_then(|()| add_tokens(&mut tokenizer, files));
    configured.map_err(|error| NoText::unreadable(TOKENIZER_CONFIG, error))?;
    Ok(tokenizer)
}

/// A special token is written as its text, or as an object that holds it.
pub(super) fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn set_steps(tokenizer: &mut Tokenizer, files: &Files) -> tokenizers::Result<()> {
    let mut normalizers = steps_of(json!(tokenizer.get_normalizer()), "normalizers");
    let mut splitters = steps_of(json!(tokenizer.get_pre_tokenizer()), "pretokenizers");
    let (config, class) = (&files.tokenizer_config, class_of(files));
    let prefix_space = config["add_prefix_space"].as_bool();
    let metaspace = |scheme, split| {
        let scheme = if prefix_space == Some(false) { "never" } else { scheme };
        json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split })
    };

    match tokenizer.get_model() {
        ModelWrapper::WordPiece(_) if LOWERING.contains(&class) => {
            normalizers = vec![json!(BertNormalizer::default())];
            splitters = vec![json!({ "type": "BertPreTokenizer" })];
        }
        ModelWrapper::Unigram(_) if SENTENCEPIECE.contains(&class) => {
            normalizers.retain(|step| step["type"] == "Precompiled");
            splitters = vec![json!({ "type": "WhitespaceSplit" }), metaspace("always", true)];
        }
        ModelWrapper::BPE(_) if BYTE_LEVEL.contains(&class) => {
            normalizers.clear();
            splitters = vec![json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true })];
        }
        ModelWrapper::BPE(_)
            if class == "LlamaTokenizer" && splitters.iter().all(|it| it["type"] != "ByteLevel") =>
        {
            normalizers.clear();
            splitters = vec![metaspace(if config["legacy"] == true { "always" } else { "first" }, false)];
        }
        _ => {}
    }
    if !GENERIC.contains(&class) {
        for step in normalizers.iter_mut().filter(|step| step["type"] == "BertNormalizer") {
            let lowers = config["do_lower_case"].as_bool().or(LOWERING.contains(&class).then_some(true));
            set(step, "lowercase", lowers);
            set(step, "strip_accents", config["strip_accents"].as_bool());
            set(step, "handle_chinese_chars", config["tokenize_chinese_chars"].as_bool());
        }
        for step in splitters.iter_mut().filter(|step| step["type"] == "ByteLevel") {
            set(step, "add_prefix_space", prefix_space);
        }
    }
    let must_lower = files.steps.transformer["do_lower_case"] == true
        || class == "Siglip2Tokenizer"
        || (class == "DebertaV2Tokenizer" && config["do_lower_case"] == true);
    if must_lower && !normalizers.iter().any(|step| step["type"] == "Lowercase") {
        normalizers.insert(0, json!({ "type": "Lowercase" }));
    }

    // The normalizers borrow their strings, so they are read from text and not from a `Value`.
    let normalizer = json!({ "type": "Sequence", "normalizers": normalizers }).to_string();
    let splitter = json!({ "type": "Sequence", "pretokenizers": splitters }).to_string();
    tokenizer.with_normalizer(Some(serde_json::from_str::<NormalizerWrapper>(&normalizer)?))?;
    tokenizer.with_pre_tokenizer(Some(serde_json::from_str::<PreTokenizerWrapper>(&splitter)?));
    Ok(())
}

/// The class that `transformers` would load.
fn class_of(files: &Files) -> &str {
    match (files.model_type().unwrap_or_default(), files.tokenizer_class()) {
        (kind, _) if GENERIC_FAMILIES.split(' ').any(|family| kind.starts_with(family)) => GENERIC[0],
        ("qwen2", _) => "Qwen2Tokenizer",
        (_, Some(class)) => class,
        ("bert" | "distilbert" | "electra" | "mpnet", None) => LOWERING[0],
        ("xlm-roberta" | "camembert" | "t5", None) => SENTENCEPIECE[0],
        ("roberta" | "bart" | "gpt2", None) => BYTE_LEVEL[0],
        (_, None) => GENERIC[0],
    }
}

fn adds_own_special_tokens(class: &str) -> bool {
    LOWERING.contains(&class) || SENTENCEPIECE.contains(&class) || BYTE_LEVEL[1..].contains(&class)
}

fn steps_of(mut step: Value, list: &str) -> Vec<Value> {
    match step.get_mut(list).map(Value::take) {
        Some(Value::Array(steps)) => steps,
        _ => Vec::from_iter((!step.is_null()).then_some(step)),
    }
}

fn set(step: &mut Value, key: &str, value: Option<bool>) {
    if let Some(value) = value {
        step[key] = value.into();
    }
}

/// Adds the tokens that only the other files list.
fn add_tokens(tokenizer: &mut Tokenizer, files: &Files) -> tokenizers::Result<()> {
    let config = &files.tokenizer_config;
    let mut numbered: Vec<(u32, AddedToken)> = Vec::new();
    for (id, token) in config["added_tokens_decoder"].as_object().into_iter().flatten() {
        let mut whole = json!(AddedToken::from("", token["special"] == true));
        token.as_object().into_iter().flatten().for_each(|(key, value)| whole[key] = value.clone());
        numbered.push((id.parse()?, from_value(whole)?));
    }
    let known = tokenizer.get_added_vocabulary().get_vocab();
    for (text, id) in
        files.added_tokens.as_object().into_iter().flatten().filter(|(text, _)| !known.contains_key(*text))
    {
        numbered.push((from_value(id.clone())?, AddedToken::from(text, false)));
    }
    numbered.sort_by_key(|(id, _)| *id);
    tokenizer.add_tokens(numbered.iter().map(|(_, token)| token.clone()))?;
    if let Some((id, token)) =
        numbered.iter().find(|(id, token)| tokenizer.token_to_id(&token.content) != Some(*id))
    {
        return Err(format!("it gives {:?} the id {id}, but {TOKENIZER} does not", token.content).into());
    }

    // A special token in a text is matched whole. One that has no id would be past the model's vocabulary.
    let single = config
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.ends_with("_token"))
        .map(|(_, token)| token);
    let listed = ["additional_special_tokens", "extra_special_tokens"]
        .into_iter()
        .filter_map(|key| config[key].as_array());
    let known = tokenizer.get_added_vocabulary().get_vocab();
    let is_missing = |text: &&str| !known.contains_key(*text) && tokenizer.token_to_id(text).is_some();
    let missing = single.chain(listed.flatten()).filter_map(token_text).filter(is_missing);
    let missing: Vec<_> = missing.map(|text| AddedToken::from(text, true)).collect();
    tokenizer.add_tokens(missing).map(drop)
}
