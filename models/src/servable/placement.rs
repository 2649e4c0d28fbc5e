//! Where a pool's workers run, and how its cores are divided between them and the threads within one batch.

use std::{num::NonZeroUsize, thread};

use jitney_config::{Device, PoolConfig};
use jitney_protocol::pb::inference::{ModelInstanceGroup, model_instance_group::Kind};

/// More threads than this gain a single run little, and each is kept for every model.
const MOST_FOR_ONE_RUN: usize = 8;
/// One gathers and copies its batch while the other's computes.
const WORKERS_PER_GPU: usize = 2;
/// Each lets one more model run while others' long runs hold every core.
const SPARE_WORKERS: usize = 4;

/// It follows the process's affinity and its container's quota.
pub fn usable_cores() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    /// The CPU, or one or more GPUs.
    pub devices: Vec<Device>,
    pub workers: usize,
    /// There are none on a GPU, where each worker needs a session, or if the user set the number of workers.
    pub spare_workers: usize,
    /// ONNX Runtime's threads for each running batch.
    pub intra_op: usize,
    /// The threads that a lone caller of a heavy model gets. `None` if the user set a count, or there is one core.
    pub for_lone_caller: Option<usize>,
}

impl Placement {
    /// A thread count that is not set is chosen to fill the cores. If neither is set, each CPU worker gets one thread:
    /// at saturation, running batches in parallel is faster than using several threads in one batch.
    pub(crate) fn new(pool: &PoolConfig, cores: usize) -> Self {
        let PoolConfig { num_batch_threads, intra_op_threads, .. } = *pool;
        let devices = pool.devices.clone();
        if devices != [Device::Cpu] {
            let workers = num_batch_threads.unwrap_or(WORKERS_PER_GPU * devices.len());
            return Self {
                devices,
                workers,
                spare_workers: 0,
                intra_op: intra_op_threads.unwrap_or(1),
                for_lone_caller: None,
            };
        }
        let share = |others: usize| (cores / others).max(1);
        let workers = num_batch_threads.unwrap_or(share(intra_op_threads.unwrap_or(1)));
        let is_automatic = num_batch_threads.or(intra_op_threads).is_none();
        Self {
            devices,
            workers,
            spare_workers: if num_batch_threads.is_none() { SPARE_WORKERS } else { 0 },
            intra_op: intra_op_threads.unwrap_or(share(workers)),
            for_lone_caller: (is_automatic && cores > 1).then(|| cores.min(MOST_FOR_ONE_RUN)),
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.devices != [Device::Cpu]
    }

    pub(crate) fn device_of(&self, worker: usize) -> Device {
        self.devices[worker % self.devices.len()]
    }

    /// A `config.pbtxt`'s groups, or else one for this pool, with the devices that it really has.
    pub fn instance_groups(
        &self,
        model: &str,
        mut groups: Vec<ModelInstanceGroup>,
    ) -> Vec<ModelInstanceGroup> {
        let number =
            |device: &Device| if let Device::Cuda(number) = device { Some(i32::from(*number)) } else { None };
        let gpus: Vec<_> = self.devices.iter().filter_map(number).collect();
        if groups.is_empty() {
            let count = self.workers.div_ceil(self.devices.len()) as i32;
            groups.push(ModelInstanceGroup { name: model.into(), count, ..Default::default() });
        }
        for (index, group) in groups.iter_mut().enumerate() {
            if group.name.is_empty() {
                group.name = format!("{model}_{index}");
            }
            group.count = group.count.max(1);
            group.set_kind(if gpus.is_empty() { Kind::Cpu } else { Kind::Gpu });
            group.gpus.retain(|number| gpus.contains(number));
            if group.gpus.is_empty() {
                group.gpus.clone_from(&gpus);
            }
        }
        groups
    }

    /// How many runs may want helper threads at once.
    pub(crate) fn threaded_runs(&self) -> usize {
        if self.intra_op > 1 { self.workers } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(devices: &[Device], workers: Option<usize>, intra_op: Option<usize>, cores: usize) -> Placement {
        let pool = PoolConfig {
            shared_name: String::new(),
            devices: devices.into(),
            num_batch_threads: workers,
            intra_op_threads: intra_op,
            queues: Vec::new(),
        };
        Placement::new(&pool, cores)
    }

    #[test]
    fn counts_that_are_not_given_fill_the_cores() {
        let cases = [
            ((None, None, 1), (1, 1, None)),
            ((None, None, 4), (4, 1, Some(4))),
            ((None, None, 64), (64, 1, Some(8))),
            ((Some(2), None, 8), (2, 4, None)),
            ((None, Some(3), 8), (2, 3, None)),
            ((Some(16), None, 8), (16, 1, None)),
            ((Some(5), Some(5), 8), (5, 5, None)),
        ];
        for ((workers, intra_op, cores), expected) in cases {
            let found = place(&[Device::Cpu], workers, intra_op, cores);
            assert_eq!((found.workers, found.intra_op, found.for_lone_caller), expected);
            assert_eq!(found.spare_workers == 0, workers.is_some());
        }
    }

    #[test]
    fn workers_are_dealt_out_to_the_gpus_whatever_the_cores() {
        let cases: [(&[u16], _, &[u16]); 3] =
            [(&[0], None, &[0, 0]), (&[3, 1], None, &[3, 1, 3, 1]), (&[0, 1], Some(3), &[0, 1, 0])];
        for (gpus, workers, expected) in cases {
            let cuda = |numbers: &[u16]| Vec::from_iter(numbers.iter().copied().map(Device::Cuda));
            let found = place(&cuda(gpus), workers, None, 64);
            assert_eq!(Vec::from_iter((0..found.workers).map(|it| found.device_of(it))), cuda(expected));
            assert_eq!((found.intra_op, found.for_lone_caller, found.spare_workers), (1, None, 0));
        }
    }
}
