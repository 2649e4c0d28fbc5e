//! What a request for pictures may hold, and what it is refused for.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, read::ZlibEncoder};
use image::{
    GrayImage, ImageEncoder,
    ImageFormat::{Jpeg, Png, WebP},
    Rgb, RgbImage, RgbaImage,
    codecs::{jpeg::JpegEncoder, png::PngEncoder, webp::WebPEncoder},
};
use serde_json::{Value, json};

use crate::support::{pictures::*, *};

const RED: [u8; 3] = [255, 0, 0];
const BLUE: [u8; 3] = [0, 0, 255];

async fn start(flags: &str) -> Server {
    serve(&[("colours", COLOURS, colour_names(), vit()), ("mirror", MIRROR, Value::Null, unchanged())], flags)
        .await
}

fn labels(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["label"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_picture_gets_its_labels_as_bytes_or_as_base64() {
    let server = start("").await;
    for format in [Jpeg, Png, WebP] {
        let reply = server.post("/predict", plain([0, 255, 128], 9, format)).await.json();
        assert_eq!(labels(&reply), ["green", "blue", "red"], "{format:?}");
        // The softmax of 1, 0 and -1.
        assert!((reply[0]["score"].as_f64().unwrap() - 0.665).abs() < 0.005, "{reply}");
    }

    let [red, blue] = [RED, BLUE].map(|colour| STANDARD.encode(plain(colour, 5, Png)));
    let one = json!({ "inputs": red, "parameters": { "top_k": 1, "function_to_apply": "none" } });
    assert_eq!(
        server.post("/models/colours", one.to_string()).await.text(),
        r#"[{"label":"red","score":1.0}]"#
    );
    let list = json!({ "inputs": [format!("data:image/png;base64,{blue}"), format!("{}\n{}", &red[..20], &red[20..])] });
    let reply = server.post("/predict", list.to_string()).await.json();
    assert_eq!([labels(&reply[0])[0], labels(&reply[1])[0]], ["blue", "red"]);
    assert_eq!(server.metric("requests_total model=colours protocol=classify outcome=ok").await, 5.0);

    let unit = server.post("/embed", json!({ "inputs": blue, "normalize": true }).to_string()).await.vector();
    assert!(unit[0] == 0.0 && (unit[17] - 6f32.sqrt().recip()).abs() < 1e-6, "{unit:?}");
}

#[tokio::test]
async fn grey_and_transparent_pictures_become_rgb_as_in_pillow() {
    let server = start("").await;
    let grey = GrayImage::from_raw(3, 2, vec![1, 2, 3, 4, 5, 6]).unwrap();
    let clear = RgbaImage::from_fn(3, 2, |x, y| [(1 + x + 3 * y) as u8; 4].into());
    for file in [encoded(grey, Png), encoded(clear.clone(), Png), encoded(clear, WebP)] {
        assert_eq!(server.post("/embed", file).await.vector(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].repeat(3));
    }
}

#[tokio::test]
async fn every_orientation_is_set_upright_in_every_format() {
    fn write(mut encoder: impl ImageEncoder, picture: &RgbImage, orientation: u8) {
        let tag = [0x12, 1, 3, 0, 1, 0, 0, 0, orientation, 0, 0, 0];
        encoder.set_exif_metadata([&b"II*\0\x08\0\0\0\x01\0"[..], &tag, &[0; 4]].concat()).unwrap();
        picture.write_with_encoder(encoder).unwrap();
    }
    let server = start("").await;
    // How the upright rows 123 and 456 are stored, for the orientations from 1 to 8.
    let stored = ["123456", "321654", "654321", "456123", "142536", "362514", "635241", "415263"];
    for (orientation, digits) in (1..).zip(stored) {
        let width = if orientation < 5 { 3 } else { 2 };
        let shade = |x, y| Rgb([30 * (digits.as_bytes()[(y * width + x) as usize] - b'0'); 3]);
        let (picture, mut files) = (RgbImage::from_fn(width, 6 / width, shade), [(); 3].map(|()| Vec::new()));
        write(JpegEncoder::new_with_quality(&mut files[0], 100), &picture, orientation);
        write(PngEncoder::new(&mut files[1]), &picture, orientation);
        write(WebPEncoder::new_lossless(&mut files[2]), &picture, orientation);
        for file in files {
            let seen = server.post("/embed", file).await.vector();
            let seen = Vec::from_iter(seen[..6].iter().map(|shade| (shade / 30.0).round() as u8));
            assert_eq!(seen, [1, 2, 3, 4, 5, 6], "orientation {orientation}");
        }
    }
}

#[tokio::test]
async fn an_orientation_is_found_wherever_pillow_finds_it() {
    // A big-endian block whose one entry has this type and this value.
    let exif = |kind: u8, value: [u8; 4]| {
        [&b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0"[..], &[kind, 0, 0, 0, 1], &value, &[0; 4]].concat()
    };
    let (turned, upright) = (exif(3, [0, 3, 0, 0]), exif(3, [0, 1, 0, 0]));
    let picture = RgbImage::from_fn(3, 2, |_, y| Rgb([200 * y as u8; 3]));
    let jpeg = |segments: &[&[u8]]| {
        let segment = |data: &&[u8]| [&[0xff, 0xe1, 0, data.len() as u8 + 2], *data].concat();
        let mut file = encoded(picture.clone(), Jpeg);
        file.splice(2..2, segments.iter().flat_map(segment));
        file
    };
    let hex = String::from_iter(turned.iter().map(|byte| format!("{byte:02x}")));
    let profile = format!("\nexif\n      32\n{}\n{}\n", &hex[..20], &hex[20..]);
    let mut packed = Vec::new();
    ZlibEncoder::new(profile.as_bytes(), Compression::fast()).read_to_end(&mut packed).unwrap();
    let png = |name: &[u8], text: &[u8]| {
        with_chunk(encoded(picture.clone(), Png), &[name, b"Raw profile type exif\0", text].concat())
    };
    let xmp = b"http://ns.adobe.com/xap/1.0/\0<x tiff:Orientation=\"3\"/>";
    let cases = [
        ("a value of four bytes", jpeg(&[&exif(4, [0, 0, 0, 3])]), true),
        ("the first of two blocks", jpeg(&[&turned, &upright]), true),
        ("not the second", jpeg(&[&upright, &turned]), false),
        ("XMP", jpeg(&[xmp]), true),
        ("not XMP beside EXIF", jpeg(&[&exif(3, [0; 4]), xmp]), false),
        ("a text", png(b"tEXt", profile.as_bytes()), true),
        ("a compressed text", png(b"zTXt", &[&[0], &packed[..]].concat()), true),
    ];
    let (server, mut wrong) = (start("").await, Vec::new());
    for (name, file, is_turned) in cases {
        let first_pixel = server.post("/embed", file).await.vector()[0];
        wrong.extend(((first_pixel > 100.0) != is_turned).then_some(name));
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[tokio::test]
async fn a_file_that_is_sent_in_another_way_is_told_the_right_one() {
    let (server, file) = (start("").await, plain(RED, 4, Png));
    let form = [b"--line\r\nContent-Disposition: form-data; name=file\r\n\r\n", &file[..]].concat();
    server.post("/predict", form).await.assert_error(400, "--data-binary");
    server.post("/embed?key=k&normalize=true", &file).await.assert_error(400, "`normalize` is not read");
    assert_eq!(server.post("/embed?key=k", &file).await.status, 200);
}

#[tokio::test]
async fn what_was_meant_as_a_picture_never_gets_a_text_models_answer() {
    let folder = Folder::empty().with_text_model("words", text::ENCODER, &[]);
    folder.write("mirror/mirror.onnx", onnx::compile(MIRROR));
    folder.write("mirror/preprocessor_config.json", unchanged().to_string());
    let (server, file) = (folder.start("serve words mirror/mirror.onnx").await, plain(RED, 4, Png));
    let gif = STANDARD.encode([&b"GIF89a"[..], &[0; 40]].concat());
    let cases = [
        (json!(["", STANDARD.encode(&file)]), "inputs[0]"),
        (json!(gif), "choose one of"),
        (json!(["a", "https://example.com/cat.jpg"]), "choose one of"),
    ];
    for (inputs, expected) in cases {
        server.post("/embed", json!({ "inputs": inputs }).to_string()).await.assert_error(400, expected);
    }
    let sentence = json!({ "inputs": ["https://example.com is a site", "a ".repeat(40)] }).to_string();
    assert_eq!(server.post("/embed", &sentence).await.status, 200);
    server.post("/embed?normalize=false", &sentence).await.assert_error(400, "`normalize` is not read");
    server.post("/models/words/embed", &file).await.assert_error(400, "takes text in JSON");
}

/// A JPEG of a few hundred bytes whose header declares a square of this side.
fn jpeg_that_declares(side: u16) -> Vec<u8> {
    let mut file = plain(RED, 8, Jpeg);
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].copy_from_slice(&side.to_be_bytes().repeat(2));
    file
}

/// An extended WebP with a canvas of one pixel, and this one chunk.
fn webp_with(name: &[u8; 4], data: &[u8]) -> Vec<u8> {
    let chunk = |name: &[u8], data: &[u8]| [name, &(data.len() as u32).to_le_bytes(), data].concat();
    chunk(b"RIFF", &[b"WEBP".to_vec(), chunk(b"VP8X", &[0; 10]), chunk(name, data)].concat())
}

#[tokio::test]
async fn a_bad_picture_is_refused_by_its_place() {
    let server = start("--max-image-pixels 10000 --max-texts 3").await;
    let noise = RgbImage::from_fn(64, 64, |x, y| Rgb([(x * y) as u8, (x * 37) as u8, (y * 91) as u8]));
    let half = |format| {
        let file = encoded(noise.clone(), format);
        file[..file.len() / 2].to_vec()
    };
    let files = [
        (half(Jpeg), "corrupt or cut short"),
        (half(Png), "corrupt or cut short"),
        (half(WebP), "corrupt or cut short"),
        (b"GIF89a".to_vec(), "in the Gif format; send JPEG, PNG or WebP"),
        (b"a cat".to_vec(), "not a JPEG, PNG or WebP picture"),
        (Vec::new(), "not a JPEG, PNG or WebP picture"),
        (plain(RED, 101, Png), "is 101 x 101, which is over the limit of 10000 pixels"),
        (jpeg_that_declares(1000), "is 1000 x 1000, which is over the limit"),
        (webp_with(b"VP8 ", &[0x10, 0, 0, 0x9d, 1, 0x2a, 0, 4, 0, 4]), "it declares two sizes"),
    ];
    let good = STANDARD.encode(plain(RED, 100, Png));
    for (file, expected) in files {
        let list = json!({ "inputs": [good, STANDARD.encode(&file), good] });
        let reply = server.post("/predict", list.to_string()).await;
        reply.assert_error(400, expected);
        reply.assert_error(400, "`inputs[1]`");
        server.post("/predict", file).await.assert_error(400, expected);
    }

    let bodies = [
        (
            "/predict",
            json!({ "inputs": format!("{}/ping", server.url) }),
            "`inputs`: the server fetches no URL",
        ),
        ("/predict", json!({ "inputs": [good, "cat.jpg"] }), "`inputs[1]`: it is not a picture in base64"),
        ("/predict", json!({ "inputs": [good, good, good, good] }), "`inputs[3]` is past the limit of 3"),
        (
            "/predict",
            json!({ "inputs": good, "normalize": true }),
            "`normalize`: this route has no such field",
        ),
        ("/embed", json!({ "inputs": good, "top_k": 1 }), "`top_k`: this route has no such field"),
        (
            "/models/mirror/predict",
            json!({ "inputs": good }),
            "`mirror` serves /embed, /, /invocations, /v2/models/mirror/infer, but",
        ),
    ];
    for (route, body, expected) in bodies {
        server.post(route, body.to_string()).await.assert_error(400, expected);
    }
    assert_eq!(server.metric("requests_total model=colours outcome=ok").await, 0.0);
}

#[tokio::test]
async fn pixels_count_against_the_memory_budget() {
    let server = start("--memory-budget 4MiB").await;
    server.post("/predict", jpeg_that_declares(2000)).await.assert_error(413, "memory_budget");
    // Each of these fits, and no two do.
    let large = STANDARD.encode(plain(BLUE, 400, Png));
    let reply = server.post("/predict", json!({ "inputs": vec![large; 4] }).to_string()).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    assert_eq!(labels(&reply.json()[3])[0], "blue");
}

#[tokio::test]
async fn the_body_chooses_between_a_model_of_text_and_one_of_pictures() {
    let folder = Folder::empty().with_text_model("words", text::CLASSIFIER, &[text::LABELS]);
    folder.write("colours/model.onnx", onnx::compile(COLOURS));
    folder.write("colours/config.json", colour_names().to_string());
    folder.write("colours/preprocessor_config.json", vit().to_string());
    let server = folder.start("serve words colours").await;
    let encoded =
        |format| json!({ "inputs": STANDARD.encode(plain(RED, 4, format)) }).to_string().into_bytes();
    for body in [plain(RED, 4, Png), encoded(Jpeg), encoded(Png), encoded(WebP)] {
        assert_eq!(labels(&server.post("/predict", body).await.json())[0], "red");
    }
    assert!(labels(&server.post("/predict", r#"{"inputs": "a"}"#).await.json()).contains(&"A"));
}
