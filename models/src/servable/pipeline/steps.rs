//! Sets of a pipeline's steps, and the order in which steps can run.

use std::iter;

use jitney_config::MOST_STEPS;

const _: () = assert!(MOST_STEPS <= u64::BITS as usize);

/// A set of steps, by their positions in the pipeline's list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Steps(u64);

impl Steps {
    pub const NONE: Self = Self(0);

    pub fn with(self, step: usize) -> Self {
        Self(self.0 | 1 << step)
    }

    pub fn without(self, step: usize) -> Self {
        Self(self.0 & !(1 << step))
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, step: usize) -> bool {
        self.0 & 1 << step != 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        iter::from_fn(move || {
            let first = (self != Self::NONE).then(|| self.0.trailing_zeros() as usize)?;
            self = self.without(first);
            Some(first)
        })
    }
}

/// Groups steps so that each is one stage after the last that it runs `after`. Also returns those that cannot start.
pub(super) fn stages(after: &[Steps]) -> (Vec<Steps>, Steps) {
    let (mut stages, mut left) = (Vec::new(), (0..after.len()).fold(Steps::NONE, Steps::with));
    loop {
        let ready = left.iter().filter(|&step| !after[step].overlaps(left)).fold(Steps::NONE, Steps::with);
        if ready == Steps::NONE {
            return (stages, left);
        }
        left = ready.iter().fold(left, Steps::without);
        stages.push(ready);
    }
}

/// Steps that each wait for the next, while the last waits for the first.
pub(super) fn find_cycle(after: &[Steps]) -> Option<Vec<usize>> {
    let (_, stuck) = stages(after);
    let (mut path, mut step) = (Vec::new(), stuck.iter().next()?);
    loop {
        if let Some(start) = path.iter().position(|&earlier| earlier == step) {
            return Some(path.split_off(start));
        }
        path.push(step);
        step = after[step].iter().find(|&other| stuck.has(other)).expect("a stuck step waits for another");
    }
}
