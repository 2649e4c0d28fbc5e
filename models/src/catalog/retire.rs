//! When a label moves to a new version, and when the old version goes.

use std::collections::BTreeSet;

use jitney_config::Config;

use super::{
    plan,
    state::{Catalog, Desired, Slot},
};

impl Catalog {
    /// Moves each label whose new version serves. A broken model keeps its labels. Returns whether any changed.
    pub(super) fn move_labels(&mut self, config: &Config) -> bool {
        let mut labels = config.labels.clone();
        for (name, old) in &self.labels {
            if let Some(new) = labels.get_mut(name) {
                for (label, version) in new.iter_mut().filter(|(_, version)| !self.serves(name, **version)) {
                    *version = old.get(label).copied().unwrap_or(*version);
                }
            } else if self.is_broken(name) {
                labels.insert(name.clone(), old.clone());
            }
        }
        std::mem::replace(&mut self.labels, labels) != self.labels
    }

    /// Retires the versions that are no longer desired, of the models that `may_change`. Returns whether there were any.
    pub(super) fn retire_surplus(
        &mut self,
        config: &Config,
        desired: &[Desired],
        may_change: impl Fn(&str) -> bool,
    ) -> bool {
        let mut names: BTreeSet<_> = self.slots.keys().map(|(name, _)| name.clone()).collect();
        names.retain(|name| may_change(name) && !self.is_broken(name));
        let before = self.retiring.len();
        for name in names {
            let wanted: Vec<_> =
                desired.iter().filter(|it| it.name() == name).map(|it| it.queue.version).collect();
            let held = self.held_by_labels(&name, config);
            let own_slots = (name.clone(), i64::MIN)..=(name, i64::MAX);
            let serving = self.slots.range(own_slots.clone()).filter(|(_, slot)| slot.serving.is_some());
            let surplus =
                plan::surplus(&wanted, &serving.map(|((_, version), _)| *version).collect::<Vec<_>>());
            let goes = |(_, version): &(_, i64), slot: &mut Slot| match slot.serving {
                Some(_) => surplus.contains(version) && !held.contains(version),
                None => !wanted.contains(version),
            };
            for (snapshot, loaded) in
                self.slots.extract_if(own_slots, goes).filter_map(|(_, slot)| slot.serving)
            {
                tracing::info!("retiring {}", snapshot.desired.queue.source);
                self.retiring.push((snapshot.desired.pool, loaded));
            }
        }
        self.retiring.len() > before
    }

    /// The old versions of the labels that still wait for their new ones.
    fn held_by_labels(&self, name: &str, config: &Config) -> Vec<i64> {
        let configured = |label: &str| config.labels.get(name)?.get(label);
        let current = self.labels.get(name).into_iter().flatten();
        current
            .filter(|&(label, version)| configured(label) != Some(version))
            .map(|(_, version)| *version)
            .collect()
    }

    fn serves(&self, name: &String, version: i64) -> bool {
        self.slots
            .iter()
            .any(|(key, slot)| key.1 == version && slot.serving.is_some() && slot.names.contains(name))
    }

    fn is_broken(&self, name: &str) -> bool {
        self.broken.iter().any(|model| model.name == name)
    }
}
