//! A Python file as a [`Program`].

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path},
    sync::Arc,
};

use jitney_engine::{
    Analysis, Device, Fault, Peers, Program, Session,
    process::{External, SealedProgram, Supervision, memory_file},
};
use serde_json::Value;

use crate::{
    command::{PythonModel, START, environment, manifest},
    notes::{Notes, ReadFile},
    output::Output,
};

const LARGEST_FILE: u64 = 16 << 20;
/// Nothing shows which words a function knows, and most text models know these.
const COMMON_WORDS: &str = "the a this good bad great poor not very love hate time people day work money help new \
                            old free call film food price service home world game team water";

pub struct PythonProgram {
    sealed: Arc<SealedProgram>,
    notes: File,
}

impl PythonProgram {
    /// Reads the file, and runs nothing yet. An error is a sentence with a remedy.
    pub fn seal(
        model: &PythonModel<'_>,
        supervision: &Arc<Supervision>,
        peers: Box<dyn Peers>,
    ) -> Result<Self, String> {
        let source = read_source(model.path).map_err(|error| format!("{error}; check the path"))?;
        let seal = || -> io::Result<Self> {
            // The path is not canonicalised, since the model's files may be beside a symlink.
            let path = path::absolute(model.path)?;
            let path = path.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
            let (output, notes) = (Output::start(supervision.model())?, Notes::new_file()?);
            let mut manifest_file = File::from(memory_file()?);
            manifest_file.write_all(manifest(model, path, &source, &output.marker).to_string().as_bytes())?;
            let external = External {
                program: model.interpreter.into(),
                remedy: "install Python 3.9 or later with NumPy, and point `python` at it",
                arguments: vec!["-c".into(), START.into()],
                environment: environment(model.threads),
                output: output.pipe.try_clone()?.into(),
                files: [manifest_file.into(), notes.try_clone()?.into()],
                flush_output: Box::new(move || output.flush()),
                peers,
            };
            Ok(Self { sealed: Arc::new(SealedProgram::external(supervision, external)), notes })
        };
        seal().map_err(|error| format!("no process can be started for it: {error}"))
    }

    /// The files of its folder that it has read while loading, whether or not that succeeded.
    pub fn files_read(&self) -> Vec<ReadFile> {
        self.notes().files
    }

    /// Once a `TritonPythonModel` is open, its configuration with what `auto_complete_config` added.
    pub fn triton_config(&self) -> Option<Value> {
        self.notes().triton_config
    }

    fn notes(&self) -> Notes {
        Notes::read(&self.notes).unwrap_or_default()
    }
}

impl Program for PythonProgram {
    fn open(&self, device: Device, threads: usize) -> Result<Arc<dyn Session>, Fault> {
        self.sealed.open(device, threads, "it is Python code").map_err(|fault| {
            match self.notes().interpreter {
                Some(interpreter) => Fault::other(format_args!("{fault} (the interpreter is {interpreter})")),
                None => fault,
            }
        })
    }

    /// Its sessions share one copy of the weights, or else it [has only one](Self::can_add_threads).
    fn size(&self) -> u64 {
        0
    }

    fn can_add_threads(&self) -> bool {
        self.notes().can_add_threads
    }

    fn analyse(&self, _batched_inputs: &[(&str, usize)]) -> Option<Analysis> {
        let is_unbatched = self.triton_config()?["max_batch_size"] == 0;
        is_unbatched
            .then(|| Analysis { hazard: Some("its `max_batch_size` is 0".into()), ..Analysis::default() })
    }

    fn vocabulary(&self) -> Vec<String> {
        COMMON_WORDS.split(' ').map(Into::into).collect()
    }
}

fn read_source(path: &Path) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        file if !file.is_file() => Err(io::Error::other("it is not a file")),
        file if file.len() > LARGEST_FILE => {
            Err(io::Error::other("it is above the limit of 16 MiB for Python code"))
        }
        _ => fs::read(path),
    }
}
