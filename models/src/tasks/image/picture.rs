//! A picture's file: what its header declares, and its pixels as Pillow's `convert("RGB")` gives them.

use std::io::Cursor;

use image::{
    DynamicImage, ImageDecoder, ImageFormat, Limits, RgbImage,
    codecs::{png::PngDecoder, webp::WebPDecoder},
    metadata::Orientation,
};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

use super::{chunks, orientation, segments};

/// The most that a PNG's decoder may take for what is not the picture, such as compressed text.
const PNG_WORKING_BYTES: u64 = 16 << 20;
/// Where a PNG's header has its bit depth and its colour type, and their values for 16-bit grey.
const PNG_COLOUR: (std::ops::Range<usize>, [u8; 2]) = (24..26, [16, 0]);

/// A picture whose header has been read. Nothing of its size is allocated yet.
pub(super) struct Picture<'a> {
    /// As it is stored, before it is turned upright.
    pub width: u32,
    pub height: u32,
    pub orientation: Orientation,
    file: &'a [u8],
    decoder: Decoder<'a>,
}

enum Decoder<'a> {
    /// `image` has this one too, but there it fills a file that is cut short with grey, and reports nothing.
    Jpeg(Box<JpegDecoder<ZCursor<&'a [u8]>>>),
    Other(Box<dyn ImageDecoder + 'a>),
}

impl<'a> Picture<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self, String> {
        match image::guess_format(file) {
            Ok(ImageFormat::Jpeg) => Self::open_jpeg(file),
            Ok(ImageFormat::Png) => {
                let mut limits = Limits::no_limits();
                limits.max_alloc = Some(PNG_WORKING_BYTES);
                Self::open_other(file, PngDecoder::with_limits(Cursor::new(file), limits).map_err(corrupt)?)
            }
            Ok(ImageFormat::WebP) => Self::open_webp(file),
            Ok(other) => Err(format!("it is in the {other:?} format; send JPEG, PNG or WebP")),
            Err(_) if file.starts_with(b"--") => {
                Err("it is a multipart form; send the file alone, as `curl --data-binary @FILE` does".into())
            }
            Err(_) => Err("it is not a JPEG, PNG or WebP picture".into()),
        }
    }

    fn open_jpeg(file: &'a [u8]) -> Result<Self, String> {
        let options = (DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB))
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX);
        // Cameras leave stray bytes between headers, which harm nothing. Only the pixels are read strictly.
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(false));
        decoder.decode_headers().map_err(corrupt)?;
        decoder.set_options(options.set_strict_mode(true));
        let (width, height) = decoder.dimensions().ok_or_else(|| corrupt("it has no size"))?;
        let exif = decoder.exif().and_then(|_| orientation::exif_of_jpeg(file));
        let orientation = orientation::of(exif, decoder.xmp().map(Vec::as_slice));
        let decoder = Decoder::Jpeg(Box::new(decoder));
        Ok(Self { width: width as u32, height: height as u32, orientation, file, decoder })
    }

    fn open_webp(file: &'a [u8]) -> Result<Self, String> {
        let decoder = WebPDecoder::new(Cursor::new(file)).map_err(corrupt)?;
        for (name, data) in chunks::of(file) {
            match name {
                b"ANMF" => return Err("it is an animated WebP; send one frame".into()),
                // The decoder compares these only after it has allocated the chunk's size.
                b"VP8 " if chunks::lossy_size(data) != Some(decoder.dimensions()) => {
                    return Err(corrupt("it declares two sizes"));
                }
                _ => {}
            }
        }
        Self::open_other(file, decoder)
    }

    fn open_other(file: &'a [u8], mut decoder: impl ImageDecoder + 'a) -> Result<Self, String> {
        let (width, height) = decoder.dimensions();
        // The PNG decoder misses EXIF that follows the pixels, as ImageMagick's does.
        let exif =
            chunks::of(file).find_map(|(name, data)| name.eq_ignore_ascii_case(b"exif").then_some(data));
        // The WebP decoder would allocate whatever length the chunk claims.
        let xmp = match image::guess_format(file) {
            Ok(ImageFormat::Png) => decoder.xmp_metadata().ok().flatten(),
            _ => chunks::of(file).find_map(|(name, data)| (name == b"XMP ").then(|| data.to_vec())),
        };
        let orientation =
            orientation::of(exif.or(orientation::exif_in_text(file).as_deref()), xmp.as_deref());
        Ok(Self { width, height, orientation, file, decoder: Decoder::Other(Box::new(decoder)) })
    }

    /// The most that [`decode`](Self::decode) holds at once, for each pixel.
    pub fn bytes_per_pixel(&self) -> u64 {
        match &self.decoder {
            Decoder::Jpeg(decoder) if decoder.buffers_all_coefficients() == Some(false) => 3,
            // A progressive one also keeps two bytes for each of up to four channels.
            Decoder::Jpeg(_) => 3 + 8,
            // WebP's decoder keeps a frame of its own, and then comes the copy in RGB.
            Decoder::Other(decoder) => u64::from(decoder.color_type().bytes_per_pixel()) + 8,
        }
    }

    /// `whitens_key` makes a PNG's one transparent colour white.
    pub fn decode(self, whitens_key: bool) -> Result<RgbImage, String> {
        let Self { width, height, file, .. } = self;
        let mut pixels = match self.decoder {
            Decoder::Jpeg(decoder)
                if decoder.buffers_all_coefficients() != Some(false) && segments::lacks_scans(file) =>
            {
                return Err(corrupt("it ends before its last scan"));
            }
            Decoder::Jpeg(mut decoder) => decoder.decode().map_err(corrupt)?,
            Decoder::Other(decoder) => to_rgb(DynamicImage::from_decoder(decoder).map_err(corrupt)?, file),
        };
        if whitens_key && let Some(key) = chunks::colour_key(file) {
            pixels.as_chunks_mut().0.iter_mut().filter(|it| **it == key).for_each(|it| *it = [u8::MAX; 3]);
        }
        RgbImage::from_raw(width, height, pixels).ok_or_else(|| corrupt("its pixels do not fill its size"))
    }
}

/// Transparency is dropped, not blended. Of 16 bits, Pillow keeps the upper 8, but it clips plain grey at 255.
fn to_rgb(picture: DynamicImage, file: &[u8]) -> Vec<u8> {
    let channels = usize::from(picture.color().channel_count());
    if let Some(wide) = picture.as_flat_samples_u16() {
        let clips = file.get(PNG_COLOUR.0) == Some(&PNG_COLOUR.1);
        return three_channels(wide.samples, channels, |it| if clips { it.min(255) } else { it >> 8 } as u8);
    }
    if channels == 3 { picture.into_bytes() } else { three_channels(picture.as_bytes(), channels, |it| it) }
}

fn three_channels<T: Copy>(samples: &[T], channels: usize, narrow: impl Fn(T) -> u8) -> Vec<u8> {
    let places = if channels < 3 { [0; 3] } else { [0, 1, 2] };
    let pixels = samples.chunks_exact(channels).map(|pixel| places.map(|at| narrow(pixel[at])));
    Vec::from_iter(pixels).into_flattened()
}

fn corrupt(problem: impl std::fmt::Display) -> String {
    format!("the picture is corrupt or cut short ({})", problem.to_string().trim())
}
