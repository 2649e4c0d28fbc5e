//! Pictures to send: the user's files, or made-up JPEGs.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fastrand::Rng;
use image::{ImageFormat, Rgb, RgbImage, codecs::jpeg::JpegEncoder};

use super::generate::InputOptions;
use crate::{
    base::{error::Error, files},
    client::Payload,
};

/// That of a made-up picture. Its height is three quarters of it.
pub const DEFAULT_WIDTH: usize = 640;
const MAX_WIDTH: usize = 8192;
const MAX_FILE_BYTES: usize = 64 << 20;
const FORMATS: [ImageFormat; 3] = [ImageFormat::Jpeg, ImageFormat::Png, ImageFormat::WebP];
/// A made-up picture has this many coloured patches along each side.
const PATCHES: u32 = 8;
/// With this much grain, and this quality, its file is about as large as a photograph's.
const GRAIN: u8 = 24;
const QUALITY: u8 = 85;

/// Generates pictures without end.
pub fn generated(options: InputOptions<'_>) -> impl Iterator<Item = Result<Payload, String>> {
    let mut rng = Rng::with_seed(options.seed);
    std::iter::repeat_with(move || match options.length.map_or(DEFAULT_WIDTH, |width| width.draw(&mut rng)) {
        width @ ..=MAX_WIDTH => Ok(picture(jpeg(width as u32, &mut rng), ImageFormat::Jpeg)),
        _ => Err(format!("a picture would be over {MAX_WIDTH} pixels wide; lower --length")),
    })
}

fn jpeg(width: u32, rng: &mut Rng) -> Vec<u8> {
    let height = (3 * width).div_ceil(4);
    let patches =
        RgbImage::from_fn(PATCHES, PATCHES, |_, _| Rgb([(); 3].map(|()| rng.u8(..u8::MAX - GRAIN))));
    let image = RgbImage::from_fn(width, height, |x, y| {
        let (Rgb(colour), grain) = (patches[(x * PATCHES / width, y * PATCHES / height)], rng.u8(..GRAIN));
        Rgb(colour.map(|channel| channel + grain))
    });
    let mut bytes = Vec::new();
    let encoded = JpegEncoder::new_with_quality(&mut bytes, QUALITY).encode_image(&image);
    encoded.expect("a JPEG can be this large, and memory takes every write");
    bytes
}

/// `path` itself, or the pictures in it if it is a folder.
pub fn files_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let unreadable = |cause: &dyn ToString| Error::Read { path: path.into(), cause: cause.to_string() };
    let mut found = Vec::new();
    for entry in fs::read_dir(path).map_err(|error| unreadable(&error))? {
        let entry = entry.map_err(|error| unreadable(&error))?;
        // macOS leaves a hidden `._NAME.jpg` beside each file that it copies.
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && ImageFormat::from_path(entry.path()).is_ok_and(|format| FORMATS.contains(&format)) {
            found.push(entry.path());
        }
    }
    found.sort();
    if found.is_empty() { Err(unreadable(&"the folder has no JPEG, PNG or WebP files")) } else { Ok(found) }
}

pub fn read(path: &Path) -> Result<Payload, Error> {
    let bytes = files::read(path, MAX_FILE_BYTES)?;
    match image::guess_format(&bytes) {
        Ok(format) if FORMATS.contains(&format) => Ok(picture(bytes, format)),
        _ => Err(Error::Read { path: path.into(), cause: "it is not a JPEG, PNG or WebP picture".into() }),
    }
}

fn picture(bytes: Vec<u8>, format: ImageFormat) -> Payload {
    Payload::Body { bytes, content_type: format.to_mime_type(), rows: 1 }
}
