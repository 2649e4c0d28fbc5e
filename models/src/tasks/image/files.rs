//! Reads the files in which `transformers` and timm say how a picture is prepared.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{preprocess::Preprocessing, processor, timm};
use crate::{
    artifact::{Companions, Unavailable},
    tasks::json_file,
};

const MODEL_CONFIG: &str = "config.json";
const PROCESSOR_CONFIG: &str = "preprocessor_config.json";
/// The file of a processor that has several parts. One that holds an image processor beats [`PROCESSOR_CONFIG`].
const WHOLE_PROCESSOR: &str = "processor_config.json";
/// The part of a timm model's [`MODEL_CONFIG`] that stands in for a [`PROCESSOR_CONFIG`].
const TIMM_KEY: &str = "pretrained_cfg";

pub(super) struct Files {
    pub preprocessing: Preprocessing,
    /// The file that it came from.
    pub source: &'static str,
    /// With timm's labels under the keys of `transformers`. It is `null` if there is none.
    pub model_config: Value,
    pub is_timm: bool,
}

impl Files {
    /// `None` if no file speaks of pictures. An error follows "because".
    pub fn read(companions: &Companions) -> Result<Option<Self>, String> {
        let (model_config, processor) = (read(companions, MODEL_CONFIG), read_processor(companions));
        let is_timm = model_config.as_ref().is_ok_and(|config| config[TIMM_KEY].is_object());
        if !is_timm && processor.as_ref().is_ok_and(|(_, config)| config.is_null()) {
            return Ok(None);
        }
        let mut model_config = model_config?;
        let (source, preprocessing) = match is_timm {
            true => (MODEL_CONFIG, timm::read(&model_config[TIMM_KEY])),
            false => processor.map(|(source, config)| (source, processor::read(&config, &model_config)))?,
        };
        let preprocessing = preprocessing
            .map_err(|what| format!("its {source} has {what}, which Jitney does not support"))?;
        if is_timm {
            translate_labels(&mut model_config);
        }
        Ok(Some(Self { preprocessing, source, model_config, is_timm }))
    }
}

/// The image processor's configuration, with the name of its file.
fn read_processor(companions: &Companions) -> Result<(&'static str, Value), String> {
    match read(companions, WHOLE_PROCESSOR)?["image_processor"].take() {
        Value::Null => Ok((PROCESSOR_CONFIG, read(companions, PROCESSOR_CONFIG)?)),
        nested => Ok((WHOLE_PROCESSOR, nested)),
    }
}

fn translate_labels(config: &mut Value) {
    let stated =
        |key: &str| [&config[key], &config[TIMM_KEY][key]].into_iter().find(|it| !it.is_null()).cloned();
    let (count, names) = (stated("num_classes"), stated("label_names"));
    let names = names.map(|names| match names {
        Value::Array(names) => {
            names.into_iter().enumerate().map(|(id, name)| (id.to_string(), name)).collect()
        }
        by_id => by_id,
    });
    for (key, value) in [("num_labels", count), ("id2label", names)] {
        if config[key].is_null() {
            config[key] = json!(value);
        }
    }
}

/// The files beside `model` to watch: a change to any reloads it. There are none unless one speaks of pictures.
pub(crate) fn files_beside(model: &Path) -> Vec<PathBuf> {
    let companions = Companions::Disk(model.into());
    let found =
        [MODEL_CONFIG, PROCESSOR_CONFIG, WHOLE_PROCESSOR].map(|name| companions.find(name).ok().flatten());
    let is_timm = || {
        let config = companions.read(MODEL_CONFIG).ok().flatten().unwrap_or_default();
        String::from_utf8_lossy(&config).contains(TIMM_KEY)
    };
    let has_processor = found[1..].iter().any(Option::is_some);
    if has_processor || is_timm() { found.into_iter().flatten().collect() } else { Vec::new() }
}

/// `null` if there is no such file.
fn read(companions: &Companions, name: &str) -> Result<Value, String> {
    let unreadable = |problem| format!("its {name} cannot be read: {problem}");
    match companions.read(name) {
        Ok(None) => Ok(Value::Null),
        Ok(Some(bytes)) => json_file::parse(name, bytes).map_err(unreadable),
        Err(Unavailable::NotCached(problem)) => Err(problem),
        Err(Unavailable::Failed(problem)) => Err(unreadable(problem)),
    }
}
