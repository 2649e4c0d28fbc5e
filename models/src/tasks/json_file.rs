//! Parses the JSON files that go with a model.

use serde_json::Value;

/// `modules.json` is a list, and every other file is an object.
pub(super) fn parse(name: &str, mut bytes: Vec<u8>) -> Result<Value, String> {
    if name == "config.json" {
        bytes = with_finite_numbers(&String::from_utf8_lossy(&bytes)).into();
    }
    let parsed = match name {
        "modules.json" => serde_json::from_slice(&bytes).map(Value::Array),
        _ => serde_json::from_slice(&bytes).map(Value::Object),
    };
    parsed.map_err(|error| {
        let line = bytes.split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
        let at_the_stop: Vec<_> =
            line.iter().copied().skip(error.column().saturating_sub(1)).take(4).collect();
        format!("{error}{}", jitney_protocol::lookalike::note(at_the_stop))
    })
}

/// Python writes `Infinity` and `NaN` into some models' configs, among values that do not matter here. A string, such
/// as a label, keeps those words.
fn with_finite_numbers(json: &str) -> String {
    let mut is_in_string = false;
    let replace = |piece: &str| {
        let replaced =
            if is_in_string { piece.into() } else { piece.replace("Infinity", "0").replace("NaN", "0") };
        let backslashes = piece.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= backslashes % 2 == 0;
        replaced
    };
    json.split_inclusive('"').map(replace).collect()
}
