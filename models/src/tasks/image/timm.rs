//! Reads timm's `pretrained_cfg`, as its transforms for evaluation do. An error follows "it has".

use fast_image_resize::FilterType;
use serde_json::Value;

use super::{
    fields::{Fields, side},
    preprocess::{Preprocessing, Resize, Rounding, Size},
};

const MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f64; 3] = [0.229, 0.224, 0.225];

pub(super) fn read(pretrained_cfg: &Value) -> Result<Preprocessing, String> {
    let fields = Fields(pretrained_cfg);
    let crop = fields.get("input_size", |size| match &size.as_array()?[..] {
        [channels, height, width] if channels == 3 => {
            Some(Size { width: side(width)?, height: side(height)? })
        }
        _ => None,
    });
    let crop = crop?.unwrap_or(Size::square(224));
    let share = fields.share("crop_pct")?.unwrap_or(0.875);
    let [width, height] = [crop.width, crop.height].map(|side| (f64::from(side) / share).max(1.0) as u32);

    let squashes =
        fields.get("crop_mode", |mode| ["center", "squash"].iter().position(|known| mode == known));
    let resize = match squashes? {
        Some(1) => Resize::Exactly(Size { width, height }),
        _ if width == height => Resize::ShortestSide(width),
        _ => return Err("a centre crop that is not square".into()),
    };
    let filter = fields.get("interpolation", |name| match name.as_str()? {
        "bilinear" => Some(FilterType::Bilinear),
        "bicubic" => Some(FilterType::CatmullRom),
        "lanczos" => Some(FilterType::Lanczos3),
        _ => None,
    });
    Ok(Preprocessing {
        whitens_key: false,
        resize,
        filter: filter?.unwrap_or(FilterType::CatmullRom),
        crop,
        rounding: Rounding::ToEven,
        rescale: 1.0 / 255.0,
        mean: fields.channels("mean")?.unwrap_or(MEAN),
        deviation: fields.channels("std")?.unwrap_or(DEVIATION),
    })
}
