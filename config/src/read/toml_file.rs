//! Reads a TOML file into layers, keeping the line of every setting.

use std::{fs, ops::Range, path::Path};

use jitney_protocol::lookalike;
use serde::{Deserialize, de::IntoDeserializer};
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use super::{
    folders::{kind_of, parse_source},
    raw::{BatchingSection, ModelEntry, RawConfig, SourceKind},
    steps,
};
use crate::{
    settings::{Layer, SETTINGS, SHARED_NAME, Scope, Setting},
    spec::Source,
    value::{ConfigError, Origin},
};

type Item<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub(crate) fn read(path: &Path) -> Result<RawConfig, ConfigError> {
    let text = fs::read_to_string(path).map_err(|error| {
        Origin::File(path.into()).error(format_args!("{error}; `--config` takes a TOML file, saved as UTF-8"))
    })?;
    let reader = Reader { path, text: &text };
    let root = DeTable::parse(&text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let note = lookalike::note_on_line(text.as_bytes(), span.start);
        reader.origin(span).error(format_args!("not valid TOML: {}{note}", error.message()))
    })?;

    let mut file = RawConfig::default();
    for section @ (key, _) in root.get_ref() {
        match normalise(key.get_ref()).as_str() {
            "server" => reader.read_settings(reader.table(section)?, &[Scope::Server], &mut file.server)?,
            "batching" => {
                for pool in reader.table(section)? {
                    file.batching.push(reader.batching_section(pool)?);
                }
            }
            "models" => {
                for model in reader.table(section)? {
                    file.models.push(reader.model(model)?);
                }
            }
            _ => return Err(reader.misplaced(section)),
        }
    }
    Ok(file)
}

/// `Max-Batch-Size` can only mean `max_batch_size`.
fn normalise(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
}

impl Reader<'_> {
    fn origin(&self, span: Range<usize>) -> Origin {
        Origin::in_text(self.path, self.text, span.start)
    }

    fn table<'a>(&self, item: Item<'a>) -> Result<&'a DeTable<'a>, ConfigError> {
        item.1.get_ref().as_table().ok_or_else(|| self.misplaced(item))
    }

    fn batching_section(&self, item @ (name, _): Item<'_>) -> Result<BatchingSection, ConfigError> {
        let mut settings = Layer::default();
        self.read_settings(self.table(item)?, &[Scope::Pool, Scope::Queue, Scope::Text], &mut settings)?;
        Ok(BatchingSection {
            shared_name: name.get_ref().to_string(),
            settings,
            origin: self.origin(name.span()),
        })
    }

    fn model(&self, item @ (name, _): Item<'_>) -> Result<ModelEntry, ConfigError> {
        let (origin, name) = (self.origin(name.span()), name.get_ref().to_string());
        if self.table(item)?.keys().any(|key| normalise(key.get_ref()) == "steps") {
            return self.pipeline(item);
        }
        let (paths, others): (Vec<_>, Vec<_>) =
            self.table(item)?.iter().partition(|(key, _)| normalise(key.get_ref()) == "path");
        let mut settings = Layer::default();
        self.read_settings(others, &[Scope::Model, Scope::Queue, Scope::Text], &mut settings)?;

        let [(key, path)] = paths[..] else {
            return Err(
                origin.error(format_args!("[models.{name}] needs one `path`: a .onnx file or hf:owner/repo. A pipeline has `steps` instead"))
            );
        };
        let path = path.get_ref().as_str().ok_or_else(|| "`path` must be a string".to_owned());
        let source = path.and_then(|path| parse_source(path.trim(), origin.folder()));
        let source = source.map_err(|problem| self.origin(key.span()).error(problem))?;
        Ok(ModelEntry { name, kind: kind_of(&source, true), source, settings, origin })
    }

    fn pipeline(&self, item @ (name, _): Item<'_>) -> Result<ModelEntry, ConfigError> {
        let (mut steps, mut outputs, mut settings) = (None, None, Layer::default());
        for item @ (key, value) in self.table(item)? {
            let (name, origin) = (normalise(key.get_ref()), self.origin(key.span()));
            let is_for_a_run =
                |it: &Setting| !matches!(it.scope, Scope::Model | Scope::Server) || it == SHARED_NAME;
            let was_given = match name.as_str() {
                "steps" => steps.replace(value).is_some(),
                "outputs" => outputs.replace(value).is_some(),
                "columns" => self.read_settings([item], &[Scope::Queue], &mut settings).map(|()| false)?,
                "inputs" => {
                    let problem = "a pipeline's inputs are the tensors that no step makes; to rename one, put `inputs` in its step";
                    return Err(origin.error(problem));
                }
                _ if name == "path" || SETTINGS.iter().any(|it| it.name == name && is_for_a_run(it)) => {
                    let problem =
                        format!("a pipeline runs nothing itself; give `{name}` to its steps' own models");
                    return Err(origin.error(problem));
                }
                _ => self.read_settings([item], &[Scope::Model], &mut settings).map(|()| false)?,
            };
            if was_given {
                return Err(origin.error(format_args!("`{name}` is already set; remove one")));
            }
        }
        let pipeline = steps::read(steps.expect("it has `steps`"), outputs, &|span| self.origin(span))?;
        let (origin, name) = (self.origin(name.span()), name.get_ref().to_string());
        Ok(ModelEntry {
            name,
            kind: SourceKind::File,
            source: Source::Pipeline(pipeline.into()),
            settings,
            origin,
        })
    }

    fn read_settings<'a>(
        &self,
        items: impl IntoIterator<Item = Item<'a>>,
        scopes: &[Scope],
        layer: &mut Layer,
    ) -> Result<(), ConfigError> {
        for item @ (key, value) in items {
            let (name, origin) = (normalise(key.get_ref()), self.origin(key.span()));
            let setting =
                SETTINGS.iter().find(|setting| setting.name == name && scopes.contains(&setting.scope));
            let setting = setting.ok_or_else(|| self.misplaced(item))?;
            let raw = toml::Value::deserialize(value.clone().into_deserializer());
            layer.set(setting, &raw.map_err(|error| origin.error(error.message()))?, origin)?;
        }
        Ok(())
    }

    /// Explains a key that is unknown or in the wrong section.
    fn misplaced(&self, (key, value): Item<'_>) -> ConfigError {
        let (written, name) = (key.get_ref(), normalise(key.get_ref()));
        let nearest = (SETTINGS.iter().map(|setting| (setting.name, setting.scope)))
            .chain(["path", "steps", "outputs"].map(|name| (name, Scope::Model)))
            .min_by_key(|(known, _)| strsim::damerau_levenshtein(known, &name))
            .filter(|(known, _)| strsim::damerau_levenshtein(known, &name) <= known.len() / 3);
        self.origin(key.span()).error(match nearest {
            Some(("outputs", _)) if name == "outputs" => {
                "`outputs` belongs beside a pipeline's `steps`".into()
            }
            Some((known, scope)) if known == name => format!("`{known}` belongs under {}", scope.sections()),
            Some((known, _)) => format!("unknown setting `{written}`; did you mean `{known}`?"),
            None if value.get_ref().is_table() || value.get_ref().is_array() => format!(
                "`{written}` is unknown here; the sections are [server], [batching.NAME] and [models.NAME], \
                 with quotes around a NAME that has a dot"
            ),
            None => format!(
                "unknown setting `{written}`; remove it, or see `jitney serve --help` for the settings"
            ),
        })
    }
}
