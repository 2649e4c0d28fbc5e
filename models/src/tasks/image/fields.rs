//! The values in a preprocessing configuration. An error quotes one that cannot be honoured, and follows "it has".

use serde_json::Value;

/// The longest side that a configuration may ask for.
const LONGEST_SIDE: u64 = 4096;

pub(super) struct Fields<'a>(pub &'a Value);

impl Fields<'_> {
    /// `None` if it is absent or `null`, which the libraries take for their default.
    pub fn get<T>(&self, key: &str, read: impl FnOnce(&Value) -> Option<T>) -> Result<Option<T>, String> {
        match &self.0[key] {
            Value::Null => Ok(None),
            value => read(value).map(Some).ok_or_else(|| format!("`{key}` set to {value}")),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, String> {
        self.get(key, Value::as_bool)
    }

    /// The share of a side that a crop keeps.
    pub fn share(&self, key: &str) -> Result<Option<f64>, String> {
        self.get(key, |value| value.as_f64().filter(|share| (0.1..=2.0).contains(share)))
    }

    /// A number for each colour, or one for all.
    pub fn channels(&self, key: &str) -> Result<Option<[f64; 3]>, String> {
        self.get(key, |value| match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            [all] => Some([all.as_f64()?; 3]),
            [red, green, blue] => Some([red.as_f64()?, green.as_f64()?, blue.as_f64()?]),
            _ => None,
        })
    }
}

pub(super) fn side(value: &Value) -> Option<u32> {
    value.as_u64().filter(|side| (1..=LONGEST_SIDE).contains(side)).map(|side| side as u32)
}
