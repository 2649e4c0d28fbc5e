//! An ONNX file as a [`Program`].

use std::{
    fs, io,
    path::{Component, Path},
    sync::Arc,
};

use jitney_engine::{
    Analysis, Axis, Device, Fault, InputShape, Program, Reading, Session, SizeEffect, Variant,
    process::Supervision,
};
use tempfile::TempDir;

use crate::{
    Graph,
    analysis::{self, RowFlow},
    isolation::Isolation,
    library::Runtime,
    passes,
    session::{OnnxSession, Source},
};

#[derive(Clone)]
pub struct OnnxProgram {
    runtime: Runtime,
    graph: Graph,
    /// ONNX Runtime maps external weights files, so overwriting one would change answers, and shortening it would
    /// kill the process. It gets a private copy.
    weights: Option<Arc<TempDir>>,
    size: u64,
    /// `None` runs it in this process, whatever it does.
    isolation: Option<Arc<Isolation>>,
}

impl OnnxProgram {
    /// `folder` holds the graph's external weights. An error is a sentence with a remedy.
    pub fn seal(runtime: &Runtime, graph: Graph, folder: &Path) -> Result<Self, String> {
        let files = graph.external_files();
        for name in &files {
            if !Path::new(name)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(format!(
                    "its external weights file {name:?} is outside its folder; export it again"
                ));
            } else if !folder.join(name).exists() {
                return Err(format!(
                    "its external weights file {name:?} is missing; put it beside the model"
                ));
            }
        }
        let size = graph.bytes().len() as u64;
        let mut program = Self { runtime: runtime.clone(), graph, weights: None, size, isolation: None };
        if !files.is_empty() {
            program.copy_weights(folder, &files).map_err(|error| {
                format!("its external weights cannot be copied: {error}; point TMPDIR at a folder with room for them")
            })?;
        }
        Ok(program)
    }

    fn copy_weights<'a>(
        &mut self,
        from: &Path,
        files: impl IntoIterator<Item = &'a String>,
    ) -> io::Result<()> {
        let private = self.runtime.supervisor().temporary_folder()?;
        for name in files {
            let to = private.path().join(name);
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            self.size += fs::copy(from.join(name), to)?;
        }
        self.graph.read_weights_from(private.path());
        self.weights = Some(Arc::new(private));
        Ok(())
    }

    /// Keeps its runs from harming this process. `threaded_runs` is how many may want helper threads at once.
    pub fn supervised(self, supervision: Arc<Supervision>, threaded_runs: usize) -> Self {
        Self { isolation: Some(Arc::new(Isolation::new(supervision, threaded_runs))), ..self }
    }

    /// The same weights, with an edited graph.
    pub fn rewritten(&self, pass: impl FnOnce(&Graph) -> Graph) -> Self {
        let graph = pass(&self.graph);
        let size = self.size - self.graph.bytes().len() as u64 + graph.bytes().len() as u64;
        let isolation = self.isolation.as_ref().map(|isolation| Arc::new(isolation.for_another_program()));
        Self { graph, size, isolation, ..self.clone() }
    }
}

impl Program for OnnxProgram {
    fn open(&self, device: Device, threads: usize) -> Result<Arc<dyn Session>, Fault> {
        let Self { runtime, graph, weights, size, isolation } = self;
        if let Some(isolation) = isolation {
            return isolation.open(runtime, (graph, weights, *size), device, threads);
        }
        let source = Source { graph: graph.bytes(), weights_folder: weights.as_deref().map(TempDir::path) };
        Ok(Arc::new(OnnxSession::open(runtime, runtime.session_builder(device, threads), source, device)?))
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn analyse(&self, batched_inputs: &[(&str, usize)]) -> Option<Analysis> {
        Some(RowFlow::trace(&self.graph, batched_inputs).into())
    }

    fn size_effect(&self, axis: Axis, inputs: &[InputShape]) -> Option<SizeEffect> {
        analysis::size_effect(&self.graph, axis, inputs)
    }

    fn variants(&self) -> Vec<Variant> {
        let offer = |&passes::Pass { rewrite, apply }| {
            let original = self.clone();
            let build =
                move || apply(&original.graph).map(|graph| Arc::new(original.rewritten(|_| graph)) as _);
            Variant { rewrite, build: Box::new(build) }
        };
        passes::PASSES.iter().map(offer).collect()
    }

    fn with_shortcut(&self, reading: &Reading) -> Option<Arc<dyn Program>> {
        passes::add_shortcut(&self.graph, reading).map(|graph| Arc::new(self.rewritten(|_| graph)) as _)
    }

    fn vocabulary(&self) -> Vec<String> {
        self.graph.vocabulary()
    }

    fn with_free_batch_axis(&self, inputs: &[&str], rows: usize) -> Option<Arc<dyn Program>> {
        let freed = || self.rewritten(|graph| passes::free_batch_axis(graph, inputs, rows));
        self.graph.is_readable().then(|| Arc::new(freed()) as _)
    }
}
