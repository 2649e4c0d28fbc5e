//! Turns ONNX Runtime's errors into [`Fault`]s.

use jitney_engine::{Fault, FaultKind};

/// The runtime's codes do not tell these apart, so its messages must. The first that matches counts.
const SIGNS: [(FaultKind, &[&str]); 3] = [
    (
        FaultKind::GpuLost,
        &[
            "an illegal memory access",
            "an illegal instruction",
            "misaligned address",
            "unspecified launch failure",
            "device-side assert",
            "uncorrectable ECC",
        ],
    ),
    (FaultKind::OutOfMemory, &["bad_alloc", "Failed to allocate", "out of memory", "_ALLOC_FAILED"]),
    (
        FaultKind::Other,
        &["CUDA failure", "CUDA error", "CUBLAS failure", "CUDNN failure", "CUDNN_FE failure"],
    ),
];

pub(crate) fn of_run(error: ort::Error) -> Fault {
    use ort::ErrorCode::{GenericFailure, InvalidArgument, RuntimeException};
    // Kernels report bad shapes and indices under all three.
    let is_about_data = matches!(error.code(), InvalidArgument | GenericFailure | RuntimeException);
    let kind =
        kind_in(error.message()).unwrap_or(if is_about_data { FaultKind::Data } else { FaultKind::Other });
    Fault { kind, message: without_source_paths(error.message()) }
}

/// The message is a sentence with a remedy. `version` is the runtime's.
pub(crate) fn of_load(error: &ort::Error, version: &str) -> Fault {
    let message = without_source_paths(error.message());
    let kind = kind_in(&message);
    let message = match error.code() {
        ort::ErrorCode::InvalidProtobuf | ort::ErrorCode::NoModel => {
            "it is not an ONNX model, or it is truncated or corrupt; copy or export it again".into()
        }
        _ if kind.is_some() => {
            format!(
                "the device cannot take it; check its free memory and its driver. ONNX Runtime says: {message}"
            )
        }
        _ if message.to_lowercase().contains("external") => {
            format!(
                "its external weights cannot be read; copy the weights file again. ONNX Runtime says: {message}"
            )
        }
        _ => format!(
            "ONNX Runtime {version} cannot run it; export it again with operators and an opset that this \
             version supports, or set ORT_DYLIB_PATH to a newer one. It says: {message}"
        ),
    };
    Fault { kind: kind.unwrap_or(FaultKind::Other), message }
}

fn kind_in(message: &str) -> Option<FaultKind> {
    let is_cudas = ["CUDA failure", "CUDA error"].iter().any(|sign| message.contains(sign));
    let mut known = SIGNS.iter().filter(|(kind, _)| is_cudas || *kind != FaultKind::GpuLost);
    known.find(|(_, signs)| signs.iter().any(|sign| message.contains(sign))).map(|(kind, _)| *kind)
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
    // An error from within a subgraph quotes several.
    without_source_paths(&[&words[..path], label.as_slice(), rest].concat().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_the_machine_is_told_from_bad_data() {
        let cases = [
            ("indices element out of data bounds, idx=9", None),
            ("Failed to allocate memory for requested buffer of size 9", Some(FaultKind::OutOfMemory)),
            ("CUDA failure 2: out of memory ; GPU=0", Some(FaultKind::OutOfMemory)),
            ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", Some(FaultKind::OutOfMemory)),
            ("CUDA failure 700: an illegal memory access was encountered", Some(FaultKind::GpuLost)),
            ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED", Some(FaultKind::Other)),
            ("cannot cast 'device-side assert'", None),
        ];
        for (message, expected) in cases {
            assert_eq!(kind_in(message), expected, "{message}");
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
            ("/src/a.cc:3 void If() failed: /src/b.cc:4 void Add() bad", "failed: bad"),
            ("Name:'/embeddings/Gather' idx=5", "Name:'/embeddings/Gather' idx=5"),
        ];
        for (message, expected) in cases {
            assert_eq!(without_source_paths(message), expected);
        }
    }
}
