//! An ONNX file within its own process.

use std::{
    fs, io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use jitney_engine::{
    Device, Fault, Session,
    process::child::{self, Files, Host, Prepared},
};
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};

use super::{alignment::with_aligned_weights, threads::HeldThreads};
use crate::{
    Graph,
    library::Runtime,
    passes,
    session::{OnnxSession, Source},
};

/// Sharing smaller weights saves too little, and larger ones would take too much of the disk.
const SIZES_TO_SHARE: std::ops::RangeInclusive<u64> = 4 << 20..=512 << 20;
const OPTIMIZED_GRAPH: &str = "optimized.onnx";
const OPTIMIZED_WEIGHTS: &str = "optimized.weights";
const SAVING: [(&str, &str); 3] = [
    ("session.optimized_model_external_initializers_file_name", OPTIMIZED_WEIGHTS),
    // Shape inference reads small constants, and only from within the graph.
    ("session.optimized_model_external_initializers_min_size_in_bytes", "4096"),
    ("session.save_external_prepacked_constant_initializers", "1"),
];

/// The fork server's whole life. It must be called before any thread starts.
pub fn serve_models(library: &Path, folder: Option<&Path>) -> io::Result<()> {
    let runtime = Runtime::in_child(library).map_err(io::Error::other)?;
    // The runtime builds its tables for the first session, and forks share those that exist by then.
    let first = Form { graph: Graph::smallest(), weights: None, is_optimized: false };
    first.open(&runtime, Device::Cpu, 1).map_err(io::Error::other)?;
    child::serve(folder, |files| OnnxHost { runtime: runtime.clone(), files, optimized: None })
}

struct OnnxHost {
    runtime: Runtime,
    files: Files,
    optimized: Option<Form>,
}

/// The file as it was given, or as the runtime saved it.
#[derive(Clone)]
struct Form {
    graph: Graph,
    weights: Option<PathBuf>,
    is_optimized: bool,
}

impl Host for OnnxHost {
    fn prepare(&mut self, device: Device, threads: usize) -> Result<Prepared, Fault> {
        let runtime = self.runtime.clone();
        let form = if device == Device::Cpu { self.form_for_the_cpu()? } else { self.original()? };
        let is_random = passes::draws_random_numbers(&form.graph);
        // CUDA does not survive a fork, and a random generator would be copied by one.
        if device != Device::Cpu || is_random {
            return Ok(Box::new(move |serial| {
                let mut form = form.clone();
                if is_random {
                    form.graph = passes::reseed(&form.graph, serial);
                }
                form.open(&runtime, device, threads).and_then(start)
            }));
        }
        let opened = form.open(&runtime, device, threads)?;
        Ok(Box::new(move |_| start(opened.clone())))
    }
}

fn start((session, threads): (Arc<OnnxSession>, HeldThreads)) -> Result<Arc<dyn Session>, Fault> {
    threads.start().map(|()| session as _)
}

impl OnnxHost {
    fn original(&self) -> Result<Form, Fault> {
        let Files { program, weights, .. } = &self.files;
        let mut bytes = vec![0; program.metadata().map_err(Fault::other)?.len() as usize];
        program.read_exact_at(&mut bytes, 0).map_err(Fault::other)?;
        Ok(Form { graph: Graph::new(bytes.into()), weights: weights.clone(), is_optimized: false })
    }

    fn form_for_the_cpu(&mut self) -> Result<Form, Fault> {
        if let Some(optimized) = &self.optimized {
            return Ok(optimized.clone());
        }
        let original = self.original()?;
        let scratch = self.files.scratch.as_ref().filter(|_| SIZES_TO_SHARE.contains(&self.files.size));
        self.optimized = scratch.and_then(|folder| self.save_optimized(&original, folder));
        Ok(self.optimized.clone().unwrap_or(original))
    }

    /// The runtime maps the saved weights, packed as its kernels want them, so every session of this form shares
    /// one copy. `None` if the disk is full, or the saved graph is not the same to callers.
    fn save_optimized(&self, original: &Form, folder: &Path) -> Option<Form> {
        // An earlier process may have left these, and its runners may still have them mapped.
        let _ = [OPTIMIZED_GRAPH, OPTIMIZED_WEIGHTS].map(|name| fs::remove_file(folder.join(name)));
        let saving = || {
            let builder = self.runtime.session_builder(Device::Cpu, 1)?;
            let builder = builder.with_optimized_model_path(folder.join(OPTIMIZED_GRAPH))?;
            let set = |builder: SessionBuilder, &(key, value)| Ok(builder.with_config_entry(key, value)?);
            SAVING.iter().try_fold(builder, set)
        };
        let seen = |session: &OnnxSession| (session.signature().clone(), session.optional_inputs().to_vec());
        let expected =
            seen(&OnnxSession::open(&self.runtime, saving(), original.source(), Device::Cpu).ok()?);

        let graph = Graph::new(fs::read(folder.join(OPTIMIZED_GRAPH)).ok()?.into());
        let graph = with_aligned_weights(&graph, &fs::File::open(folder.join(OPTIMIZED_WEIGHTS)).ok()?)?;
        let saved = Form { graph, weights: Some(folder.into()), is_optimized: true };
        let (session, _) = saved.open(&self.runtime, Device::Cpu, 1).ok()?;
        (seen(&session) == expected).then_some(saved)
    }
}

impl Form {
    fn source(&self) -> Source<'_> {
        Source { graph: self.graph.bytes(), weights_folder: self.weights.as_deref() }
    }

    fn open(
        &self,
        runtime: &Runtime,
        device: Device,
        threads: usize,
    ) -> Result<(Arc<OnnxSession>, HeldThreads), Fault> {
        let held = HeldThreads::default();
        let builder = runtime.session_builder(device, threads).and_then(|mut builder| {
            if self.is_optimized {
                builder = builder.with_optimization_level(GraphOptimizationLevel::Disable)?;
            }
            Ok(builder.with_thread_manager(held.clone())?)
        });
        Ok((Arc::new(OnnxSession::open(runtime, builder, self.source(), device)?), held))
    }
}
