//! Turns Triton's `instance_group` into a pool's devices and workers.

use std::collections::BTreeSet;

use jitney_protocol::pb::inference::{ModelInstanceGroup, model_instance_group::Kind};

/// What a model's instance groups ask for.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Instances {
    /// 0 if there is no group.
    pub workers: u64,
    /// As the `device` setting takes it. `None` keeps the default.
    pub device: Option<String>,
    /// Whether groups for the CPU were left out, since a pool cannot use both the CPU and GPUs.
    pub drops_cpu_groups: bool,
}

enum Wanted {
    Default,
    Cpu,
    Gpus(Vec<i32>),
}

impl Instances {
    /// `count_gpus` is called only if a group lists GPUs without a `kind`, since it loads the driver.
    pub fn of(groups: &[ModelInstanceGroup], count_gpus: fn() -> usize) -> Self {
        let (mut on_gpus, mut on_cpu, mut on_default, mut gpus) = (0, 0, 0, BTreeSet::new());
        for group in groups.iter().filter(|group| !group.passive) {
            let count = u64::from(group.count.max(1).unsigned_abs());
            match wanted(group, count_gpus) {
                Wanted::Default => on_default += count,
                Wanted::Cpu => on_cpu += count,
                Wanted::Gpus(numbers) => {
                    // Triton's `count` is for each GPU.
                    on_gpus += count * numbers.len() as u64;
                    gpus.extend(numbers);
                }
            }
        }
        if gpus.is_empty() {
            let device = (on_cpu > 0).then(|| "cpu".into());
            return Self { workers: on_cpu + on_default, device, drops_cpu_groups: false };
        }
        let gpus: Vec<_> = gpus.iter().map(|number| format!("cuda:{number}")).collect();
        Self { workers: on_gpus + on_default, device: Some(gpus.join(",")), drops_cpu_groups: on_cpu > 0 }
    }
}

fn wanted(group: &ModelInstanceGroup, count_gpus: fn() -> usize) -> Wanted {
    let is_present = |&number: &i32| usize::try_from(number).is_ok_and(|number| number < count_gpus());
    match (group.kind(), &group.gpus[..]) {
        (Kind::Auto, []) => Wanted::Default,
        (Kind::Gpu, []) => Wanted::Gpus(vec![0]),
        (Kind::Gpu, listed) => Wanted::Gpus(listed.into()),
        (Kind::Auto, listed) if listed.iter().all(is_present) => Wanted::Gpus(listed.into()),
        // Triton falls back to the CPU if a listed GPU is missing, and its ONNX backend runs KIND_MODEL there.
        (Kind::Auto | Kind::Cpu | Kind::Model, _) => Wanted::Cpu,
    }
}
