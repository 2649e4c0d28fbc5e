//! The flags and files of Triton and TF Serving, turned into Jitney's own settings.
//!
//! What would change answers and is lacking here is an error. What is harmless and has no effect is a warning.

mod flags;
mod instance_group;
mod tf_serving;
pub(crate) mod triton;

pub(crate) use flags::{ForeignFlags, REPOSITORY_FLAG};
use jitney_protocol::pb::inference::{ModelVersionPolicy, model_version_policy::PolicyChoice};

use crate::Origin;

/// As `version_policy` takes it.
fn policy_text(policy: Option<&ModelVersionPolicy>) -> Option<String> {
    Some(match policy?.policy_choice.as_ref()? {
        PolicyChoice::Latest(latest) => format!("latest {}", latest.num_versions.max(1)),
        PolicyChoice::All(_) => "all".into(),
        PolicyChoice::Specific(specific) => format!("{:?}", specific.versions),
    })
}

fn no_effect(origin: &Origin, what: &str) -> String {
    format!("{origin}: `{what}` has no effect in Jitney")
}
