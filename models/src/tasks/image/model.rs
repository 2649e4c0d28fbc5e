//! What is settled at load about a model that takes pictures, and the way from a file to its input.

use std::sync::Arc;

use jitney_config::Pooling;
use jitney_protocol::labels::Labels;
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec, numbers::from_f64};

use super::{files::Files, head::Head, picture::Picture, preprocess::Preprocessing};
use crate::{
    artifact::Companions,
    binding::{Caller, Shortcut},
    tasks::{part::Part, task::Task, text::Runnable},
};

pub struct ImageModel {
    input: TensorSpec,
    preprocessing: Preprocessing,
    /// The file that says how a picture is prepared.
    source: &'static str,
    head: Head,
}

/// A picture whose size is within the limit. Its pixels are not decoded yet.
pub struct OpenPicture<'a> {
    model: &'a Arc<ImageModel>,
    picture: Picture<'a>,
    /// The most bytes that [`prepare`](Self::prepare) holds at once, apart from its result.
    pub memory: usize,
}

/// Why a model whose input could be a picture takes none. Each reason follows "because".
pub(crate) enum NoPictures {
    /// Nothing shows that it is meant for them.
    NoFiles(String),
    /// Jitney cannot be sure to match the model's own library, and start-up says so.
    Refused(String),
}

impl ImageModel {
    /// The input that could be a picture, if that is the only one.
    pub(crate) fn input_of(signature: &Signature) -> Option<&TensorSpec> {
        let [only] = &signature.inputs[..] else { return None };
        (only.datatype.is_float() && only.dims().len() == 4).then_some(only)
    }

    pub(crate) fn load(
        input: &TensorSpec,
        companions: &Companions,
        model: &Runnable<'_>,
        pooling: Option<Pooling>,
    ) -> Result<Self, NoPictures> {
        let no_files = "it has no preprocessor_config.json beside it, and no config.json of timm's";
        let files = Files::read(companions).map_err(NoPictures::Refused)?;
        let files = files.ok_or_else(|| NoPictures::NoFiles(no_files.into()))?;

        let (size, source) = (files.preprocessing.crop, files.source);
        let grey = to_tensor(input.datatype, &files.preprocessing, vec![0.0; 3 * size.pixels() as usize]);
        let outputs = (model.run)(&[grey]).map_err(|error| {
            NoPictures::Refused(format!(
                "its {source} makes pictures of {size}, and its input {input} fails on one ({error})"
            ))
        })?;
        let head =
            Head::choose(&model.signature.outputs, &outputs, &files, pooling).map_err(NoPictures::Refused)?;
        Ok(Self { input: input.clone(), preprocessing: files.preprocessing, source, head })
    }

    pub fn task(&self) -> Task {
        if self.head.labels.is_some() { Task::ClassifyImage } else { Task::EmbedImage }
    }

    /// `None` if it embeds.
    pub fn labels(&self) -> Option<&Labels> {
        self.head.labels.as_ref()
    }

    /// The values that it gives for a picture.
    pub fn width(&self) -> usize {
        self.head.width
    }

    /// What one picture takes once it is prepared.
    pub fn input_bytes(&self) -> usize {
        3 * self.preprocessing.crop.pixels() as usize * self.input.datatype.min_size()
    }

    /// What it reads of the model's outputs.
    pub(crate) fn shortcut(&self) -> Shortcut {
        Shortcut { caller: Caller::Task, outputs: vec![self.head.position], first_token_of: None }
    }

    /// Reads a file's header. An error is the request's fault. It must not be called on an async thread.
    pub fn open<'a>(
        self: &'a Arc<Self>,
        file: &'a [u8],
        max_pixels: usize,
    ) -> Result<OpenPicture<'a>, String> {
        let picture = Picture::open(file)?;
        let memory = self.preprocessing.memory_for(&picture, max_pixels as u64)?;
        Ok(OpenPicture { model: self, picture, memory: usize::try_from(memory).unwrap_or(usize::MAX) })
    }

    /// What was chosen, in a sentence that follows the model's name.
    pub fn summary(&self) -> String {
        let Head { name, width, labels, pooling, .. } = &self.head;
        let task = match (labels, pooling) {
            (Some(_), _) => format!("classifies pictures into {width} labels by its output `{name}`"),
            (_, None) => format!("embeds pictures in {width} dimensions with its output `{name}`"),
            (_, Some(mode)) => format!("embeds pictures in {width} dimensions by {} pooling", mode.name()),
        };
        format!("{task}, at {} pixels (from {}).", self.preprocessing.crop, self.source)
    }
}

impl OpenPicture<'_> {
    /// Decodes and resizes it. `normalises` gives its embedding a length of 1.
    pub fn prepare(self, normalises: bool) -> Result<Part, String> {
        let model = self.model.clone();
        let values = model.preprocessing.apply(self.picture)?;
        let input = (model.input.name.clone(), to_tensor(model.input.datatype, &model.preprocessing, values));
        Ok(Part::new(vec![input], move |outputs| model.head.finish(outputs, normalises)))
    }
}

fn to_tensor(datatype: DataType, Preprocessing { crop, .. }: &Preprocessing, values: Vec<f32>) -> Tensor {
    let shape = [1, 3, crop.height as usize, crop.width as usize];
    let tensor = match datatype {
        DataType::F32 => Tensor::new(&shape, values),
        _ => from_f64(datatype, &shape, values.into_iter().map(f64::from)),
    };
    tensor.expect("the type is a float, and the values fill the crop")
}
