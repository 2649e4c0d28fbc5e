//! TF Serving's rules for bodies, as tables.

use jitney_protocol::{
    InferResponse, Output,
    json::decode_tensor,
    pb::tensorflow::{
        DataType as Dtype, TensorProto, TensorShapeProto, serving::PredictRequest, tensor_shape_proto::Dim,
    },
    tfs::{self, rest::Form},
};
use jitney_tensor::{DataType, Tensor, TensorSpec};

const LIMIT: usize = 1000;

fn describe(result: Result<Vec<(String, Tensor)>, jitney_protocol::Error>) -> String {
    let each = |(name, tensor): &(String, Tensor)| format!("{name} {tensor:?}");
    result.map_or_else(
        |error| format!("error: {error}"),
        |inputs| inputs.iter().map(each).collect::<Vec<_>>().join("; "),
    )
}

/// An error need only contain what is expected.
#[track_caller]
fn check(name: &str, found: &str, expected: &str) {
    let matches = expected
        .strip_prefix("error: ")
        .map_or(found == expected, |part| found.starts_with("error") && found.contains(part));
    assert!(matches, "{name}\n   found: {found}\nexpected: {expected}");
}

#[test]
#[rustfmt::skip]
fn requests_take_their_shapes_from_the_nesting() {
    let spec = TensorSpec::from_wire;
    let floats = &[spec("x", DataType::F32, &[-1, -1])][..];
    let ints = &[spec("x", DataType::I32, &[-1])][..];
    let strings = &[spec("x", DataType::String, &[-1])][..];
    let pair = &[spec("p", DataType::I32, &[-1, 2]), spec("q", DataType::String, &[-1])][..];
    let column = &[spec("x", DataType::I8, &[-1, 1])][..];
    let many = format!(r#"{{"instances":[{}0]}}"#, "0,".repeat(LIMIT / 4));
    let cases = [
        ("floats in rows", floats, r#"{"instances":[[4,0.5],[NaN,-Infinity]]}"#, "x FP32[2, 2] [4.0, 0.5, NaN, -inf]"),
        ("floats beyond the type", floats, r#"{"inputs":[16777217,1e300,-1e-300]}"#, "x FP32[3] [16777216.0, inf, -0.0]"),
        ("base64 rows", strings, r#"{"instances":[{"b64":"Y2F0"},{"b64":"b3g="}]}"#, r#"x BYTES[2] ["cat", "ox"]"#),
        ("a base64 scalar", strings, r#"{"inputs":{"b64":"Y2F0"}}"#, r#"x BYTES[] ["cat"]"#),
        ("named inputs", pair, r#"{"instances":[{"p":[1,2],"q":"u"},{"q":"v","p":[3,4]}]}"#, r#"p INT32[2, 2] [1, 2, 3, 4]; q BYTES[2] ["u", "v"]"#),
        ("ragged lengths", ints, r#"{"instances":[[1],[2,3]]}"#, "error: ragged in row 1: one has 1 items and a later one has 2"),
        ("ragged depths", ints, r#"{"instances":[4,[4]]}"#, "error: ragged in row 1: expected an element, but found an array"),
        ("a string for a number", ints, r#"{"instances":["4"]}"#, "error: input `x`: expected a whole number"),
        ("mixed rows", ints, r#"{"instances":[[1],{"x":[2]}]}"#, "error: mixes objects and bare values"),
        ("an empty body", ints, "", "error: malformed JSON"),
        ("both forms", ints, r#"{"instances":[1],"inputs":[1]}"#, "error: exactly one of `instances` and `inputs`"),
        ("a bad signature", ints, r#"{"signature_name":1,"instances":[1]}"#, "error: `signature_name`: expected a string"),
        ("no rows", ints, r#"{"instances":[]}"#, "error: `instances` is empty"),
        ("one input, named", ints, r#"{"instances":[{"x":1},{"x":2.0}],"other":[{}]}"#, "x INT32[2] [1, 2]"),
        ("an empty array beside a value", ints, r#"{"inputs":[[],[[]]]}"#, "error: ragged"),
        ("a last axis of 1 is supplied", column, r#"{"instances":[1,2]}"#, "x INT8[2, 1] [1, 2]"),
        ("no wrapping", column, r#"{"instances":[128]}"#, "error: from -128 to 127"),
        ("a name that a row lacks", pair, r#"{"instances":[{"p":[1,2],"q":"u"},{"p":[3,4]}]}"#, "error: `q` must be in all"),
        ("a repeated name", ints, r#"{"inputs":{"x":[1],"x":[2]}}"#, "error: `x` is given more than once"),
        ("no names for two inputs", pair, r#"{"instances":[[1,2]]}"#, "error: an object that names each input"),
        ("an unknown name in a row", ints, r#"{"instances":[{"x":1,"y":2}]}"#, "error: unknown input `y`"),
        ("a spare column", ints, r#"{"inputs":{"x":[1],"y":[2]}}"#, "x INT32[1] [1]"),
        ("a misspelt column", ints, r#"{"inputs":{"X":[1]}}"#, "error: unknown input `X`"),
        ("base64 in lines, or for URLs", strings, r#"{"instances":[{"b64":"Y2\nF0\n"},{"b64":"Pz8_"}]}"#, r#"x BYTES[2] ["cat", "???"]"#),
        ("bad base64", strings, r#"{"instances":[{"b64":"c@t"}]}"#, "error: input `x`: `b64` is not valid base64"),
        ("base64 for a number", ints, r#"{"instances":[[{"b64":"AA=="}]]}"#, "error: but found an object"),
        ("over the limit", ints, &many, "error: limit of 1000 bytes"),
    ];
    for (name, specs, body, expected) in cases {
        let decoded = tfs::rest::decode_request(body.as_bytes(), specs, specs, LIMIT);
        check(name, &describe(decoded.map(|(request, _)| request.inputs)), expected);
    }
}

#[test]
#[rustfmt::skip]
fn replies_take_the_form_of_the_request() {
    let read = |name, datatype, json: &str| (name, decode_tensor(json.as_bytes(), datatype).unwrap());
    let ints = |name, json| read(name, DataType::I32, json);
    let empty = |shape: &[usize]| ("y", Tensor::new::<u8>(shape, vec![]).unwrap());
    let mixed = vec![ints("n", "[1,2]"), read("s_bytes", DataType::String, r#"["cat","ox"]"#)];
    let cases = [
        ("shortest floats", vec![read("y", DataType::F32, "[4000000,12,0.25,0.00002,123456.5,NaN]")], Form::Row,
            r#"{"predictions":[4000000.0,12.0,0.25,0.00002,123456.5,NaN]}"#),
        ("rows", mixed.clone(), Form::Row,
            r#"{"predictions":[{"n":1,"s_bytes":{"b64":"Y2F0"}},{"n":2,"s_bytes":{"b64":"b3g="}}]}"#),
        ("columns", mixed, Form::Columnar, r#"{"outputs":{"n":[1,2],"s_bytes":[{"b64":"Y2F0"},{"b64":"b3g="}]}}"#),
        ("unequal rows", vec![ints("a", "[1,2,3]"), ints("b", "[1,2]")], Form::Row, "error: output `b` has shape [2]"),
        ("a scalar", vec![ints("a", "1")], Form::Row, "error: send `inputs` in place of `instances`"),
        ("no rows", vec![empty(&[0, 5])], Form::Row, r#"{"predictions":[]}"#),
        ("a scalar column", vec![ints("a", "1")], Form::Columnar, r#"{"outputs":1}"#),
        ("bytes that are not text", vec![("s", Tensor::from_strings(&[1], [b"\xff"]).unwrap())], Form::Row, r#"{"predictions":[{"b64":"/w=="}]}"#),
        ("endless empty arrays", vec![empty(&[1, 1 << 40, 0])], Form::Columnar, "error: too many empty arrays"),
    ];
    for (name, outputs, form, expected) in cases {
        let outputs = outputs.into_iter().map(|(name, tensor)| Output { name: name.into(), tensor, binary: false, is_shared: false }).collect();
        let body = tfs::rest::encode_response(&InferResponse { outputs, ..InferResponse::default() }, form);
        check(name, &body.map_or_else(|error| format!("error: {error}"), |body| String::from_utf8(body).unwrap()), expected);
    }
}

#[test]
#[rustfmt::skip]
fn a_tensor_proto_is_filled_from_its_last_value() {
    type Fill = fn(&mut TensorProto);
    let cases: [(&str, Dtype, &[i64], Fill, &str); 13] = [
        ("too few", Dtype::DtFloat, &[2, 2], |it| it.float_val = vec![6.0, 9.0], "x FP32[2, 2] [6.0, 9.0, 9.0, 9.0]"),
        ("none", Dtype::DtFloat, &[2, 2], |_| (), "x FP32[2, 2] [0.0, 0.0, 0.0, 0.0]"),
        ("too many", Dtype::DtFloat, &[2, 2], |it| it.float_val = vec![1.0, 2.0, 3.0, 4.0, 5.0], "x FP32[2, 2] [1.0, 2.0, 3.0, 4.0]"),
        ("short content", Dtype::DtFloat, &[2, 2], |it| it.tensor_content = vec![0; 12].into(), "error: needs 16 bytes, but got 12"),
        ("strings repeat too", Dtype::DtString, &[2], |it| it.string_val = vec!["a".into()], r#"x BYTES[2] ["a", "a"]"#),
        ("a huge shape", Dtype::DtFloat, &[1 << 20, 1 << 20], |it| it.float_val = vec![1.0], "error: limit of 1000 bytes"),
        ("many empty strings", Dtype::DtString, &[100], |_| (), "error: limit of 1000 bytes"),
        ("a long string, repeated", Dtype::DtString, &[100], |it| it.string_val = vec![vec![0; 99].into()], "error: limit of 1000 bytes"),
        ("a truncated string", Dtype::DtString, &[2], |it| it.tensor_content = "\x01\x05abc".into(), "error: must hold 2 lengths"),
        ("the wrong field", Dtype::DtFloat, &[1], |it| it.double_val = vec![1.0], "error: a field that is not for DT_FLOAT"),
        ("out of range", Dtype::DtUint8, &[1], |it| it.int_val = vec![256], "error: 256 is out of range for UINT8"),
        ("a free dimension", Dtype::DtFloat, &[-1], |_| (), "error: negative dimension -1"),
        ("no type", Dtype::DtInvalid, &[1], |_| (), "error: `dtype` 0"),
    ];
    for (name, dtype, dims, fill, expected) in cases {
        let dim = dims.iter().map(|&size| Dim { size, name: String::new() }).collect();
        let mut proto = TensorProto { dtype: dtype.into(), tensor_shape: Some(TensorShapeProto { dim, unknown_rank: false }), ..Default::default() };
        fill(&mut proto);
        let request = PredictRequest { inputs: [("x".into(), proto)].into(), ..Default::default() };
        check(name, &describe(tfs::grpc::decode_request(request, LIMIT).map(|request| request.inputs)), expected);
    }
}
