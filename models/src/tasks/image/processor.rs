//! Reads the configuration of one of `transformers`' image processors. An error follows "it has".

use fast_image_resize::FilterType::{self, Bilinear, CatmullRom, Lanczos3};
use serde_json::Value;

use super::{
    fields::{Fields, side},
    preprocess::{Preprocessing, Resize, Rounding, Size},
};

/// A class, with the values that it has where its file is silent.
struct Class {
    /// Its name without `ImageProcessor`.
    name: &'static str,
    filter: FilterType,
    size: Resize,
    /// Whether a `size` of one number is a square. Otherwise it is the shortest side.
    is_square: bool,
    crops: bool,
    crop_side: Option<u32>,
    mean_and_deviation: [[f64; 3]; 2],
    converts_to_rgb: bool,
}

const fn square(side: u32) -> Resize {
    Resize::Exactly(Size { width: side, height: side })
}

const VIT: Class = Class {
    name: "ViT",
    filter: Bilinear,
    size: square(224),
    is_square: true,
    crops: false,
    crop_side: None,
    mean_and_deviation: [[0.5; 3]; 2],
    converts_to_rgb: false,
};
const CLIP: Class = Class {
    name: "CLIP",
    filter: CatmullRom,
    size: Resize::ShortestSide(224),
    is_square: false,
    crops: true,
    crop_side: Some(224),
    mean_and_deviation: [[0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]],
    converts_to_rgb: true,
};
const MOBILENET: Class = Class {
    name: "MobileNetV1",
    size: Resize::ShortestSide(256),
    is_square: false,
    crops: true,
    crop_side: Some(224),
    ..VIT
};
const CONVNEXT: &str = "ConvNext";
const CLASSES: [Class; 9] = [
    VIT,
    CLIP,
    MOBILENET,
    Class { name: "MobileNetV2", ..MOBILENET },
    Class { name: "Bit", ..CLIP },
    Class { name: "Siglip", filter: CatmullRom, is_square: false, converts_to_rgb: true, ..VIT },
    Class { name: "Beit", filter: CatmullRom, crop_side: Some(224), ..VIT },
    Class { name: "DeiT", filter: CatmullRom, size: square(256), crops: true, crop_side: Some(224), ..VIT },
    Class { name: CONVNEXT, filter: CatmullRom, size: Resize::ShortestSide(384), is_square: false, ..VIT },
];

/// The `model_type`s of each class, which choose it if the file names none.
const MODEL_TYPES: [(&str, &[&str]); 9] = [
    ("ViT", &["vit", "vit_mae", "vit_msn", "swin", "swinv2"]),
    ("CLIP", &["clip"]),
    ("MobileNetV1", &["mobilenet_v1"]),
    ("MobileNetV2", &["mobilenet_v2"]),
    ("Bit", &["bit", "dinov2", "focalnet"]),
    ("Siglip", &["siglip"]),
    ("Beit", &["beit", "data2vec-vision"]),
    ("DeiT", &["deit"]),
    (CONVNEXT, &["convnext", "convnextv2", "cvt", "regnet", "resnet"]),
];

/// From this size on, ConvNext's processor squeezes a picture to a square, and crops nothing.
const CONVNEXT_SQUEEZES: u32 = 384;

pub(super) fn read(processor: &Value, model_config: &Value) -> Result<Preprocessing, String> {
    let (class, fields) = (class_of(processor, model_config)?, Fields(processor));
    for key in ["do_pad", "use_square_size"] {
        if fields.flag(key)? == Some(true) {
            return Err(format!("`{key}`"));
        }
    }

    let is_square = fields.flag("default_to_square")?.unwrap_or(class.is_square);
    let size = fields.get("size", |size| size_of(size, is_square))?.unwrap_or(class.size);
    let (resize, own_crop) = match (fields.flag("do_resize")?, class.name, size) {
        (Some(false), ..) => (Resize::None, None),
        (_, CONVNEXT, Resize::ShortestSide(side @ CONVNEXT_SQUEEZES..)) => (square(side), None),
        (_, CONVNEXT, Resize::ShortestSide(side)) => {
            let before_crop = f64::from(side) / fields.share("crop_pct")?.unwrap_or(0.875);
            (Resize::ShortestSide(before_crop as u32), Some(Size::square(side)))
        }
        (_, CONVNEXT, _) => return Err("a `size` with no `shortest_edge`".into()),
        _ => (size, None),
    };

    let crop_size = fields.get("crop_size", |size| match size_of(size, true)? {
        Resize::Exactly(size) => Some(size),
        _ => None,
    });
    let crops = fields.flag("do_center_crop")?.unwrap_or(class.crops);
    let crop = match (crops, own_crop, resize) {
        (true, None, _) => crop_size?.or(class.crop_side.map(Size::square)).ok_or("no `crop_size`")?,
        (true, Some(_), _) => return Err("`do_center_crop` on top of `crop_pct`".into()),
        (false, Some(size), _) | (false, None, Resize::Exactly(size)) => size,
        (false, None, _) => return Err("no crop and no fixed size".into()),
    };

    let rescales = fields.flag("do_rescale")?.unwrap_or(true);
    let factor = fields.get("rescale_factor", Value::as_f64)?.unwrap_or(1.0 / 255.0);
    let [mean, deviation] = match (fields.flag("do_normalize")?, class.mean_and_deviation) {
        (Some(false), _) => [[0.0; 3], [1.0; 3]],
        (_, [mean, deviation]) => [
            fields.channels("image_mean")?.unwrap_or(mean),
            fields.channels("image_std")?.unwrap_or(deviation),
        ],
    };
    let filter = fields.get("resample", filter_of)?.unwrap_or(class.filter);
    let rescale = if rescales { factor } else { 1.0 };
    let whitens_key = fields.flag("do_convert_rgb")?.unwrap_or(class.converts_to_rgb);
    Ok(Preprocessing {
        whitens_key,
        resize,
        filter,
        crop,
        rounding: Rounding::Down,
        rescale,
        mean,
        deviation,
    })
}

fn class_of(processor: &Value, model_config: &Value) -> Result<&'static Class, String> {
    if ["AutoImageProcessor", "AutoFeatureExtractor"].iter().any(|key| !processor["auto_map"][key].is_null())
    {
        return Err("an image processor in the repository's own code (`auto_map`)".into());
    }
    let named = [
        &processor["image_processor_type"],
        &processor["feature_extractor_type"],
        &model_config["image_processor_type"],
    ];
    let (name, what) = match named.into_iter().find_map(Value::as_str) {
        Some(full) => {
            let name = full.trim_end_matches("Fast");
            (
                name.strip_suffix("ImageProcessor").or(name.strip_suffix("FeatureExtractor")),
                format!("`{full}`"),
            )
        }
        None => {
            let model_type = model_config["model_type"].as_str().unwrap_or_default();
            let found = MODEL_TYPES.iter().find(|(_, types)| types.contains(&model_type));
            (found.map(|(name, _)| *name), format!("that is usual for the `model_type` {model_type:?}"))
        }
    };
    CLASSES.iter().find(|class| Some(class.name) == name).ok_or_else(|| format!("the image processor {what}"))
}

fn size_of(size: &Value, is_square: bool) -> Option<Resize> {
    let exactly = |height, width| Some(Resize::Exactly(Size { width: side(width)?, height: side(height)? }));
    match size {
        Value::Array(sides) if sides.len() == 2 => exactly(&sides[0], &sides[1]),
        Value::Object(keys) => match keys.values().filter(|value| !value.is_null()).count() {
            1 => side(&size["shortest_edge"]).map(Resize::ShortestSide),
            2 => exactly(&size["height"], &size["width"]),
            _ => None,
        },
        _ => side(size).map(if is_square { square } else { Resize::ShortestSide }),
    }
}

/// By Pillow's numbers. Its bicubic filter is the Catmull-Rom one.
fn filter_of(resample: &Value) -> Option<FilterType> {
    [Lanczos3, Bilinear, CatmullRom].get(resample.as_u64()?.checked_sub(1)? as usize).copied()
}
