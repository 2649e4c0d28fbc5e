use jitney_batcher::SetupError;
use jitney_config::{ConfigError, QueueConfig};
use jitney_tensor::TensorError;

/// Why a model cannot serve. Each message ends with what to do.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("cannot load model `{name}` from {from}: {problem}")]
    Model { name: String, from: String, problem: String },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Batcher(#[from] SetupError),
}

impl LoadError {
    pub(crate) fn model(config: &QueueConfig, problem: String) -> Self {
        Self::Model { name: config.model_names[0].clone(), from: config.source.to_string(), problem }
    }
}

/// Why ONNX Runtime failed a run.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct RunError {
    pub message: String,
    pub fault: Fault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Data,
    OutOfMemory,
    /// CUDA fails every later call in this process.
    GpuLost,
    Other,
}

/// The runtime's codes do not tell these apart, so its messages must. The first that matches counts.
const SIGNS: [(Fault, &[&str]); 3] = [
    (
        Fault::GpuLost,
        &[
            "an illegal memory access",
            "an illegal instruction",
            "misaligned address",
            "unspecified launch failure",
            "device-side assert",
            "uncorrectable ECC",
        ],
    ),
    (Fault::OutOfMemory, &["bad_alloc", "Failed to allocate", "out of memory", "_ALLOC_FAILED"]),
    (Fault::Other, &["CUDA failure", "CUDA error", "CUBLAS failure", "CUDNN failure", "CUDNN_FE failure"]),
];

impl From<ort::Error> for RunError {
    fn from(error: ort::Error) -> Self {
        use ort::ErrorCode::{GenericFailure, InvalidArgument, RuntimeException};
        // Kernels report bad shapes and indices under all three.
        let is_about_data = matches!(error.code(), InvalidArgument | GenericFailure | RuntimeException);
        let fault =
            fault_in(error.message()).unwrap_or(if is_about_data { Fault::Data } else { Fault::Other });
        Self { message: without_source_paths(error.message()), fault }
    }
}

impl From<TensorError> for RunError {
    fn from(error: TensorError) -> Self {
        Self { message: error.to_string(), fault: Fault::Other }
    }
}

pub(crate) fn fault_in(message: &str) -> Option<Fault> {
    let is_cudas = ["CUDA failure", "CUDA error"].iter().any(|sign| message.contains(sign));
    let mut known = SIGNS.iter().filter(|(fault, _)| is_cudas || *fault != Fault::GpuLost);
    known.find(|(_, signs)| signs.iter().any(|sign| message.contains(sign))).map(|(fault, _)| *fault)
}

/// The runtime's messages quote its own C++ files and functions, which mean nothing to a caller.
pub(crate) fn without_source_paths(message: &str) -> String {
    let is_source = |word: &&str| word.contains('/') && [".cc:", ".h:"].iter().any(|end| word.contains(end));
    let words: Vec<_> = message.split_whitespace().collect();
    let Some(path) = words.iter().position(is_source) else { return words.join(" ") };
    // The function's signature follows the path, and ends with its parameters or its template arguments.
    let parameters = words[path..].iter().position(|word| word.ends_with(')')).map_or(path, |at| path + at);
    let mut rest = &words[parameters + 1..];
    rest = rest.strip_prefix(&["const"]).unwrap_or(rest);
    if rest.first() == Some(&"[with") {
        rest = &rest[rest.iter().position(|word| word.ends_with(']')).map_or(0, |at| at + 1)..];
    }
    let label = words[path].split('/').next().filter(|label| !label.is_empty());
    [&words[..path], label.as_slice(), rest].concat().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_the_machine_is_told_from_bad_data() {
        let cases = [
            ("indices element out of data bounds, idx=9", None),
            ("Failed to allocate memory for requested buffer of size 9", Some(Fault::OutOfMemory)),
            ("CUDA failure 2: out of memory ; GPU=0", Some(Fault::OutOfMemory)),
            ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", Some(Fault::OutOfMemory)),
            ("CUDA failure 700: an illegal memory access was encountered", Some(Fault::GpuLost)),
            ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED", Some(Fault::Other)),
            ("cannot cast 'device-side assert'", None),
        ];
        for (message, expected) in cases {
            assert_eq!(fault_in(message), expected, "{message}");
        }
    }

    #[test]
    fn source_paths_are_left_out_of_messages() {
        let cases = [
            (
                "Status Message: /src/ops.h:540 void ort::Append(ptrdiff_t, ptrdiff_t) axis == 1 was false.\n",
                "Status Message: axis == 1 was false.",
            ),
            ("/src/a.cc:3 Status ort::F<T>::Run(Ctx*) const [with T = float] bad (very)", "bad (very)"),
            ("Load failed:/src/a.h:46 void ort::Check(int, bool) Opset 99", "Load failed: Opset 99"),
            ("Name:'/embeddings/Gather' idx=5", "Name:'/embeddings/Gather' idx=5"),
        ];
        for (message, expected) in cases {
            assert_eq!(without_source_paths(message), expected);
        }
    }
}
