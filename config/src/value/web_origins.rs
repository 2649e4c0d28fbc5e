//! The origins of web pages, in the one form in which browsers send them.

use toml::Value as Toml;

/// Takes a list, or a string with commas between its items.
pub(super) fn parse(raw: &Toml) -> Option<Vec<String>> {
    let items: Vec<_> = match raw {
        Toml::Array(items) => items.iter().map(Toml::as_str).collect::<Option<_>>()?,
        _ => raw.as_str()?.split([',', ' ']).collect(),
    };
    items.into_iter().map(str::trim).filter(|item| !item.is_empty()).map(as_sent).collect()
}

/// `None` for what no browser sends, since that would silently match nothing.
fn as_sent(origin: &str) -> Option<String> {
    if origin == "*" {
        return Some(origin.into());
    }
    let origin = origin.to_ascii_lowercase();
    let (scheme, address) = origin.strip_suffix('/').unwrap_or(&origin).split_once("://")?;
    let is_made_of = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let address = match scheme {
        "http" => address.trim_end_matches(":80"),
        "https" => address.trim_end_matches(":443"),
        _ => address,
    };
    (is_made_of(scheme, "+-.") && is_made_of(address, "-._:[]")).then(|| format!("{scheme}://{address}"))
}
