//! When a label moves to a new version, and when the old version goes.

use std::collections::{BTreeMap, BTreeSet};

use jitney_config::{Config, Labels};

use super::{Catalog, Slot, Wish, plan};

impl Catalog {
    /// A label moves only once its new version serves, and a broken model keeps those that it had.
    pub(super) fn labels_from(&self, config: &Config) -> BTreeMap<String, Labels> {
        let serves = |name: &String, version| {
            let mut slots =
                self.slots.iter().filter(|(key, slot)| key.1 == version && slot.serving.is_some());
            slots.any(|(_, slot)| slot.names.contains(name))
        };
        let mut all = config.labels.clone();
        for (name, old) in &self.labels {
            match all.get_mut(name) {
                Some(new) => {
                    for (label, version) in new.iter_mut().filter(|(_, version)| !serves(name, **version)) {
                        *version = old.get(label).copied().unwrap_or(*version);
                    }
                }
                None if self.broken.iter().any(|it| it.name == *name) => {
                    drop(all.insert(name.clone(), old.clone()))
                }
                None => {}
            }
        }
        all
    }

    pub(super) fn retire_surplus(
        &mut self,
        config: &Config,
        wishes: &[Wish],
        concerns: impl Fn(&str) -> bool,
    ) -> bool {
        let names: BTreeSet<_> = self.slots.keys().map(|(name, _)| name.clone()).collect();
        let before = self.retiring.len();
        for name in
            names.into_iter().filter(|name| concerns(name) && !self.broken.iter().any(|it| it.name == *name))
        {
            let own = wishes.iter().map(|wish| &wish.queue).filter(|queue| queue.model_names[0] == name);
            let wanted: Vec<_> = own.map(|queue| queue.version).collect();
            // A label that waits for its new version keeps its old one.
            let is_waiting = |(label, version): &(&String, &i64)| {
                config.labels.get(&name).and_then(|it| it.get(*label)) != Some(*version)
            };
            let held: Vec<_> = self
                .labels
                .get(&name)
                .into_iter()
                .flatten()
                .filter(is_waiting)
                .map(|(_, version)| *version)
                .collect();
            let own = (name.clone(), i64::MIN)..=(name, i64::MAX);
            let serving = self.slots.range(own.clone()).filter(|(_, slot)| slot.serving.is_some());
            let surplus =
                plan::surplus(&wanted, &serving.map(|((_, version), _)| *version).collect::<Vec<_>>());
            let goes = |(_, version): &(_, i64), slot: &mut Slot| {
                (surplus.contains(version) && !held.contains(version))
                    || (slot.serving.is_none() && !wanted.contains(version))
            };
            for (basis, loaded) in self.slots.extract_if(own, goes).filter_map(|(_, slot)| slot.serving) {
                tracing::info!("retiring {}", basis.wish.queue.source);
                self.retiring.push((basis.wish.pool, loaded));
            }
        }
        self.retiring.len() > before
    }
}
