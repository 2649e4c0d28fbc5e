//! How the vectors of a text's tokens become one.

use jitney_config::Pooling;

use super::{
    choice::{Chosen, ChosenBy, NoText},
    files::{MODULES, POOLING, Steps},
};

/// Each mode's name, and its flag in older files. The vectors of several flags are joined in this order.
const MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::Cls, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];

/// The `setting`, or else what the files say. It is never guessed.
pub(super) fn choose(steps: &Steps, setting: Option<Pooling>) -> Result<Chosen<Vec<Pooling>>, NoText> {
    steps.check_only_pooling_is_left()?;
    if let Some(mode) = setting {
        return Ok(ChosenBy::Setting.chose(vec![mode]));
    }
    let file = &steps.pooling;
    if file.is_null() {
        let copy = if steps.has("Pooling") {
            format!("copy the file that its {MODULES} names, or ")
        } else {
            String::new()
        };
        return Err(NoText::Refused(format!(
            "it has no {POOLING} to say how its tokens' vectors are pooled; {copy}set `--pooling` to what its model \
             card says, such as cls, mean or last_token"
        )));
    }
    let named = &file["pooling_mode"];
    let by_name = |name: &serde_json::Value| {
        let mode = MODES.iter().find(|(_, known, _)| name == known).map(|(mode, ..)| *mode);
        mode.ok_or_else(|| {
            NoText::Refused(format!("its {POOLING} has the unknown mode {name}; set `--pooling`"))
        })
    };
    let mut modes: Vec<_> = match named.as_array() {
        Some(names) => names.iter().map(by_name).collect::<Result<_, _>>()?,
        None if named.is_null() => {
            MODES.iter().filter(|(.., flag)| file[flag] == true).map(|(mode, ..)| *mode).collect()
        }
        None => vec![by_name(named)?],
    };
    if modes.is_empty() {
        // This is the default of the `Pooling` step itself.
        modes.push(Pooling::Mean);
    }
    Ok(ChosenBy::Model(POOLING).chose(modes))
}
