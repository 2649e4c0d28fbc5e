//! Finds the mistakes that do not depend on what folders hold.

use crate::{
    read::{ModelEntry, ModelList, RawConfig, SourceKind},
    spec::{DEFAULT_POOL, pool_name},
    value::{ConfigError, Origin},
};

pub(crate) fn check(raw: &RawConfig) -> Result<(), ConfigError> {
    let mut defaults = raw.batching.iter().filter(|it| pool_name(&it.shared_name) == DEFAULT_POOL);
    if let (Some(first), Some(second)) = (defaults.next(), defaults.next()) {
        return Err(second
            .origin
            .error(format_args!("[batching.default] is already at {}; join the two", first.origin)));
    }
    let models = &raw.models;
    if models.is_empty() && raw.model_list == ModelList::NotGiven {
        let problem = "there is no model to serve; give a .onnx file, a repository, hf:owner/repo, `--demo`, \
                       or `--config` with a [models.NAME] section";
        return Err(Origin::CommandLine.error(problem));
    }
    for (at, model) in models.iter().enumerate().filter(|(_, model)| model.kind != SourceKind::Repository) {
        let ModelEntry { name, source, origin, .. } = model;
        if ["", ".", ".."].contains(&name.as_str()) || name.contains(|c: char| c == '/' || c.is_control()) {
            return Err(origin
                .error(format_args!("{name:?} cannot name a model in a URL; name it with NAME={source}")));
        }
        if let Some(other) = models[..at].iter().find(|other| other.name == *name) {
            let problem = format!(
                "{} and {source} are both named `{name}`; rename one with NAME={source}",
                other.source
            );
            return Err(origin.error(problem));
        }
    }
    Ok(())
}
