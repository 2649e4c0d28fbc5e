//! Reads a model's `version_labels` and `traffic`.

use crate::{
    settings::{Stack, TRAFFIC, VERSION_LABELS},
    spec::{Labels, Traffic},
    value::{ConfigError, version_number},
};

/// Three shares of 33.3 are meant as the whole.
const ROUNDING: f64 = 0.11;

pub(crate) fn labels(stack: &Stack<'_>) -> Result<Labels, ConfigError> {
    let Some(entry) = stack.entry(VERSION_LABELS.name) else { return Ok(Labels::new()) };
    let number = |(label, version): (String, String)| match version_number(&version) {
        Some(version) => Ok((label, version)),
        None => Err(entry
            .origin
            .error(format_args!("the label `{label}` must stand for a version's number, but got {version}"))),
    };
    stack.constants(VERSION_LABELS).into_iter().flatten().map(number).collect()
}

/// `serving` has the versions that are there and that the policy chooses.
pub(crate) fn traffic(
    stack: &Stack<'_>,
    labels: &Labels,
    serving: &[i64],
) -> Result<Option<Traffic>, ConfigError> {
    let Some((entry, shares)) = stack.entry(TRAFFIC.name).zip(stack.constants(TRAFFIC)) else {
        return Ok(None);
    };
    let error = |problem: String| entry.origin.error(format_args!("`traffic` {problem}"));
    let mut traffic = Traffic::new();
    for (name, share) in &shares {
        let Some(version) = version_number(name).or(labels.get(name).copied()) else {
            let known: Vec<_> = labels.keys().collect();
            return Err(error(format!(
                "names `{name}`, which is no version; `version_labels` has {known:?}"
            )));
        };
        let Some(percent) = percent(share) else {
            return Err(error(format!("must give `{name}` a percentage from 0 to 100, but got {share}")));
        };
        // A share of 0 must always work, since it is the way to withdraw a version.
        if percent > 0.0 && !serving.contains(&version) {
            return Err(error(format!(
                "has a share for version {version}, which does not serve; of the versions that are there, \
                 `version_policy` chooses {serving:?}"
            )));
        }
        *traffic.entry(version).or_default() += percent;
    }

    // If shares were only weights, `{ canary = 5 }` would send the canary everything.
    let total = traffic.values().fold(0.0, |total, share| total + share);
    if (total - 100.0).abs() > ROUNDING {
        return Err(error(format!("has shares that add up to {}; make that 100", total as f32)));
    }
    traffic.retain(|_, share| *share > 0.0);
    traffic.values_mut().for_each(|share| *share /= total);
    Ok(Some(traffic))
}

/// Reads `5`, `0.5` or `"5%"`.
fn percent(json: &str) -> Option<f64> {
    let number = json.trim_matches('"').trim_end_matches('%').trim();
    number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))
}
