//! Reads a reply of any form as outputs, so that it can be compared with another.
//!
//! The values that JSON has at one path, such as `results[].score`, make one tensor.

use std::collections::BTreeMap;

use jitney_tensor::Tensor;
use serde_json::Value;

/// The name of a reply that is one value, or is not JSON.
const WHOLE: &str = "reply";

/// Leaves out the fields that have an `ignored` key, wherever they are.
pub fn outputs(body: &[u8], ignored: &[String]) -> Vec<(String, Tensor)> {
    let Ok(json) = serde_json::from_slice::<Value>(body) else {
        return vec![(WHOLE.into(), Tensor::from_strings(&[1], [body]).expect("there is one string"))];
    };
    let mut fields = Fields { ignored, values: BTreeMap::new(), lengths: BTreeMap::new() };
    fields.collect(WHOLE, &json);
    let values = fields.values.into_iter().map(|(path, values)| (path, tensor(&values)));
    let lengths =
        fields.lengths.into_iter().map(|(path, lengths)| (format!("{path} (length)"), vector(lengths)));
    values.chain(lengths).collect()
}

struct Fields<'a> {
    ignored: &'a [String],
    values: BTreeMap<String, Vec<&'a Value>>,
    /// Of the lists and objects at each path. With them, a value that moved to another item is noticed.
    lengths: BTreeMap<String, Vec<u64>>,
}

impl<'a> Fields<'a> {
    /// The parser bounds the depth.
    fn collect(&mut self, path: &str, value: &'a Value) {
        match value {
            Value::Array(items) => {
                self.lengths.entry(path.into()).or_default().push(items.len() as u64);
                let path = format!("{path}[]");
                in_fixed_order(items).into_iter().for_each(|item| self.collect(&path, item));
            }
            Value::Object(fields) => {
                let kept: Vec<_> = fields.iter().filter(|(key, _)| !self.ignored.contains(key)).collect();
                self.lengths.entry(path.into()).or_default().push(kept.len() as u64);
                kept.into_iter().for_each(|(key, value)| self.collect(&format!("{path}.{key}"), value));
            }
            // A vector's numbers share a path, which is not copied for each of them.
            _ => match self.values.get_mut(path) {
                Some(values) => values.push(value),
                None => _ = self.values.insert(path.into(), vec![value]),
            },
        }
    }
}

/// Rankings and labels come best first, and rounding may swap two whose scores are nearly equal.
fn in_fixed_order(items: &[Value]) -> Vec<&Value> {
    let mut items: Vec<_> = items.iter().collect();
    let is_scored = |item: &&Value| item["score"].is_number() || item["relevance_score"].is_number();
    if items.iter().all(is_scored) {
        items.sort_by_key(|&item| (item["index"].as_u64(), item["label"].as_str()));
    }
    items
}

fn tensor(values: &[&Value]) -> Tensor {
    let whole: Option<Vec<_>> = values.iter().map(|value| value.as_i64()).collect();
    // Among floats, `null` is how strict JSON writes a NaN.
    let float = |value: &&Value| value.as_f64().or(value.is_null().then_some(f64::NAN));
    let has_float = values.iter().any(|value| value.is_f64());
    let floats: Option<Vec<_>> = has_float.then(|| values.iter().map(float).collect()).flatten();
    let texts = || {
        let texts = values.iter().map(|value| value.to_string());
        Tensor::from_strings(&[values.len()], texts).expect("there is a text for each value")
    };
    whole.map(vector).or(floats.map(vector)).unwrap_or_else(texts)
}

fn vector<T: jitney_tensor::Element>(values: Vec<T>) -> Tensor {
    Tensor::new(&[values.len()], values).expect("the values fill the shape")
}
