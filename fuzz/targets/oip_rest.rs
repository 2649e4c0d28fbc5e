//! The Open Inference Protocol's REST bodies, the JSON scanner beneath them, and the headers beside them.
#![no_main]

use bytes::Bytes;
use jitney_protocol::{headers, json, oip, recorded};
use jitney_tensor::{DataType, TensorSpec};

const LIMIT: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A NUL cannot stand in JSON, so it says where binary data starts.
    let (body, json_length) = (Bytes::copy_from_slice(data), data.iter().position(|&byte| byte == 0));
    if let Ok(request) = oip::rest::decode_request(&body, json_length, LIMIT)
        && request.shared.is_none()
    {
        let encoded = oip::rest::encode_request(&request, true).unwrap();
        let again = oip::rest::decode_request(&encoded.bytes.into(), encoded.json_length, LIMIT);
        assert_eq!(again.unwrap().inputs, request.inputs);
    }
    let _ = oip::rest::decode_response(&body, json_length);
    let _ = oip::rest::decode_headerless(body, &[TensorSpec::from_wire("x", DataType::F32, &[-1, -1, 2])]);
    let _ = (oip::metadata::decode_metadata_json(data), headers::grpc_timeout(data));

    let Ok(text) = str::from_utf8(data) else { return };
    let _ = (headers::Timing::from_header(text), recorded::split(text).count());
    // Our quick way through floats against the standard library's.
    if let Ok(expected) = text.parse::<f32>()
        && let Ok(read) = json::decode_tensor(format!("[0,{text},{:64}0]", "").as_bytes(), DataType::F32)
    {
        assert_eq!(read.values::<f32>().unwrap()[1].to_bits(), expected.to_bits());
    }
});
