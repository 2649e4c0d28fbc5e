//! The kinds of value that settings take. A flag's text and a file's value go through the same parser.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use jitney_engine::Device;
use toml::Value as Toml;

use super::{version_policy::VersionPolicy, web_origins};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Number {
        least: usize,
        most: usize,
    },
    NumberOrAuto,
    Numbers,
    Bytes {
        below_gib: u64,
    },
    Duration,
    Boolean,
    /// A boolean whose flag takes no separate value.
    Switch,
    BooleanOrAuto,
    Name,
    /// A list of different names.
    Names,
    /// It is kept as it is, with any spaces at its ends.
    Text,
    /// Web pages' origins, or `*`.
    WebOrigins,
    Path,
    /// A path, or a bare name that is looked up on the `PATH`.
    Program,
    Choice(&'static [&'static str]),
    Devices,
    VersionPolicy,
    Constants,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Number(usize),
    Numbers(Vec<usize>),
    Duration(Duration),
    Boolean(bool),
    Auto,
    Name(String),
    Names(Vec<String>),
    Path(PathBuf),
    /// An index into the allowed words.
    Choice(usize),
    Devices(Vec<Device>),
    VersionPolicy(VersionPolicy),
    Constants(BTreeMap<String, String>),
}

impl Kind {
    /// A relative path starts from `base`.
    pub fn parse(self, raw: &Toml, base: &Path) -> Option<Value> {
        let text = text(raw);
        let word = text.to_lowercase().replace('-', "_");
        Some(match self {
            Self::Number { least, most } => {
                Value::Number(text.parse().ok().filter(|n| (least..=most).contains(n))?)
            }
            Self::Numbers => {
                let items = text.trim_matches(['[', ']']).split([',', ' ']).filter(|item| !item.is_empty());
                Value::Numbers(items.map(|item| item.parse().ok()).collect::<Option<_>>()?)
            }
            Self::Bytes { below_gib } => {
                let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
                Value::Number((1..below_gib << 30).contains(&bytes).then_some(bytes as usize)?)
            }
            Self::Duration => Value::Duration(humantime::parse_duration(&text.to_lowercase()).ok()?),
            Self::BooleanOrAuto | Self::NumberOrAuto if word == "auto" => Value::Auto,
            Self::NumberOrAuto => Value::Number(text.parse().ok()?),
            Self::Boolean | Self::Switch | Self::BooleanOrAuto => Value::Boolean(match word.as_str() {
                "true" | "1" | "yes" | "on" => true,
                "false" | "0" | "no" | "off" => false,
                _ => return None,
            }),
            Self::Name if raw.is_str() && !text.is_empty() && !text.contains(char::is_control) => {
                Value::Name(text)
            }
            Self::Path | Self::Program if !raw.is_str() || text.is_empty() => return None,
            Self::Program if !text.contains('/') => Value::Path(text.into()),
            Self::Path | Self::Program => Value::Path(base.join(text)),
            Self::Name => return None,
            Self::Names => Value::Names(names(raw)?),
            Self::Text => Value::Name(raw.as_str()?.into()),
            Self::WebOrigins => Value::Names(web_origins::parse(raw)?),
            Self::Choice(words) => Value::Choice(words.iter().position(|known| *known == word)?),
            Self::Devices => Value::Devices(Device::parse_list(&word)?),
            Self::VersionPolicy => Value::VersionPolicy(VersionPolicy::parse(&word)?),
            Self::Constants => Value::Constants(constants(raw)?),
        })
    }

    /// Describes what [`parse`](Self::parse) takes, to complete the sentence "it must be ...".
    pub fn expected(self) -> String {
        match self {
            Self::Number { most: usize::MAX, .. } => "a whole number that is not negative".into(),
            Self::Number { least, most } => format!("a whole number from {least} to {most}"),
            Self::NumberOrAuto => "auto, or a whole number that is not negative".into(),
            Self::Duration => "a time with its unit, such as \"250ms\" or \"30s\"".into(),
            Self::Numbers => "a list of whole numbers, such as [8, 16, 32]".into(),
            Self::Bytes { below_gib } => {
                format!("a size above 0 and below {below_gib}GiB, such as 64MiB or 1000000")
            }
            Self::VersionPolicy => "latest, \"latest N\", all, or versions such as [1, 3]".into(),
            Self::Devices => {
                "cpu, cuda:N, or a list of different GPUs such as [\"cuda:0\", \"cuda:1\"]".into()
            }
            Self::Boolean | Self::Switch => "true or false".into(),
            Self::BooleanOrAuto => "true, false or auto".into(),
            Self::Path => "the path of a file".into(),
            Self::Program => "the name or the path of a program".into(),
            Self::Name => "a string that is not empty".into(),
            Self::Names => "a list of different names, such as [\"age\", \"amount\"]".into(),
            Self::Text => "a string".into(),
            Self::WebOrigins => {
                "*, or origins with no path, such as https://example.com or http://localhost:3000".into()
            }
            Self::Choice(words) => words.join(" or "),
            Self::Constants => {
                "names with values or nested lists, such as { scale = 2.0, bias = [1, 2] }".into()
            }
        }
    }

    pub fn placeholder(self) -> String {
        let word = match self {
            Self::Number { .. } => "N",
            Self::NumberOrAuto => "N|auto",
            Self::Duration => "TIME",
            Self::Numbers => "N,N...",
            Self::Bytes { .. } => "SIZE",
            Self::Choice(words) => return words.join("|"),
            Self::Devices => "DEVICE,...",
            Self::Boolean | Self::Switch => "BOOL",
            Self::BooleanOrAuto => "BOOL|auto",
            Self::Path => "FILE",
            Self::Program => "PROGRAM",
            Self::Name => "NAME",
            Self::Names => "NAME,...",
            Self::Text => "TEXT",
            Self::WebOrigins => "ORIGIN,...",
            Self::VersionPolicy => "POLICY",
            Self::Constants => "NAME=VALUE,...",
        };
        word.into()
    }
}

/// A value as it would be typed after a flag.
pub(crate) fn text(raw: &Toml) -> String {
    raw.as_str().map_or_else(|| raw.to_string(), |text| text.trim().to_owned())
}

/// From a list, or from text with commas such as a CSV's header.
fn names(raw: &Toml) -> Option<Vec<String>> {
    let listed = raw.as_str().and_then(|text| text.trim().parse::<Toml>().ok()).filter(Toml::is_array);
    let names: Vec<String> = match listed.as_ref().unwrap_or(raw) {
        Toml::Array(items) => {
            items.iter().map(|item| item.as_str().map(Into::into)).collect::<Option<_>>()?
        }
        Toml::String(text) => {
            let names = text.trim_start_matches('\u{feff}').split(',');
            names.map(|name| name.trim().trim_matches('"').into()).collect()
        }
        _ => return None,
    };
    let different = BTreeSet::from_iter(names.iter().filter(|name| !name.is_empty())).len();
    (different > 0 && different == names.len()).then_some(names)
}

fn constants(raw: &Toml) -> Option<BTreeMap<String, String>> {
    match raw {
        Toml::Table(table) => table.iter().map(|(name, value)| Some((name.clone(), json(value)?))).collect(),
        Toml::String(text) => {
            let table =
                if text.trim().starts_with('{') { text.trim().to_owned() } else { format!("{{{text}}}") };
            constants(&table.parse::<Toml>().ok().or_else(|| serde_json::from_str(&table).ok())?)
        }
        _ => None,
    }
}

/// Converts to the JSON that requests use, which allows `NaN` and `Infinity`.
fn json(value: &Toml) -> Option<String> {
    Some(match value {
        Toml::Array(items) => format!("[{}]", items.iter().map(json).collect::<Option<Vec<_>>>()?.join(",")),
        Toml::Float(float) if !float.is_finite() => float.to_string().replace("inf", "Infinity"),
        Toml::Table(_) | Toml::Datetime(_) => return None,
        plain => serde_json::to_string(plain).ok()?,
    })
}

/// Undoes [`json`].
pub(crate) fn from_json(json: &str) -> Option<Toml> {
    serde_json::from_str(json)
        .ok()
        .or_else(|| json.replace("Infinity", "inf").replace("NaN", "nan").parse().ok())
}
