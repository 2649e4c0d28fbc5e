//! Why a model does not serve, told in full to the operator and without the server's paths to callers.

use jitney_config::ConfigError;

use crate::LoadError;

/// It has no `Display`, so each use must say who will read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    full: String,
    public: String,
}

impl Problem {
    /// For the log and the terminal.
    pub fn for_operator(&self) -> &str {
        &self.full
    }

    /// For any reply. It never holds a path separator.
    pub fn for_callers(&self) -> &str {
        &self.public
    }

    /// `reason` leaves out where the model and its configuration are. It may still quote the operating system or a
    /// library, so it is cut before the first clause that has a path separator, whatever that clause says.
    fn new(full: String, reason: &str) -> Self {
        let Some((before, _)) = reason.split_once('/') else { return Self { full, public: reason.into() } };
        let end = [": ", "; ", ", ", " ("].iter().filter_map(|mark| before.rfind(mark)).max().unwrap_or(0);
        let public = match &before[..end] {
            "" => "the server's log has the reason".into(),
            clauses => format!("{clauses}; the server's log has the rest"),
        };
        Self { full, public }
    }
}

impl From<&ConfigError> for Problem {
    fn from(error: &ConfigError) -> Self {
        Self::new(error.to_string(), &error.origin.without_folder().error(&error.problem).to_string())
    }
}

impl From<&LoadError> for Problem {
    fn from(error: &LoadError) -> Self {
        match error {
            LoadError::Model { name, problem, .. } => {
                Self::new(error.to_string(), &format!("cannot load model `{name}`: {problem}"))
            }
            LoadError::Config(error) => error.into(),
            other => Self::new(other.to_string(), &other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_get_the_clauses_before_the_first_path() {
        let cases = [
            ("it is corrupt; copy it again", "it is corrupt; copy it again"),
            (
                "no weights. It says: open /tmp/a b/w.bin failed",
                "no weights. It says; the server's log has the rest",
            ),
            ("no tokenizer (my models/m is gone); retry", "no tokenizer; the server's log has the rest"),
            ("/srv/m: denied", "the server's log has the reason"),
        ];
        for (reason, expected) in cases {
            assert_eq!(Problem::new(String::new(), reason).for_callers(), expected);
        }
    }
}
