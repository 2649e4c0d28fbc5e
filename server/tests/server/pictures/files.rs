//! What a model's files say about pictures. `tools/run images` compares the same with the libraries themselves.

use image::{ImageFormat::Png, Rgb, RgbImage};
use serde_json::{Value, json};

use crate::support::{pictures::*, *};

/// Has a vector for each of three patches, which are its channels.
const PATCHES: &str = "
    input pixel_values FP32[N,3,1,2]
    const shape INT64 [-1,3,2]
    last_hidden_state = Reshape(pixel_values, shape)
    output last_hidden_state FP32[N,3,2]";

fn with(mut base: Value, more: Value) -> Value {
    more.as_object().unwrap().iter().for_each(|(key, value)| base[key] = value.clone());
    base
}

fn timm(pretrained_cfg: Value) -> Value {
    json!({ "num_classes": 0, "pretrained_cfg": pretrained_cfg })
}

#[tokio::test]
async fn a_picture_is_resized_and_cropped_as_its_library_does() {
    let clip = |more| with(with(unchanged(), json!({ "image_processor_type": "CLIPImageProcessor" })), more);
    let as_bytes = json!({ "mean": 0, "std": 1.0 / 255.0, "crop_pct": 1, "input_size": [3, 1, 1] });
    // The expected values are the red ones, from Pillow.
    let cases = [
        ("bilinear", Value::Null, with(unchanged(), json!({ "size": [1, 2] })), vec![56.0, 147.0]),
        (
            "bicubic",
            Value::Null,
            with(unchanged(), json!({ "size": [1, 2], "resample": 3 })),
            vec![48.0, 156.0],
        ),
        // Of the three pixels that are cut off, `transformers` takes one from the left, and timm two.
        ("cropped", Value::Null, clip(json!({ "size": 1, "crop_size": 1 })), vec![40.0]),
        ("timm", timm(as_bytes), Value::Null, vec![240.0]),
        (
            "padded",
            Value::Null,
            clip(json!({ "size": 1, "crop_size": [1, 7] })),
            vec![0.0, 10.0, 40.0, 240.0, 90.0, 0.0, 0.0],
        ),
    ];
    let models = cases.clone().map(|(name, config, processor, _)| (name, MIRROR, config, processor));
    let server = serve(&models, "").await;
    let row = encoded(RgbImage::from_fn(4, 1, |x, _| Rgb([[10, 40, 240, 90][x as usize], 0, 0])), Png);
    for (name, .., expected) in cases {
        let found = server.post(&format!("/models/{name}/embed"), &row).await.vector();
        assert_eq!(found[..found.len() / 3], expected, "{name}");
    }
}

#[tokio::test]
async fn a_transparent_colour_is_white_only_where_the_processor_converts_to_rgb() {
    let converting = with(unchanged(), json!({ "do_convert_rgb": true }));
    let models = [("white", MIRROR, Value::Null, converting), ("kept", MIRROR, Value::Null, unchanged())];
    let server = serve(&models, "").await;
    let file = with_chunk(plain([1, 2, 3], 2, Png), b"tRNS\0\x01\0\x02\0\x03");
    assert_eq!(server.post("/models/white", &file).await.vector()[0], 255.0);
    assert_eq!(server.post("/models/kept", &file).await.vector()[0], 1.0);
}

#[tokio::test]
async fn the_output_and_its_labels_come_from_the_files() {
    let anonymous = COLOURS.replace("logits", "y");
    let named = json!({ "num_classes": 3, "label_names": ["r", "g", "b"], "pretrained_cfg": { "input_size": [3, 4, 4] } });
    let several = with(colour_names(), json!({ "problem_type": "multi_label_classification" }));
    let server =
        serve(&[("timm", &anonymous, named, Value::Null), ("several", COLOURS, several, vit())], "").await;
    assert_contains(&server.banner, "classifies pictures into 3 labels by its output `y`, at 4 x 4 pixels");
    let green = plain([0, 255, 0], 8, Png);
    assert_eq!(server.post("/models/timm/predict", &green).await.json()[0]["label"], "g");
    let score = server.post("/models/several/predict", &green).await.json()[0]["score"].as_f64().unwrap();
    assert!((score - 0.7311).abs() < 1e-4, "{score} is not the sigmoid of 1");

    let processor = with(unchanged(), json!({ "size": [1, 2] }));
    let server = serve(&[("patches", PATCHES, Value::Null, processor)], "--pooling mean").await;
    assert_eq!(server.post("/", plain([10, 20, 60], 2, Png)).await.vector(), [30.0, 30.0]);
}

#[tokio::test]
async fn what_cannot_be_matched_is_refused_by_name_and_still_serves_tensors() {
    let vit_with = |more| with(vit(), more);
    let cases = [
        (COLOURS, colour_names(), Value::Null, "it has no preprocessor_config.json"),
        (COLOURS, Value::Null, vit(), "it has no config.json to give its labels"),
        (COLOURS, json!({ "num_labels": 5 }), vit(), "has 5 labels, but its output has 3"),
        (COLOURS, colour_names(), json!([]), "its preprocessor_config.json cannot be read"),
        (COLOURS, colour_names(), vit_with(json!({ "size": 8 })), "makes pictures of 8 x 8, and its input"),
        (COLOURS, colour_names(), vit_with(json!({ "resample": 0 })), "`resample` set to 0"),
        (COLOURS, colour_names(), vit_with(json!({ "do_pad": true })), "`do_pad`"),
        (
            COLOURS,
            colour_names(),
            json!({ "image_processor_type": "DetrImageProcessor" }),
            "`DetrImageProcessor`",
        ),
        (MIRROR, timm(json!({ "crop_mode": "border" })), Value::Null, r#"`crop_mode` set to "border""#),
        (PATCHES, Value::Null, vit_with(json!({ "size": [1, 2] })), "set `--pooling`"),
    ];
    let names = Vec::from_iter((0..cases.len()).map(|index| format!("m{index}")));
    let models = names.iter().zip(cases.clone()).map(|(name, it)| (name.as_str(), it.0, it.1, it.2));
    let server = serve(&Vec::from_iter(models), "").await;
    for (name, (.., expected)) in names.iter().zip(cases) {
        server.post(&format!("/models/{name}"), plain([0; 3], 4, Png)).await.assert_error(400, expected);
        assert_eq!(server.get(&format!("/v2/models/{name}/ready")).await.status, 200);
    }
}

#[tokio::test]
async fn a_changed_configuration_reloads_the_model() {
    let server = serve(&[("mirror", MIRROR, Value::Null, unchanged())], QUICK).await;
    server.folder.write("mirror/preprocessor_config.json", vit().to_string());
    let width = async || server.post("/embed", plain([0; 3], 4, Png)).await.vector().len();
    eventually(3 * 4 * 4, width).await;

    // `transformers` prefers this file, and it is the only one that a processor of several parts saves.
    let nested = json!({ "image_processor": with(vit(), json!({ "size": 5 })) });
    server.folder.write("mirror/processor_config.json", nested.to_string());
    eventually(3 * 5 * 5, width).await;
}
