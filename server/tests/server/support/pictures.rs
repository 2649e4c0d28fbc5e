//! Models that show what became of a picture, and small pictures to send them.

use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};

use super::{Folder, Reply, Server, onnx};

/// Its embedding is its input.
pub const MIRROR: &str = "
    input pixel_values FP32[N,3,H,W]
    image_embeds = Flatten(pixel_values)
    output image_embeds FP32[N,K]";

/// Its logits are the means of red, green and blue.
pub const COLOURS: &str = "
    input pixel_values FP32[N,3,4,4]
    logits = ReduceMean(pixel_values) axes=[2,3] keepdims=0
    output logits FP32[N,3]";

/// A `preprocessor_config.json` that keeps a picture of 3 x 2 pixels as it is.
pub fn unchanged() -> Value {
    let size = json!({ "width": 3, "height": 2 });
    json!({ "image_processor_type": "ViTImageProcessor", "size": size, "do_rescale": false, "do_normalize": false })
}

/// One that makes 4 x 4 values from -1 to 1.
pub fn vit() -> Value {
    json!({ "image_processor_type": "ViTImageProcessor", "size": 4 })
}

pub fn colour_names() -> Value {
    json!({ "id2label": { "0": "red", "1": "green", "2": "blue" } })
}

/// Each model is a name, a graph, a `config.json` and a `preprocessor_config.json`. A file that is `null` is left out.
pub async fn serve(models: &[(&str, &str, Value, Value)], flags: &str) -> Server {
    let (folder, mut arguments) = (Folder::empty(), format!("serve {flags}"));
    for (name, graph, config, processor) in models {
        folder.write(&format!("{name}/{name}.onnx"), onnx::compile(graph));
        for (file, json) in [("config.json", config), ("preprocessor_config.json", processor)] {
            if !json.is_null() {
                folder.write(&format!("{name}/{file}"), json.to_string());
            }
        }
        arguments += &format!(" {name}/{name}.onnx");
    }
    folder.start(&arguments).await
}

pub fn encoded(picture: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = std::io::Cursor::new(Vec::new());
    picture.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// A file of one colour.
pub fn plain(colour: [u8; 3], side: u32, format: ImageFormat) -> Vec<u8> {
    encoded(RgbImage::from_pixel(side, side, Rgb(colour)), format)
}

/// Puts a chunk, which is a name and its data, after a PNG's header.
pub fn with_chunk(mut png: Vec<u8>, chunk: &[u8]) -> Vec<u8> {
    let (length, mut checksum) = (chunk.len() as u32 - 4, flate2::Crc::new());
    checksum.update(chunk);
    png.splice(33..33, [&length.to_be_bytes()[..], chunk, &checksum.sum().to_be_bytes()].concat());
    png
}

impl Reply {
    /// The first embedding.
    #[track_caller]
    pub fn vector(&self) -> Vec<f32> {
        serde_json::from_value(self.json()[0].take()).unwrap_or_else(|_| panic!("no vectors: {self:?}"))
    }
}
