//! Where a pool's batches run.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    /// By the number that CUDA gives it.
    Cuda(u16),
}

impl Device {
    /// As the setting takes them.
    pub fn list(devices: &[Self]) -> String {
        devices.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }

    /// Reads `cpu`, or GPUs that are all different, such as `cuda:0,cuda:1`. `text` is in lower case.
    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        let mut devices = Vec::new();
        for word in text.split([',', ' ', '[', ']', '"', '\'']).filter(|word| !word.is_empty()) {
            let device = match word {
                "cpu" => Self::Cpu,
                "cuda" => Self::Cuda(0),
                _ => Self::Cuda(word.strip_prefix("cuda:")?.parse().ok()?),
            };
            (!devices.contains(&device)).then(|| devices.push(device))?;
        }
        let is_mixed = devices.len() > 1 && devices.contains(&Self::Cpu);
        Some(devices).filter(|devices| !devices.is_empty() && !is_mixed)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
        }
    }
}
