//! From a picture to a model's input: turn it upright, resize it, crop its centre and normalise it.

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};
use image::{DynamicImage, RgbImage};

use super::{orientation::is_sideways, picture::Picture};

/// The resizer's weights and a decoder's rows, for each pixel of a side. They matter only for a very thin picture.
const BYTES_PER_SIDE_PIXEL: u64 = 128;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Size {
    pub width: u32,
    pub height: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Resize {
    None,
    Exactly(Size),
    /// Keeps the proportions, and rounds the longer side down.
    ShortestSide(u32),
}

/// Where a crop starts, if it cuts off an odd number of pixels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    /// As in `transformers`.
    Down,
    /// As in `torchvision`.
    ToEven,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Preprocessing {
    /// A pipeline of `transformers` drops an alpha channel as it opens a file, but not a PNG's one transparent colour.
    /// A processor with `do_convert_rgb` then makes that colour white.
    pub whitens_key: bool,
    pub resize: Resize,
    pub filter: FilterType,
    /// The model's input. A picture that is smaller is padded with black.
    pub crop: Size,
    pub rounding: Rounding,
    /// A value becomes `(value * rescale - mean) / deviation`.
    pub rescale: f64,
    pub mean: [f64; 3],
    pub deviation: [f64; 3],
}

impl Size {
    pub fn square(side: u32) -> Self {
        Self { width: side, height: side }
    }

    pub fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    fn swapped_if(self, swaps: bool) -> Self {
        if swaps { Self { width: self.height, height: self.width } } else { self }
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} x {}", self.width, self.height)
    }
}

impl Preprocessing {
    /// The most memory that [`apply`](Self::apply) takes. It refuses a picture that is, or would become, too large.
    pub fn memory_for(&self, picture: &Picture<'_>, max_pixels: u64) -> Result<u64, String> {
        let [original, halfway, resized] = self.sizes(picture);
        let advice =
            format!("the limit of {max_pixels} pixels; send a smaller one or raise `max_image_pixels`");
        if original.pixels() == 0 {
            return Err("the picture has no pixels".into());
        }
        if original.pixels() > max_pixels {
            return Err(format!("the picture is {original}, which is over {advice}"));
        }
        if let Some(large) = [resized, halfway].into_iter().find(|size| size.pixels() > max_pixels) {
            return Err(format!(
                "the picture is {original} and would be resized to {large}, which is over {advice}"
            ));
        }
        let sides: u64 =
            [original, resized].iter().map(|it| u64::from(it.width) + u64::from(it.height)).sum();
        let copies = 3 * (halfway.pixels() + 2 * resized.pixels());
        Ok(original.pixels() * picture.bytes_per_pixel() + copies + sides * BYTES_PER_SIDE_PIXEL)
    }

    /// The values of the input, one channel after another.
    pub fn apply(&self, picture: Picture<'_>) -> Result<Vec<f32>, String> {
        // Pillow and PyTorch resize the upright picture's width first, and round to bytes before its height. Doing the
        // same takes a call for each. The picture is turned last, when it is small.
        let (orientation, [_, halfway, resized]) = (picture.orientation, self.sizes(&picture));
        let as_stored = |size: Size| size.swapped_if(is_sideways(orientation));
        let pixels = self.resize_to(picture.decode(self.whitens_key)?, as_stored(halfway))?;
        let mut upright = DynamicImage::ImageRgb8(self.resize_to(pixels, as_stored(resized))?);
        upright.apply_orientation(orientation);
        Ok(self.crop_and_normalise(&upright.into_rgb8()))
    }

    /// The upright picture's size at first, once its width is resized, and once its height is too.
    fn sizes(&self, picture: &Picture<'_>) -> [Size; 3] {
        let original = Size { width: picture.width, height: picture.height }
            .swapped_if(is_sideways(picture.orientation));
        let resized = match self.resize {
            Resize::None => original,
            Resize::Exactly(size) => size,
            Resize::ShortestSide(side) => {
                let shortest = u64::from(original.width.min(original.height).max(1));
                let scaled = |length| {
                    u32::try_from(u64::from(side) * u64::from(length) / shortest).unwrap_or(u32::MAX)
                };
                Size { width: scaled(original.width), height: scaled(original.height) }
            }
        };
        [original, Size { width: resized.width, height: original.height }, resized]
    }

    fn resize_to(&self, picture: RgbImage, Size { width, height }: Size) -> Result<RgbImage, String> {
        if picture.dimensions() == (width, height) {
            return Ok(picture);
        }
        let mut resized = RgbImage::new(width, height);
        let source = TypedImageRef::<U8x3>::from_buffer(picture.width(), picture.height(), &picture);
        let target = TypedImage::<U8x3>::from_buffer(width, height, &mut resized);
        let (source, mut target) = source.and_then(|it| Ok((it, target?))).expect("both hold their pixels");
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(self.filter));
        Resizer::new().resize_typed(&source, &mut target, &options).map_err(|error| error.to_string())?;
        Ok(resized)
    }

    fn crop_and_normalise(&self, picture: &RgbImage) -> Vec<f32> {
        let (width, height) = (self.crop.width as usize, self.crop.height as usize);
        let columns = self.overlap(picture.width(), self.crop.width);
        let rows = self.overlap(picture.height(), self.crop.height);
        let mut values = Vec::with_capacity(3 * width * height);
        for channel in 0..3 {
            let normalised: [f32; 256] = std::array::from_fn(|byte| {
                ((byte as f64 * self.rescale - self.mean[channel]) / self.deviation[channel]) as f32
            });
            values.resize((channel + 1) * width * height, normalised[0]);
            let targets = values[channel * width * height..].chunks_exact_mut(width).skip(rows.padding);
            let sources = picture.as_raw().chunks_exact(3 * picture.width() as usize).skip(rows.cut);
            for (target, source) in targets.zip(sources) {
                let pixels = &source.as_chunks::<3>().0[columns.cut..];
                for (value, pixel) in target[columns.padding..].iter_mut().zip(pixels) {
                    *value = normalised[usize::from(pixel[channel])];
                }
            }
        }
        values
    }

    fn overlap(&self, length: u32, wanted: u32) -> Overlap {
        let half = f64::from(length.saturating_sub(wanted)) / 2.0;
        let cut = if self.rounding == Rounding::ToEven { half.round_ties_even() } else { half.floor() };
        Overlap { cut: cut as usize, padding: wanted.saturating_sub(length) as usize / 2 }
    }
}

/// What a crop does at the start of one axis. One of the two is 0.
struct Overlap {
    cut: usize,
    padding: usize,
}
