//! Shows results, fresh or read from a file. Any text in them is untrusted.

mod charts;
mod content;
mod html;
mod terminal;
mod thresholds;

pub use html::html;
pub use terminal::terminal;
pub use thresholds::{INTERRUPTED, verdict};

#[cfg(test)]
mod tests {
    use super::{html, terminal};
    use crate::results::Results;

    const SWEEP: &str = include_str!("../../tests/fixtures/v1-sweep.json");

    #[test]
    fn results_that_have_no_verdict_are_not_given_one() {
        let results: Results = serde_json::from_str(SWEEP).unwrap();
        for report in [terminal(&results), html(&[results])] {
            assert!(report.contains("No verdict") && !report.contains("Passed"));
        }
    }

    #[test]
    fn any_numbers_can_be_shown() {
        fn replace(json: &mut serde_json::Value, number: f64) {
            match json {
                serde_json::Value::Array(items) => items.iter_mut().for_each(|item| replace(item, number)),
                serde_json::Value::Object(map) => map.values_mut().for_each(|item| replace(item, number)),
                _ if json.is_f64() => *json = number.into(),
                _ => {}
            }
        }
        for number in [0.0, -1.0, 1e-300, f64::MAX] {
            let mut json = serde_json::from_str(SWEEP).unwrap();
            replace(&mut json, number);
            let results: Results = serde_json::from_value(json).unwrap();
            assert!(terminal(&results).contains("Capacity"));
            assert!(html(&[results]).contains("<svg"), "{number}");
        }
    }
}
