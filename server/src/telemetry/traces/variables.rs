//! OpenTelemetry's standard variables, where the library does not read them itself.

use std::env;

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];

/// An empty variable counts as unset, as OpenTelemetry's specification says.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn is_wanted(variable: impl Fn(&str) -> Option<String>) -> bool {
    let lists = |value: String, word| value.split(',').any(|it| it.trim().eq_ignore_ascii_case(word));
    let endpoint = ENDPOINTS.into_iter().find_map(&variable);
    let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| lists(value, "true"));
    !is_disabled && variable("OTEL_TRACES_EXPORTER").map_or(endpoint.is_some(), |value| lists(value, "otlp"))
}

/// An exporter's option, from the variable for traces or else the general one.
pub fn option(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The library's errors quote an endpoint, which may hold a password.
pub fn without_endpoints(error: String) -> String {
    ENDPOINTS.into_iter().filter_map(variable).fold(error, |error, url| error.replace(&url, "..."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traces_are_on_only_when_asked_for() {
        let cases = [
            ("", false),
            ("SERVICE_NAME=shop TRACES_SAMPLER=always_on", false),
            ("EXPORTER_OTLP_METRICS_ENDPOINT=url", false),
            ("EXPORTER_OTLP_ENDPOINT=url", true),
            ("EXPORTER_OTLP_TRACES_ENDPOINT=url SDK_DISABLED=false", true),
            ("TRACES_EXPORTER=console,OTLP", true),
            ("EXPORTER_OTLP_ENDPOINT=url TRACES_EXPORTER=none", false),
            ("EXPORTER_OTLP_ENDPOINT=url SDK_DISABLED=True", false),
        ];
        for (variables, expected) in cases {
            let variable = |name: &str| {
                let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
                variables.split(' ').find_map(|word| Some(word.strip_prefix(&prefix)?.to_owned()))
            };
            assert_eq!(is_wanted(variable), expected, "{variables}");
        }
    }
}
