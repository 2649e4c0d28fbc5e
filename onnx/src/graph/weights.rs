//! Reads a tensor's floats, wherever the file keeps them.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use super::{
    Graph,
    messages::{Tensor, element},
};

const EXTERNAL: i32 = 1;

impl Graph {
    /// `folder` must hold its [external files](Self::external_files), whose names the caller has checked.
    pub(crate) fn read_weights_from(&mut self, folder: &Path) {
        self.folder = Some(folder.into());
    }

    /// `None` unless it is an FP32 tensor whose data is all there.
    pub(crate) fn floats(&self, tensor: &Tensor) -> Option<Vec<f32>> {
        let multiply = |count: usize, &dim: &i64| count.checked_mul(dim.try_into().ok()?);
        let count = tensor.dims.iter().try_fold(1, multiply)?;
        let length = count.checked_mul(size_of::<f32>())?;
        if tensor.element_type() != element::FLOAT {
            None
        } else if tensor.data_location() == EXTERNAL {
            read_floats(self.open_external(tensor, length as u64)?, count)
        } else if let Some(raw) = &tensor.raw_data {
            (raw.len() == length).then(|| read_floats(&raw[..], count))?
        } else {
            (tensor.floats.len() == count).then(|| tensor.floats.clone())
        }
    }

    /// The file, at the tensor's offset, if it has `length` bytes from there on.
    fn open_external(&self, tensor: &Tensor, length: u64) -> Option<File> {
        let entry = |key: &str| tensor.external_data.iter().rfind(|entry| entry.key() == key.as_bytes());
        let text = |key| str::from_utf8(entry(key)?.value()).ok();
        let offset: u64 = text("offset").unwrap_or("0").parse().ok()?;
        let mut file = File::open(self.folder.as_ref()?.join(text("location")?)).ok()?;
        file.seek(SeekFrom::Start(offset)).ok()?;
        (offset.checked_add(length)? <= file.metadata().ok()?.len()).then_some(file)
    }
}

/// ONNX is little-endian, as is every processor that the runtime is built for.
fn read_floats(mut source: impl Read, count: usize) -> Option<Vec<f32>> {
    let mut floats = vec![0.0; count];
    source.read_exact(bytemuck::cast_slice_mut(&mut floats)).ok()?;
    Some(floats)
}
