//! Compares the desired versions with the loaded ones, and says what to do next. Nothing here touches a disk or a clock.

use super::watch::Files;

/// A version's settings and the state of its files, at one moment.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Snapshot<W> {
    pub desired: W,
    pub files: Files,
}

/// What is known of one desired version.
pub(super) struct VersionState<'a, W> {
    pub current: &'a Snapshot<W>,
    pub serving: Option<&'a Snapshot<W>>,
    pub loading: Option<&'a Snapshot<W>>,
    pub failed: Option<&'a Snapshot<W>>,
    /// The files as the previous poll saw them.
    pub last_files: Option<&'a Files>,
    /// An operator has asked, so the files are taken as they are.
    pub is_forced: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    UpToDate,
    /// Some of its files are gone, which never changes a serving version's answers.
    IgnoreDeletion,
    KeepLoading,
    StayFailed,
    WaitForStableFiles,
    Load,
}

impl<W: PartialEq> VersionState<'_, W> {
    pub fn next_step(&self) -> Step {
        let Self { current, serving, loading, failed, last_files, is_forced } = *self;
        if serving == Some(current) {
            Step::UpToDate
        } else if loading == Some(current) {
            Step::KeepLoading
        } else if is_forced {
            Step::Load
        } else if failed == Some(current) {
            Step::StayFailed
        } else if last_files != Some(&current.files) {
            Step::WaitForStableFiles
        } else if serving
            .is_some_and(|it| it.desired == current.desired && current.files.has_only_lost_since(&it.files))
        {
            Step::IgnoreDeletion
        } else {
            Step::Load
        }
    }
}

/// Chooses which of a model's `serving` versions, given in ascending order, to retire. One old version stays for each
/// wanted version that does not serve yet, so a slow or broken load fails no request.
pub(super) fn surplus(wanted: &[i64], serving: &[i64]) -> Vec<i64> {
    let missing = wanted.iter().filter(|version| !serving.contains(version)).count();
    serving.iter().rev().filter(|version| !wanted.contains(version)).skip(missing).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::{super::watch::Stamp, *};

    /// Reads `a12`: the settings, and then the file's inode and length.
    fn snapshot(text: &str) -> Option<Snapshot<u8>> {
        let (&desired, file) = text.as_bytes().split_first()?;
        let stamp = file.first_chunk().map(|&[inode, length]| Stamp {
            identity: (0, inode.into(), None),
            state: (length.into(), 0, 0),
        });
        Some(Snapshot { desired, files: Files(vec![stamp]) })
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
        for (name, snapshots, is_forced, expected) in cases {
            let [wanted, serving, failed, last] = snapshots.map(snapshot);
            let state = VersionState {
                current: wanted.as_ref().unwrap(),
                serving: serving.as_ref(),
                loading: None,
                failed: failed.as_ref(),
                last_files: last.as_ref().map(|it| &it.files),
                is_forced,
            };
            assert_eq!(state.next_step(), expected, "{name}");
        }
    }

    #[test]
    fn a_load_is_begun_again_only_for_other_files_or_settings() {
        // Wanted and last seen, while `a11` is loading.
        let cases = [
            (["a11", "a11"], true, Step::KeepLoading),
            (["a12", "a11"], false, Step::WaitForStableFiles),
            (["a12", "a12"], false, Step::Load),
            (["b11", "a11"], false, Step::Load),
        ];
        for (snapshots, is_forced, expected) in cases {
            let ([current, last], loading) = (snapshots.map(|text| snapshot(text).unwrap()), snapshot("a11"));
            let (loading, last_files) = (loading.as_ref(), Some(&last.files));
            let state = VersionState {
                current: &current,
                serving: None,
                loading,
                failed: None,
                last_files,
                is_forced,
            };
            assert_eq!(state.next_step(), expected, "{snapshots:?}");
        }
    }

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
