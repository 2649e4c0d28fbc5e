//! What Triton's files and TF Serving's have in common.

use jitney_protocol::pb::inference::{ModelVersionPolicy, model_version_policy::PolicyChoice};

use crate::value::Origin;

/// Writes a policy as the `version_policy` setting takes it.
pub(super) fn policy_text(policy: Option<&ModelVersionPolicy>) -> Option<String> {
    Some(match policy?.policy_choice.as_ref()? {
        PolicyChoice::Latest(latest) => format!("latest {}", latest.num_versions.max(1)),
        PolicyChoice::All(_) => "all".into(),
        PolicyChoice::Specific(specific) => format!("{:?}", specific.versions),
    })
}

pub(super) fn no_effect(origin: &Origin, what: &str) -> String {
    format!("{origin}: `{what}` has no effect in Jitney")
}
