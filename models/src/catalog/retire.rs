//! When a label moves to a new version, and when the old version goes.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    loads::drop_elsewhere,
    observer::CatalogObserver,
    plan,
    state::{Catalog, Slot},
};

impl Catalog {
    /// Moves each label whose new version serves. A broken model keeps its labels. Returns whether any changed.
    pub(super) fn move_labels(&mut self) -> bool {
        if !self.is_routing_settled {
            return false;
        }
        let mut labels = self.configured_labels.clone();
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

    /// Retires the versions that are no longer wanted. Returns whether there were any.
    pub(super) fn retire_surplus(&mut self) -> bool {
        let before = self.retiring.len();
        for (name, wanted) in self.wanted_versions.clone() {
            let own_slots = (name.clone(), i64::MIN)..=(name.clone(), i64::MAX);
            let has_unwanted =
                self.slots.range(own_slots.clone()).any(|((_, version), _)| !wanted.contains(version));
            if !has_unwanted || self.is_broken(&name) {
                continue;
            }
            let mut held = self.held_by_labels(&name);
            held.extend(self.held_by_traffic(&name));
            held.extend(self.held_for_other_names(&name));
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

    /// Drops the retired versions that no request holds any more, and then the pools that no version needs.
    pub fn drop_retired(&mut self, observer: &mut impl CatalogObserver) {
        let versions: Vec<_> =
            self.retiring.extract_if(.., |(_, loaded)| Arc::strong_count(loaded) == 1).collect();
        let serving = self.slots.values().filter_map(|slot| Some(&slot.serving.as_ref()?.0));
        let loading = self.slots.values().filter_map(|slot| Some(&slot.loading.as_ref()?.snapshot));
        let mut needed: Vec<_> = serving.chain(loading).map(|snapshot| &snapshot.desired.pool).collect();
        needed.extend(self.retiring.iter().map(|(pool, _)| pool));
        let pools: Vec<_> = self.pools.extract_if(.., |(key, _)| !needed.contains(&&*key)).collect();
        if !versions.is_empty() || !pools.is_empty() {
            // The observer lets go of the pools first, so that it is not left to stop them.
            observer.changed(self);
            drop_elsewhere((versions, pools));
        }
    }

    /// The versions in `name`'s queues that also serve a model which is being loaded into another queue.
    fn held_for_other_names(&self, name: &str) -> Vec<i64> {
        let others = self.slots.iter().filter(|((first, _), slot)| first != name && slot.loading.is_some());
        let moving: BTreeSet<_> = others.flat_map(|(_, slot)| &slot.names).collect();
        let own = self.slots.iter().filter(|((first, _), _)| first == name);
        let configs = own.filter_map(|(_, slot)| Some(&slot.serving.as_ref()?.1.config));
        configs
            .filter(|it| it.model_names.iter().any(|name| moving.contains(name)))
            .map(|it| it.version)
            .collect()
    }

    /// The old versions of the labels that still wait for their new ones.
    fn held_by_labels(&self, name: &str) -> Vec<i64> {
        let configured = |label: &str| self.configured_labels.get(name)?.get(label);
        let current = self.labels.get(name).into_iter().flatten();
        current
            .filter(|&(label, version)| configured(label) != Some(version))
            .map(|(_, version)| *version)
            .collect()
    }

    pub(super) fn serves(&self, name: &String, version: i64) -> bool {
        self.slots
            .iter()
            .any(|(key, slot)| key.1 == version && slot.serving.is_some() && slot.names.contains(name))
    }

    pub(super) fn is_broken(&self, name: &str) -> bool {
        self.broken.iter().any(|model| model.name == name)
    }
}
