//! Tables in JSON and CSV, for a model with one input of named columns and for one with an input of each datatype.
#![no_main]

use jitney_protocol::records::{Schema, decode_request};
use jitney_tensor::{DataType, Signature, TensorSpec};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let signature = |inputs| Signature { inputs, outputs: Vec::new() };
    let each = signature(DataType::ALL.iter().map(|&it| TensorSpec::from_wire(it.name(), it, &[-1, 1])).collect());
    let first = signature(each.inputs[..1].to_vec());
    let datatype = DataType::ALL[data.len() % DataType::ALL.len()];
    let (wide, columns) = (signature(vec![TensorSpec::from_wire("x", datatype, &[-1, 2])]), ["a".into(), "b".into()]);
    for schema in [Schema::new(&first, &each, &[]), Schema::new(&wide, &wide, &columns)] {
        let _ = ["application/json", "text/csv"].map(|kind| decode_request(data, kind, schema, 1 << 20));
    }
});
