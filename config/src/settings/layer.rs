//! The settings from one place, and the precedence between places.

use std::collections::BTreeMap;

use super::table::{SETTINGS, Setting};
use crate::value::{ConfigError, Device, Kind, Origin, Value, VersionPolicy, text};

/// The settings from the flags, from the variables, or from one section of a file.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layer(Vec<Entry>);

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    setting: &'static Setting,
    pub value: Value,
    pub origin: Origin,
}

impl Entry {
    /// The GPU image sets `JITNEY_DEVICE=cuda:0` for all models, so that one value gives way to a file's device.
    fn is_the_gpu_images_default(&self) -> bool {
        matches!(self.origin, Origin::Variable(_)) && self.value == Value::Devices(vec![Device::Cuda(0)])
    }
}

impl Layer {
    /// The value is checked now, so a wrong one is reported even if another layer overrides it.
    pub fn set(
        &mut self,
        setting: &'static Setting,
        raw: &toml::Value,
        origin: Origin,
    ) -> Result<(), ConfigError> {
        let name = setting.name;
        if let Some(earlier) = self.get(name) {
            return Err(
                origin.error(format_args!("`{name}` is already set at {}; remove one", earlier.origin))
            );
        }
        let value = setting.kind.parse(raw, origin.folder()).ok_or_else(|| {
            let (expected, given) = (setting.kind.expected(), text(raw));
            let note = jitney_protocol::lookalike::note(&given);
            origin.error(format_args!("`{name}` must be {expected}, but got `{given}`{note}"))
        })?;
        self.0.push(Entry { setting, value, origin });
        Ok(())
    }

    pub fn set_some(
        &mut self,
        setting: &'static Setting,
        raw: Option<impl Into<toml::Value>>,
        origin: Origin,
    ) -> Result<(), ConfigError> {
        raw.map_or(Ok(()), |raw| self.set(setting, &raw.into(), origin))
    }

    /// Merges two layers. This one wins where both have a setting.
    pub fn merged_over(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.setting.name == name)
    }
}

/// Layers in order of precedence, highest first.
#[derive(Debug, Clone)]
pub(crate) struct Stack<'a>(pub Vec<&'a Layer>);

macro_rules! getters {
    ($($getter:ident: $variant:ident -> $type:ty,)*) => {$(
        pub fn $getter(&self, setting: &Setting) -> Option<$type> {
            self.entry(setting.name).and_then(|entry| match &entry.value {
                Value::Auto => None,
                Value::$variant(value) => Some(<$type>::clone(value)),
                other => unreachable!("`{}` is declared with another kind: {other:?}", setting.name),
            })
        }
    )*};
}

impl<'a> Stack<'a> {
    /// This stack, followed by `layers`, which have lower precedence.
    pub fn with_fallbacks(&self, layers: impl IntoIterator<Item = &'a Layer>) -> Self {
        Self(self.0.iter().copied().chain(layers).collect())
    }

    pub fn entry(&self, name: &str) -> Option<&'a Entry> {
        let mut entries = self.0.iter().filter_map(|layer| layer.get(name));
        let strongest = entries.next()?;
        Some(entries.next().filter(|_| strongest.is_the_gpu_images_default()).unwrap_or(strongest))
    }

    /// Whether this `word` is chosen.
    pub fn is(&self, setting: &Setting, word: &str) -> bool {
        matches!((setting.kind, self.choice(setting)), (Kind::Choice(words), Some(at)) if words[at] == word)
    }

    /// The origins of the settings that are given and are not `auto`.
    pub fn origins(&self) -> Origins {
        let given = SETTINGS.iter().filter_map(|it| self.entry(it.name)).filter(|it| it.value != Value::Auto);
        Origins(given.map(|entry| (entry.setting.name, entry.origin.clone())).collect())
    }

    getters! {
        number: Number -> usize,
        numbers: Numbers -> Vec<usize>,
        duration: Duration -> std::time::Duration,
        boolean: Boolean -> bool,
        name: Name -> String,
        names: Names -> Vec<String>,
        path: Path -> std::path::PathBuf,
        choice: Choice -> usize,
        devices: Devices -> Vec<Device>,
        version_policy: VersionPolicy -> VersionPolicy,
        constants: Constants -> BTreeMap<String, String>,
    }
}

/// Where the user gave each setting.
#[derive(Debug, Clone)]
pub struct Origins(BTreeMap<&'static str, Origin>);

impl Origins {
    pub fn of(&self, setting: &str) -> Option<&Origin> {
        self.0.get(setting)
    }
}

/// A setting that has only moved to another line is no reason to load a model again.
impl PartialEq for Origins {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
