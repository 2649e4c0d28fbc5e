//! Which of a model's versions are served.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum VersionPolicy {
    Latest(usize),
    Specific(Vec<i64>),
}

impl VersionPolicy {
    /// `text` is in lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let words: Vec<_> = text.split([' ', ',', ':', '[', ']']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [] => None,
            ["all"] => Some(Self::Latest(usize::MAX)),
            ["latest"] => Some(Self::Latest(1)),
            ["latest", count] => count.parse().ok().filter(|&count| count > 0).map(Self::Latest),
            _ => words.into_iter().map(version_number).collect::<Option<_>>().map(Self::Specific),
        }
    }

    /// `present` is in ascending order.
    pub fn choose(&self, present: impl DoubleEndedIterator<Item = i64>) -> Vec<i64> {
        match self {
            Self::Latest(count) => present.rev().take(*count).collect(),
            Self::Specific(versions) => present.filter(|version| versions.contains(version)).collect(),
        }
    }
}

pub(crate) fn version_number(name: &str) -> Option<i64> {
    name.parse().ok().filter(|_| name.bytes().all(|byte| byte.is_ascii_digit()))
}
