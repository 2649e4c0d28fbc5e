//! A party is the tasks of one request that came in parts, such as a list of texts of different lengths.
//!
//! A party's tasks are admitted together, but only one batch of them is in line at a time. When those have left, the
//! next go to the back. So others wait for one batch of a party however large it is, as they do for a split request.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    time::Instant,
};

use super::{
    Rules, Task,
    backlog::{Amount, Tally},
    lengths::{self, Size},
};

/// What a party's tasks have in common, and no other task that the queue holds.
pub(crate) type PartyId = usize;

pub(crate) struct Party<K, T> {
    id: PartyId,
    arrived: Instant,
    /// Those that are not in line yet, with their lanes. Longest first, so that each turn needs little padding and
    /// the last batches, which leave workers idle, are the quickest.
    resting: VecDeque<(K, T)>,
    rows_in_line: usize,
}

/// Tasks that are to join the line, and when their party arrived.
pub(super) type Turn<K, T> = (Vec<(K, T)>, Instant);

pub(super) struct Parties<K, T> {
    /// Each has tasks in line, so the queue's capacity bounds their number.
    all: HashMap<PartyId, Party<K, T>>,
    resting: Tally,
}

impl<K: Eq, T: Task> Party<K, T> {
    /// There is at least one task, and all have the same party, level and deadline.
    pub fn new(arrived: Instant, mut tasks: Vec<(K, T)>) -> Self {
        tasks.sort_by_key(|(_, task)| Reverse(task.length()));
        let id = tasks[0].1.party().expect("a party's tasks know it");
        Self { id, arrived, resting: tasks.into(), rows_in_line: 0 }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &T> {
        self.resting.iter().map(|(_, task)| task)
    }

    /// As one request, whose turn is its first batch.
    pub(super) fn tally(&self, rules: &Rules) -> Tally {
        let first_turn = total(self.tasks().take(self.next_turn(rules)), rules);
        Tally { whole: total(self.tasks(), rules).whole, ..first_turn }
    }

    /// How many of the first tasks make a batch.
    fn next_turn(&self, rules: &Rules) -> usize {
        match self.resting.front() {
            None => 0,
            Some((_, first)) if first.is_alone() => 1,
            Some((lane, _)) => {
                let alike = self.resting.iter().take(rules.limits.rows).take_while(|(key, _)| key == lane);
                let size = |(_, task): &(K, T)| Size { rows: task.rows(), length: task.length(), level: 0 };
                lengths::choose(&alike.map(size).collect::<Vec<_>>(), rules).len()
            }
        }
    }
}

impl<K: Eq, T: Task> Parties<K, T> {
    pub fn new() -> Self {
        Self { all: HashMap::new(), resting: Tally::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The tasks that are not in line.
    pub fn resting_tasks(&self) -> usize {
        self.resting.tasks as usize
    }

    pub fn resting(&self) -> Amount {
        self.resting.whole
    }

    /// Gives its first turn.
    pub fn add(&mut self, party: Party<K, T>, rules: &Rules) -> Turn<K, T> {
        self.resting = self.resting.plus(total(party.tasks(), rules));
        let count = party.next_turn(rules);
        self.call(party, count, rules)
    }

    /// Follows a task out of the line. If it was the last of its turn, gives the next turn. Once nobody wants the
    /// party, that is all of it, so that it is discarded at once.
    pub fn follow(&mut self, task: &T, now: Instant, rules: &Rules) -> Option<Turn<K, T>> {
        let id = task.party()?;
        let party = self.all.get_mut(&id)?;
        party.rows_in_line -= task.rows();
        if party.rows_in_line > 0 {
            return None;
        }
        let party = self.all.remove(&id).filter(|party| !party.resting.is_empty())?;
        let count = if task.is_wanted(now) { party.next_turn(rules) } else { party.resting.len() };
        Some(self.call(party, count, rules))
    }

    fn call(&mut self, mut party: Party<K, T>, count: usize, rules: &Rules) -> Turn<K, T> {
        let (turn, arrived): (Vec<_>, _) = (party.resting.drain(..count).collect(), party.arrived);
        self.resting = self.resting.minus(total(turn.iter().map(|(_, task)| task), rules));
        party.rows_in_line = turn.iter().map(|(_, task)| task.rows()).sum();
        self.all.insert(party.id, party);
        (turn, arrived)
    }
}

fn total<'a, T: Task + 'a>(tasks: impl Iterator<Item = &'a T>, rules: &Rules) -> Tally {
    tasks.fold(Tally::default(), |total, task| total.plus(Tally::of(task, rules)))
}
