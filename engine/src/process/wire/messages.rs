//! The messages. The tensors that they name are in a runner's [`Buffer`](super::buffer::Buffer).

use std::{ffi::OsString, fmt};

use jitney_tensor::{Dim, Signature, TensorSpec};
use serde::{Deserialize, Serialize};

use super::Placed;
use crate::{Device, Fault, Session};

/// What a process that forks is asked to do.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// For the fork server, with the child's socket and the program's file. The reply is a process id.
    StartModel { weights: Option<OsString>, scratch: Option<OsString>, size: u64, memory: u64 },
    /// For the fork server, with the child's socket, its output and two files. The reply is a process id.
    StartExternal(CommandLine),
    /// For a model's process, with the runner's socket and its buffer. The reply is a process id.
    StartRunner(RunnerSettings),
    /// Kills a child, if it still runs, and all of its own. The reply is its [`Ending`].
    End(i32),
}

#[derive(Serialize, Deserialize)]
pub struct CommandLine {
    pub program: OsString,
    pub remedy: String,
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
}

/// What a runner is asked to do. One that [wants notice](Traits::wants_notice) gets `null` before it is ended.
#[derive(Serialize, Deserialize)]
pub struct RunOrder {
    pub inputs: Vec<Option<Placed>>,
    /// Whether it is one of the server's own runs, at load.
    pub is_trial: bool,
}

#[derive(Serialize, Deserialize)]
pub enum RunReply {
    Outputs(Vec<Placed>),
    /// The run goes on once it has been sent a list of results, each a list of named tensors.
    Calls(Vec<CallOrder>),
}

#[derive(Serialize, Deserialize)]
pub struct CallOrder {
    pub model: String,
    pub version: Option<i64>,
    pub inputs: Vec<(String, Placed)>,
    pub outputs: Vec<String>,
    /// 0 is none.
    pub timeout_micros: u64,
    pub parameters: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RunnerSettings {
    pub device: Device,
    pub threads: usize,
    /// How many runners the program has had before.
    pub serial: u32,
    pub model_memory: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Signal(i32),
    Code(i32),
    /// Its parent went first.
    Unknown,
}

impl Ending {
    /// Whether something other than the model ended it, such as an operator or a system that is short of memory.
    pub fn is_from_outside(self) -> bool {
        matches!(self, Self::Signal(libc::SIGKILL) | Self::Unknown)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Signal(libc::SIGABRT) => f.write_str("SIGABRT"),
            Self::Signal(libc::SIGBUS) => f.write_str("SIGBUS"),
            Self::Signal(libc::SIGFPE) => f.write_str("SIGFPE"),
            Self::Signal(libc::SIGILL) => f.write_str("SIGILL"),
            Self::Signal(libc::SIGKILL) => f.write_str("SIGKILL"),
            Self::Signal(libc::SIGSEGV) => f.write_str("SIGSEGV"),
            Self::Signal(number) => write!(f, "signal {number}"),
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Unknown => f.write_str("its parent's end"),
        }
    }
}

/// A runner's first message.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    inputs: Vec<Spec>,
    optional_inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    pub warnings: Vec<String>,
    pub traits: Traits,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traits {
    /// Why each runner loads a copy of the model for itself, to follow "since". Such a runner is slow to replace.
    pub loads_apart: Option<String>,
    /// As [`Session::takes_requests`].
    pub takes_requests: bool,
    /// Whether it has something to do before it is ended.
    pub wants_notice: bool,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    name: String,
    datatype: String,
    shape: Option<Vec<Length>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Length {
    Fixed(usize),
    Free(String),
}

impl Hello {
    pub fn of(session: &dyn Session) -> Self {
        let list = |specs: &[TensorSpec]| specs.iter().map(Spec::of).collect();
        Self {
            inputs: list(&session.signature().inputs),
            optional_inputs: list(session.optional_inputs()),
            outputs: list(&session.signature().outputs),
            warnings: session.warnings().to_vec(),
            traits: Traits::default(),
        }
    }

    /// The signature, and the optional inputs.
    pub fn specs(&self) -> Result<(Signature, Vec<TensorSpec>), Fault> {
        let list = |specs: &[Spec]| specs.iter().map(Spec::read).collect::<Result<Vec<_>, _>>();
        let signature = Signature { inputs: list(&self.inputs)?, outputs: list(&self.outputs)? };
        Ok((signature, list(&self.optional_inputs)?))
    }
}

impl Spec {
    fn of(spec: &TensorSpec) -> Self {
        let length = |dim: &Dim| match dim {
            Dim::Fixed(size) => Length::Fixed(*size),
            Dim::Free(name) => Length::Free(name.clone()),
        };
        let shape = spec.shape.as_ref().map(|dims| dims.iter().map(length).collect());
        Self { name: spec.name.clone(), datatype: spec.datatype.name().into(), shape }
    }

    fn read(&self) -> Result<TensorSpec, Fault> {
        let dim = |length: &Length| match length {
            Length::Fixed(size) => Dim::Fixed(*size),
            Length::Free(name) => Dim::Free(name.clone()),
        };
        let shape = self.shape.as_ref().map(|lengths| lengths.iter().map(dim).collect());
        Ok(TensorSpec {
            name: self.name.clone(),
            datatype: self.datatype.parse().map_err(Fault::other)?,
            shape,
        })
    }
}
