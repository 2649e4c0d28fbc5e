//! Compares what is wanted with what is loaded, and says what to do next. Nothing here touches a disk or a clock.

use super::files::Files;

/// What a version is loaded from: its settings, and its files as they were.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Basis<W> {
    pub wish: W,
    pub files: Files,
}

/// What is known of one version that is wanted.
pub(super) struct Situation<'a, W> {
    pub wanted: &'a Basis<W>,
    pub serving: Option<&'a Basis<W>>,
    pub failed: Option<&'a Basis<W>>,
    /// At the look before this one.
    pub last_files: Option<&'a Files>,
    /// An operator has asked, so the files are taken as they are.
    pub is_urgent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    UpToDate,
    /// Some of its files are gone, which never changes a serving version's answers.
    IgnoreDeletion,
    StayFailed,
    WaitForStableFiles,
    Load,
}

impl<W: PartialEq> Situation<'_, W> {
    pub fn step(&self) -> Step {
        let Self { wanted, serving, failed, last_files, is_urgent } = *self;
        if serving == Some(wanted) {
            Step::UpToDate
        } else if is_urgent {
            Step::Load
        } else if failed == Some(wanted) {
            Step::StayFailed
        } else if last_files != Some(&wanted.files) {
            Step::WaitForStableFiles
        } else if serving
            .is_some_and(|it| it.wish == wanted.wish && wanted.files.has_only_lost_since(&it.files))
        {
            Step::IgnoreDeletion
        } else {
            Step::Load
        }
    }
}

/// Of one model's `serving` versions, in ascending order, those to retire. An unwanted one stays for each wanted one
/// that does not serve yet, so a version that is slow to load, or broken, costs no request.
pub(super) fn surplus(wanted: &[i64], serving: &[i64]) -> Vec<i64> {
    let missing = wanted.iter().filter(|version| !serving.contains(version)).count();
    serving.iter().rev().filter(|version| !wanted.contains(version)).skip(missing).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::{super::files::Stamp, *};

    /// Reads `a12`: the settings, and then the file's inode and length.
    fn basis(text: &str) -> Option<Basis<u8>> {
        let (&wish, file) = text.as_bytes().split_first()?;
        let stamp = file.first_chunk().map(|&[inode, length]| Stamp {
            identity: (0, inode.into(), None),
            state: (length.into(), 0, 0),
        });
        Some(Basis { wish, files: Files(vec![stamp]) })
    }

    #[test]
    fn a_version_loads_once_its_files_are_stable_and_new() {
        // Wanted, serving, failed, last seen and urgent.
        let cases = [
            ("first seen", ["a11", "", "", ""], false, Step::WaitForStableFiles),
            ("still growing", ["a12", "", "", "a11"], false, Step::WaitForStableFiles),
            ("stable", ["a12", "", "", "a12"], false, Step::Load),
            ("at start-up", ["a11", "", "", ""], true, Step::Load),
            ("unchanged", ["a11", "a11", "", "a11"], true, Step::UpToDate),
            ("failed", ["a11", "", "a11", "a11"], false, Step::StayFailed),
            ("failed, and asked for", ["a11", "", "a11", "a11"], true, Step::Load),
            ("failed, and mended", ["a12", "", "a11", "a12"], false, Step::Load),
            ("overwritten", ["a12", "a11", "", "a12"], false, Step::Load),
            ("being overwritten", ["a12", "a11", "", "a10"], false, Step::WaitForStableFiles),
            ("deleted", ["a", "a11", "", "a"], false, Step::IgnoreDeletion),
            ("overwritten, and asked for", ["a12", "a11", "", "a12"], true, Step::Load),
            ("replaced", ["a21", "a11", "", "a21"], false, Step::Load),
            ("replaced badly, and mended in place", ["a22", "a11", "a21", "a22"], false, Step::Load),
            ("new settings", ["b11", "a11", "", "a11"], false, Step::Load),
        ];
        for (name, bases, is_urgent, expected) in cases {
            let [wanted, serving, failed, last] = bases.map(basis);
            let situation = Situation {
                wanted: wanted.as_ref().unwrap(),
                serving: serving.as_ref(),
                failed: failed.as_ref(),
                last_files: last.as_ref().map(|it| &it.files),
                is_urgent,
            };
            assert_eq!(situation.step(), expected, "{name}");
        }
    }

    /// Scenario 35.
    #[test]
    fn an_old_version_goes_only_once_its_successor_serves() {
        let cases: [[&[i64]; 3]; 6] = [
            [&[4], &[3], &[]],
            [&[4], &[3, 4], &[3]],
            [&[5], &[3, 4], &[3]],
            [&[5, 4], &[2, 3, 4], &[2]],
            [&[2], &[2, 3], &[3]],
            [&[], &[2, 3], &[3, 2]],
        ];
        for [wanted, serving, expected] in cases {
            assert_eq!(surplus(wanted, serving), expected, "{wanted:?} of {serving:?}");
        }
    }
}
