//! When a model's shares of traffic change. New shares wait until all their versions serve, so no request fails, and
//! no version gets more than it was given.

use std::collections::{BTreeMap, BTreeSet};

use jitney_config::Traffic;

use super::state::Catalog;

impl Catalog {
    /// The shares in force. A model that has none sends everything to its highest version.
    pub fn traffic(&self) -> &BTreeMap<String, Traffic> {
        &self.traffic
    }

    /// Brings the shares in force as near to the configured ones as is safe. Returns whether any changed.
    pub(super) fn move_traffic(&mut self) -> bool {
        if !self.is_routing_settled {
            return false;
        }
        let names: BTreeSet<_> = self.configured_traffic.keys().chain(self.traffic.keys()).cloned().collect();
        let shares = |name: &String| Some((name.clone(), self.next_traffic(name)?));
        let traffic = names.iter().filter_map(shares).collect();
        let before = std::mem::replace(&mut self.traffic, traffic);
        for name in names.into_iter().filter(|name| before.get(name) != self.traffic.get(name)) {
            tracing::info!("model `{name}` sends {}", in_words(self.traffic.get(&name)));
        }
        before != self.traffic
    }

    fn next_traffic(&self, name: &String) -> Option<Traffic> {
        let current = self.traffic.get(name);
        if self.is_broken(name) {
            return current.cloned();
        }
        let wanted = self.last_desired.iter().filter(|it| it.queue.model_names.contains(name));
        let known = self.slots.keys().map(|&(_, version)| version);
        let versions = Versions {
            highest_wanted: wanted.map(|it| it.queue.version).max(),
            serving: known.filter(|&version| self.serves(name, version)).collect(),
        };
        versions.next_traffic(current, self.configured_traffic.get(name))
    }

    /// The versions that have a share, while other shares wait to take effect.
    pub(super) fn held_by_traffic(&self, name: &str) -> Vec<i64> {
        let current = self.traffic.get(name).filter(|&it| self.configured_traffic.get(name) != Some(it));
        current.into_iter().flat_map(Traffic::keys).copied().collect()
    }

    /// Whether a version that has a share does not serve.
    pub(super) fn has_unserved_share(&self, name: &String) -> bool {
        self.traffic.get(name).is_some_and(|it| it.keys().any(|&version| !self.serves(name, version)))
    }
}

fn in_words(traffic: Option<&Traffic>) -> String {
    let Some(traffic) = traffic else { return "its traffic to its highest version".into() };
    let share = |(version, share): (&i64, &f64)| format!("{}% to version {version}", (100.0 * share) as f32);
    Vec::from_iter(traffic.iter().map(share)).join(", ")
}

/// One model's versions.
struct Versions {
    /// `None` if the model is to be unloaded.
    highest_wanted: Option<i64>,
    serving: BTreeSet<i64>,
}

impl Versions {
    fn next_traffic(&self, current: Option<&Traffic>, configured: Option<&Traffic>) -> Option<Traffic> {
        let Some(highest_wanted) = self.highest_wanted else { return configured.cloned() };
        let all_serve = |traffic: &Traffic| traffic.keys().all(|version| self.serving.contains(version));
        let all_to = |version| Traffic::from([(version, 1.0)]);
        let highest = self.serving.last().copied();
        match configured {
            Some(configured) if all_serve(configured) => Some(configured.clone()),
            // A withdrawn canary stays while another version loads, and would otherwise get every request.
            None if self.serving.contains(&highest_wanted) => {
                (highest > Some(highest_wanted)).then(|| all_to(highest_wanted))
            }
            _ => current.cloned().or(highest.map(all_to)).filter(all_serve).or(configured.cloned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_change_once_their_versions_serve() {
        // The highest version wanted and those that serve, then the versions in the current, configured and next shares.
        type Numbers<'a> = &'a [i64];
        let cases: [(&str, _, Numbers<'_>, [Numbers<'_>; 3]); 11] = [
            ("at start-up", Some(2), &[], [&[], &[1, 2], &[1, 2]]),
            ("at start-up, the canary loads first", Some(2), &[2], [&[1, 2], &[1, 2], &[1, 2]]),
            ("a first canary is loading", Some(2), &[1], [&[], &[1, 2], &[1]]),
            ("one of two has loaded", Some(3), &[1, 3], [&[1], &[2, 3], &[1]]),
            ("the canary has loaded", Some(2), &[1, 2], [&[1], &[1, 2], &[1, 2]]),
            ("the shares are removed", Some(2), &[1, 2], [&[1], &[], &[]]),
            ("they are removed while the highest is loading", Some(3), &[1, 2], [&[1], &[], &[1]]),
            ("they are removed with the canary, which stays for now", Some(2), &[2, 3], [&[2, 3], &[], &[2]]),
            ("the canary has gone", Some(2), &[1, 2], [&[2], &[], &[]]),
            ("the model is unloaded while shares wait", None, &[1], [&[1], &[1, 2], &[1, 2]]),
            ("the model is removed", None, &[1], [&[1], &[], &[]]),
        ];
        let evenly = |versions: &[i64]| -> Option<Traffic> {
            let shares = versions.iter().map(|&version| (version, 1.0 / versions.len() as f64));
            (!versions.is_empty()).then(|| shares.collect())
        };
        for (name, highest_wanted, serving, shares) in cases {
            let versions = Versions { highest_wanted, serving: serving.iter().copied().collect() };
            let [current, configured, next] = shares.map(evenly);
            assert_eq!(versions.next_traffic(current.as_ref(), configured.as_ref()), next, "{name}");
        }
    }
}
