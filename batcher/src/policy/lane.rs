//! Tasks that may share a batch, and how a batch is cut from them.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    Batch, Level, PROMOTED, Rules, Task,
    backlog::{Tallies, Tally},
    lengths::{self, Size},
};
use crate::{PaddingPolicy, Reason};

/// How many of the first tasks are searched for similar lengths, which bounds the time under the pool's lock.
const SEARCHED_TASKS: usize = 256;

pub(super) struct Lane<T> {
    /// By rank.
    waiting: VecDeque<Waiting<T>>,
    rows: usize,
    backlog: Tallies,
    has_mixed_lengths: bool,
}

pub(super) struct Waiting<T> {
    pub rank: Rank,
    pub arrived: Instant,
    /// How long admission expected it to take, if that was close to its limit.
    pub predicted: Option<Duration>,
    pub task: T,
}

/// A place in line: the most urgent first, and of those the one that took its place first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub level: Level,
    pub serial: u64,
}

/// What a batch is cut for.
pub(super) struct Order<'a, T> {
    pub rules: &'a Rules,
    pub now: Instant,
    pub reason: Reason,
    pub most_tasks: usize,
    /// The largest [`Batch::size`] that the device has room for.
    pub room: usize,
    /// The serial number behind every task that waits.
    pub back_of_the_line: u64,
    /// Where tasks go that nobody wants any more.
    pub discarded: &'a mut Vec<T>,
}

impl<T: Task> Lane<T> {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), rows: 0, backlog: Tallies::default(), has_mixed_lengths: false }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn backlog(&self) -> &Tallies {
        &self.backlog
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Waiting<T>> {
        self.waiting.iter()
    }

    /// Why the lane need not wait for more, if it need not.
    pub fn ready(&self, rules: &Rules) -> Option<Reason> {
        let first = &self.waiting.front()?.task;
        let tokens = self.backlog.total.whole.tokens.saturating_add(first.length() as u64);
        let no_room = rules.limits.tokens.is_some_and(|limit| tokens > limit as u64);
        if first.is_alone() {
            Some(Reason::Alone)
        } else {
            (self.rows >= rules.limits.rows || no_room).then_some(Reason::Full)
        }
    }

    pub fn push(&mut self, waiting: Waiting<T>, rules: &Rules) {
        let at = match self.waiting.back() {
            Some(last) if last.rank > waiting.rank => {
                self.waiting.partition_point(|it| it.rank < waiting.rank)
            }
            _ => self.waiting.len(),
        };
        self.insert(at, waiting, rules);
    }

    fn insert(&mut self, at: usize, waiting: Waiting<T>, rules: &Rules) {
        let task = &waiting.task;
        self.has_mixed_lengths |=
            self.waiting.front().is_some_and(|first| first.task.length() != task.length());
        self.rows += task.rows();
        self.backlog.add(waiting.rank.level, Tally::of(task, rules));
        self.waiting.insert(at, waiting);
    }

    fn remove(&mut self, at: usize, rules: &Rules) -> Option<Waiting<T>> {
        let waiting = self.waiting.remove(at)?;
        self.rows -= waiting.task.rows();
        self.backlog.remove(waiting.rank.level, Tally::of(&waiting.task, rules));
        Some(waiting)
    }

    /// The first task that somebody still wants.
    fn take_first(&mut self, order: &mut Order<'_, T>) -> Option<Waiting<T>> {
        loop {
            let waiting = self.remove(0, order.rules)?;
            if waiting.task.is_wanted(order.now) {
                return Some(waiting);
            }
            order.discarded.push(waiting.task);
        }
    }

    /// Takes out the tasks at the front that nobody wants any more, and says whether there were any.
    pub fn discard_front(&mut self, order: &mut Order<'_, T>) -> bool {
        let unwanted = self.waiting.iter().take_while(|it| !it.task.is_wanted(order.now)).count();
        order.discarded.extend((0..unwanted).filter_map(|_| self.remove(0, order.rules)).map(|it| it.task));
        unwanted > 0
    }

    /// Takes out the tasks that nobody wants any more.
    pub fn discard(&mut self, now: Instant, rules: &Rules, discarded: &mut Vec<T>) {
        for waiting in std::mem::replace(self, Self::new()).waiting {
            if waiting.task.is_wanted(now) { self.push(waiting, rules) } else { discarded.push(waiting.task) }
        }
    }

    /// The first task of each level that is less urgent than `level`.
    pub fn heads_behind(&self, level: Level) -> impl Iterator<Item = Rank> {
        let head_behind = |level| {
            self.waiting.get(self.waiting.partition_point(|it| it.rank.level <= level)).map(|it| it.rank)
        };
        std::iter::successors(head_behind(level), move |head| head_behind(head.level))
    }

    /// Moves a batch's worth of tasks to the front, from `first` on and of its level.
    pub fn promote(&mut self, first: Rank, rules: &Rules) {
        let (mut rows, mut at) = (0, self.waiting.partition_point(|it| it.rank < first));
        while let Some(next) = self.waiting.get(at)
            && next.rank.level == first.level
            && rows < rules.rows_at_length(next.task.length())
            && let Some(waiting) = self.remove(at, rules)
        {
            (rows, at) = (rows + waiting.task.rows(), at + 1);
            let rank = Rank { level: PROMOTED, ..waiting.rank };
            self.push(Waiting { rank, ..waiting }, rules);
        }
    }

    /// Cuts the next batch. It is empty if nobody wants the tasks at the front.
    pub fn cut(&mut self, order: &mut Order<'_, T>) -> Batch<T> {
        if !self.has_mixed_lengths || order.reason == Reason::Alone {
            let length = self.waiting.front().map_or(0, |first| first.task.length());
            return self.cut_front(order, length);
        }
        let mut group = self.take_similar_lengths(order);
        let longest = group.waiting.iter().map(|it| it.task.length()).max().unwrap_or(0);
        let batch = group.cut_front(order, longest);
        group.waiting.into_iter().for_each(|waiting| self.push(waiting, order.rules));
        batch
    }

    /// A lane of the first task and those that go well with it, in the order that they were chosen.
    fn take_similar_lengths(&mut self, order: &mut Order<'_, T>) -> Self {
        let rules = order.rules;
        let searched = SEARCHED_TASKS.max(2 * rules.limits.rows);
        let first: Vec<_> = std::iter::from_fn(|| self.take_first(order)).take(searched).collect();
        let sizes: Vec<_> = first
            .iter()
            .map(|it| Size { rows: it.task.rows(), length: it.task.length(), level: it.rank.level })
            .collect();

        let (mut group, mut first) = (Self::new(), first.into_iter().map(Some).collect::<Vec<_>>());
        if !sizes.is_empty() {
            let chosen = lengths::choose(&sizes, rules).into_iter().take(order.most_tasks);
            for waiting in chosen.filter_map(|at| first[at].take()) {
                group.insert(group.waiting.len(), waiting, rules);
            }
        }
        first.into_iter().flatten().rev().for_each(|waiting| self.insert(0, waiting, rules));
        group
    }

    /// Takes tasks from the front, for a batch whose longest row has this `length`.
    fn cut_front(&mut self, order: &mut Order<'_, T>, length: usize) -> Batch<T> {
        let Order { rules, reason, .. } = *order;
        let limit = self.limit(rules, reason, length).min(rules.rows_within(order.room / length.max(1)));
        let (mut tasks, mut rows) = (Vec::with_capacity(self.waiting.len().min(limit)), 0);
        let may_split = rules.settings.enable_large_batch_splitting && reason != Reason::Alone;

        while rows < limit
            && tasks.len() < order.most_tasks
            && let Some(mut next) = self.take_first(order)
        {
            let seats = limit - rows;
            // A task that cannot be split and fits no batch runs by itself.
            if next.task.rows() <= seats || (!may_split && rows == 0) {
                rows += next.task.rows();
                tasks.push(next.task);
                continue;
            }
            if may_split {
                tasks.push(next.task.split_front(seats));
                next.predicted = None;
            }
            // What is left keeps its arrival time, and its place too unless it has had a whole batch.
            if rows == 0 {
                next.rank = Rank { level: next.task.level(), serial: order.back_of_the_line };
                self.push(next, rules);
            } else {
                self.insert(0, next, rules);
            }
            break;
        }
        Batch::new(tasks, reason, &rules.settings)
    }

    /// The number of rows at which the batch stops taking tasks.
    fn limit(&self, rules: &Rules, reason: Reason, length: usize) -> usize {
        let (full, settings) = (rules.rows_at_length(length), &rules.settings);
        match (reason, settings.batch_padding_policy) {
            (Reason::Alone, _) => 1,
            (Reason::Full, _) | (_, PaddingPolicy::PadUp) => full,
            (_, PaddingPolicy::BatchDown) => (settings.allowed_batch_sizes.iter().copied())
                .rfind(|&size| size <= self.rows.min(full))
                .filter(|&size| self.whole_tasks_add_up_to(size))
                .unwrap_or(full),
        }
    }

    fn whole_tasks_add_up_to(&self, rows: usize) -> bool {
        let mut totals = self.waiting.iter().scan(0, |total, it| {
            *total += it.task.rows();
            Some(*total)
        });
        totals.find(|&total| total >= rows) == Some(rows)
    }
}
