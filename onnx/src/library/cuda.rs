//! What running on a GPU needs, and which of it this machine has. Each piece is a sentence, found or missing.

use std::{
    ffi::{CStr, c_char, c_int},
    sync::LazyLock,
};

use jitney_engine::Device;
use libloading::Library;
use ort::{
    environment::Environment,
    ep::{self, ExecutionProvider},
};

use super::{
    location::{self, loader_message},
    options::session_builder,
};
use crate::fault::without_source_paths;

const DRIVER: &str = "libcuda.so.1";
/// ONNX Runtime opens it only when an operator needs it, which would be too late to refuse to start.
const CUDNN: &str = "libcudnn.so.9";
const NO_DEVICE: c_int = 100;
const LIBRARY_PATH: &str = "install it, and name its folder in LD_LIBRARY_PATH if it is not the system's";

pub(super) type Piece = Result<String, String>;

/// 0 if there is no driver. The driver is asked once.
pub fn count_gpus() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| device_names().map_or(0, |names| names.len()));
    *COUNT
}

/// Needs no runtime, so a machine with no GPU is told so before it downloads one.
pub(super) fn devices(wanted: &[Device]) -> Piece {
    let names = device_names()?;
    let found: Vec<_> =
        names.iter().enumerate().map(|(number, name)| format!("cuda:{number} ({name})")).collect();
    let is_absent =
        |device: &&Device| matches!(device, Device::Cuda(number) if usize::from(*number) >= names.len());
    match (wanted.iter().find(is_absent), found.join(", ")) {
        _ if names.is_empty() => {
            Err("the NVIDIA driver finds no GPU; see `nvidia-smi` and CUDA_VISIBLE_DEVICES".into())
        }
        (Some(device), found) => Err(format!("there is no {device}, only {found}; change `device`")),
        (None, found) => Ok(format!("the NVIDIA driver has {found}")),
    }
}

pub(super) fn pieces(
    runtime: &location::Library,
    environment: &Environment,
    wanted: &[Device],
) -> [Piece; 3] {
    let devices = devices(wanted);
    let cudnn = open(CUDNN).map_err(|problem| format!("cuDNN 9 does not load ({problem}); {LIBRARY_PATH}"));
    [devices, provider(runtime, environment), cudnn.map(|_| "cuDNN 9 loads".into())]
}

fn provider(runtime: &location::Library, environment: &Environment) -> Piece {
    if !ep::CUDA::is_available().unwrap_or(false) {
        return Err(format!(
            "this ONNX Runtime is a CPU-only build; run `jitney runtime install --gpu`{}",
            runtime.unless_cached()
        ));
    }
    match session_builder(environment, Device::Cuda(0), 1) {
        Ok(_) => Ok("ONNX Runtime's CUDA provider loads".into()),
        Err(error) => {
            let message = without_source_paths(error.message());
            let cause = message.rsplit("with error: ").next().unwrap_or_default();
            Err(format!(
                "a library that ONNX Runtime's CUDA provider needs does not load ({cause}); {LIBRARY_PATH}"
            ))
        }
    }
}

/// It stays loaded, since CUDA's libraries cannot safely be unloaded once they have run.
#[allow(unsafe_code)]
fn open(name: &str) -> Result<std::mem::ManuallyDrop<Library>, String> {
    // SAFETY: these are libraries that ONNX Runtime's CUDA provider loads anyway.
    unsafe { Library::new(name) }.map(std::mem::ManuallyDrop::new).map_err(|error| loader_message(&error))
}

#[allow(unsafe_code)]
fn device_names() -> Result<Vec<String>, String> {
    let missing = |problem| {
        format!(
            "the NVIDIA driver does not load ({problem}); install it, or give the container access to the GPU"
        )
    };
    let driver = open(DRIVER).map_err(missing)?;
    let lacks = |error| missing(loader_message(&error));
    let check = |code| match code {
        0 => Ok(()),
        _ => Err(format!("the NVIDIA driver fails with CUDA error {code}; see `nvidia-smi`")),
    };
    // SAFETY: the signatures are those of `cuda.h`, each pointer is to a live value of its type, and the name's
    // buffer ends in a zero that the driver is not allowed to overwrite.
    unsafe {
        let init = driver.get::<unsafe extern "C" fn(u32) -> c_int>(b"cuInit").map_err(lacks)?;
        let get_count =
            driver.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount").map_err(lacks)?;
        let get =
            driver.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet").map_err(lacks)?;
        let get_name = (driver
            .get::<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>(b"cuDeviceGetName"))
        .map_err(lacks)?;
        let mut count = 0;
        match init(0) {
            NO_DEVICE => return Ok(Vec::new()),
            code => check(code).and_then(|()| check(get_count(&mut count)))?,
        }
        let name = |number| {
            let (mut device, mut name) = (0, [0; 256]);
            check(get(&mut device, number))?;
            check(get_name(name.as_mut_ptr(), name.len() as c_int - 1, device))?;
            Ok(CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned())
        };
        (0..count).map(name).collect()
    }
}
