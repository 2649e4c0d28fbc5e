//! Every decoder reads back what its encoder wrote, and none can be made to panic.

use std::num::NonZeroUsize;

use bytes::Bytes;
use jitney_protocol::{
    InferRequest, InferResponse, Output, RequestedOutput, oip,
    pb::{
        self,
        inference::{InferTensorContents, ModelInferRequest},
        tensorflow::{TensorProto, serving::PredictRequest},
    },
    tfs::{self, rest::Form},
};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec, bf16, f16, match_datatype};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use prost::Message;

const LIMIT: usize = 1 << 20;

/// Bit patterns whose low bytes make zeros, subnormals, NaNs, infinities and the extremes of every width.
fn bits() -> impl Strategy<Value = u64> {
    let edges =
        [0, 1, u64::MAX, 1 << 63, (1 << 63) - 1, (1 << 53) + 1, 1 << 31, 1 << 15, 1 << 7, 0x7f7f_ffff];
    let infinities = [
        f64::NEG_INFINITY.to_bits(),
        f32::INFINITY.to_bits().into(),
        f16::INFINITY.to_bits().into(),
        bf16::INFINITY.to_bits().into(),
    ];
    prop_oneof![any::<u64>(), select([&edges[..], &infinities].concat())]
}

fn tensor(shape: Vec<usize>) -> impl Strategy<Value = Tensor> {
    let count = shape.iter().product::<usize>();
    (select(DataType::ALL), vec(bits(), count), vec(any::<String>(), count)).prop_map(
        move |(datatype, bits, strings)| {
            let Some(size) = datatype.size() else { return Tensor::from_strings(&shape, strings).unwrap() };
            let mask = if datatype == DataType::Bool { 1 } else { u64::MAX };
            let bytes = bits.iter().flat_map(|bits| (bits & mask).to_le_bytes().into_iter().take(size));
            Tensor::from_bytes(datatype, &shape, bytes.collect()).unwrap()
        },
    )
}

/// Names are distinct, and may hold anything.
fn named(shapes: impl Strategy<Value = Vec<usize>>) -> impl Strategy<Value = Vec<(String, Tensor)>> {
    let tensors = vec((any::<String>(), shapes.prop_flat_map(tensor)), 1..4);
    tensors
        .prop_map(|all| (0..).zip(all).map(|(at, (name, tensor))| (format!("{at}{name}"), tensor)).collect())
}

fn any_tensors() -> impl Strategy<Value = Vec<(String, Tensor)>> {
    named(vec(0..4usize, 0..4))
}

prop_compose! {
    fn request()(
        id in any::<String>(),
        inputs in any_tensors(),
        outputs in vec((any::<String>(), option::of(any::<bool>()), 0..3usize), 0..3),
        binary_outputs in any::<bool>(),
        [timeout_micros, priority] in [prop_oneof![Just(0), any::<u64>()], prop_oneof![Just(0), any::<u64>()]],
    ) -> InferRequest {
        let output = |(name, binary, classes)| RequestedOutput { name, binary, classification: NonZeroUsize::new(classes) };
        InferRequest { id, inputs, outputs: outputs.into_iter().map(output).collect(), binary_outputs, timeout_micros, priority, custom_parameters: None, shared: None }
    }
}

fn response(request: &InferRequest, binary: impl Fn(usize) -> bool) -> InferResponse<'static> {
    let outputs = request.inputs.iter().cloned().enumerate();
    let outputs = outputs
        .map(|(at, (name, tensor))| Output {
            name: name.into(),
            tensor,
            binary: binary(at),
            is_shared: false,
        })
        .collect();
    InferResponse {
        model_name: request.id.clone().into(),
        model_version: "1".into(),
        id: request.id.clone(),
        outputs,
    }
}

/// JSON has one word for every NaN, so they are all made the same before a comparison of bits.
#[allow(clippy::eq_op)]
fn with_plain_nans(mut request: InferRequest) -> InferRequest {
    for (_, tensor) in request.inputs.iter_mut().filter(|(_, tensor)| tensor.datatype().is_float()) {
        let nan = jitney_protocol::json::decode_tensor(b"NaN", tensor.datatype()).unwrap();
        *tensor = match_datatype!(tensor.datatype(),
            T => {
                let plain = |&value: &T| if value != value { nan.values::<T>().unwrap()[0] } else { value };
                Tensor::new(tensor.shape(), tensor.values::<T>().unwrap().iter().map(plain).collect()).unwrap()
            },
            String => unreachable!(),
        );
    }
    request
}

fn specs(tensors: &[(String, Tensor)]) -> Vec<TensorSpec> {
    let spec = |(name, tensor): &(String, Tensor)| {
        TensorSpec::from_wire(name, tensor.datatype(), &vec![-1; tensor.shape().len()])
    };
    tensors.iter().map(spec).collect()
}

fn predict(inputs: &[(String, Tensor)], encode: impl Fn(&Tensor) -> TensorProto) -> Bytes {
    let inputs = inputs.iter().map(|(name, tensor)| (name.clone(), encode(tensor))).collect();
    PredictRequest { inputs, ..PredictRequest::default() }.encode_to_vec().into()
}

fn typed_contents(tensor: &Tensor) -> InferTensorContents {
    // TF Serving's encoder has widened the values already.
    let proto = tfs::grpc::encode_tensor(tensor).unwrap();
    InferTensorContents {
        bool_contents: proto.bool_val,
        uint_contents: proto.int_val.iter().map(|&value| value as u32).chain(proto.uint32_val).collect(),
        int_contents: proto.int_val,
        int64_contents: proto.int64_val,
        uint64_contents: proto.uint64_val,
        fp32_contents: proto.float_val,
        fp64_contents: proto.double_val,
        bytes_contents: proto.string_val,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rest(request in request(), binary in any::<bool>()) {
        let request = with_plain_nans(request);
        let body = oip::rest::encode_request(&request, binary)?;
        prop_assert_eq!(&oip::rest::decode_request(&body.bytes.into(), body.json_length, LIMIT)?, &request);

        let response = response(&request, |at| binary && at != 1);
        let body = oip::rest::encode_response(&response)?;
        prop_assert_eq!(oip::rest::decode_response(&body.bytes.into(), body.json_length)?, response);
    }

    #[test]
    fn grpc(mut request in request()) {
        request.binary_outputs = false;
        request.outputs.iter_mut().for_each(|output| output.binary = None);
        let mut message = oip::grpc::encode_request("m", &request);
        let decode = |message: &ModelInferRequest| oip::grpc::decode_request(pb::decode(message.encode_to_vec().into(), LIMIT)?, LIMIT);
        prop_assert_eq!(&decode(&message)?, &request);

        let response = response(&request, |_| false);
        prop_assert_eq!(oip::grpc::decode_response(oip::grpc::encode_response(response.clone()))?, response);

        if request.inputs.iter().all(|(_, tensor)| ![DataType::F16, DataType::Bf16].contains(&tensor.datatype())) {
            message.raw_input_contents.clear();
            for (input, (_, tensor)) in message.inputs.iter_mut().zip(&request.inputs) {
                input.contents = Some(typed_contents(tensor));
            }
            prop_assert_eq!(decode(&message)?, request);
        }
    }

    /// Nesting cannot show the axes after an empty one, so only the last may be empty.
    #[test]
    fn tf_serving_rest(
        inputs in (1..4usize).prop_flat_map(|rows| named((vec(1..3usize, 0..2), option::of(0..3usize)).prop_map(move |(middle, last)| {
            [rows].into_iter().chain(middle).chain(last).collect()
        }))),
        form in select(&[Form::Row, Form::Columnar][..]),
    ) {
        let request = with_plain_nans(InferRequest { inputs, ..InferRequest::default() });
        let specs = specs(&request.inputs);
        let body = tfs::rest::encode_response(&response(&request, |_| false), form)?;
        prop_assert_eq!(&tfs::rest::decode_response(&body, &specs)?, &request.inputs);
        let body = tfs::rest::encode_request(&request, form)?;
        prop_assert_eq!(tfs::rest::decode_request(&body, &specs, &specs, LIMIT)?, (request, form));
    }

    #[test]
    fn tf_serving_grpc(inputs in any_tensors()) {
        let typed = |tensor: &Tensor| tfs::grpc::encode_tensor(tensor).unwrap();
        let packed = |tensor: &Tensor| {
            let tensor_content = tensor.strings().map_or(tensor.bytes().clone(), |strings| {
                let mut content = Vec::new();
                strings.clone().for_each(|string| prost::encode_length_delimiter(string.len(), &mut content).unwrap());
                content.into_iter().chain(strings.flatten().copied()).collect()
            });
            let TensorProto { dtype, tensor_shape, .. } = typed(tensor);
            TensorProto { dtype, tensor_shape, tensor_content, ..TensorProto::default() }
        };
        for encoded in [predict(&inputs, typed), predict(&inputs, packed)] {
            prop_assert_eq!(&tfs::grpc::decode_request(pb::decode(encoded, LIMIT)?, LIMIT)?.inputs, &inputs);
        }
    }

    #[test]
    fn metadata(inputs in any_tensors()) {
        let signature = Signature { inputs: specs(&inputs), outputs: specs(&inputs[..1]) };
        let json = pb::to_json(&oip::metadata::encode_metadata("m", "1", &signature), pb::Int64::Number);
        prop_assert_eq!(&oip::metadata::decode_metadata_json(json.to_string().as_bytes())?, &signature);
        let json = tfs::metadata::encode_json(&Default::default(), &signature);
        prop_assert_eq!(tfs::metadata::decode_json(json.to_string().as_bytes())?, signature);
    }

    #[test]
    fn a_damaged_request_is_refused_or_stays_within_the_limit(
        request in request(),
        damage in vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), select(&b"[]{},:\"\\-.e09"[..])]), 1..4),
        cut in option::of(any::<prop::sample::Index>()),
    ) {
        const SMALL: usize = 200;
        let damaged = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes.truncate(cut.map_or(usize::MAX, |at| at.index(bytes.len())));
            Bytes::from(bytes)
        };
        let specs = specs(&request.inputs);
        let [json, binary] = [false, true].map(|binary| oip::rest::encode_request(&request, binary).unwrap());
        let columns = damaged(&tfs::rest::encode_request(&request, Form::Columnar)?);
        let infer = damaged(&oip::grpc::encode_request("m", &request).encode_to_vec());
        let predict = damaged(&predict(&request.inputs, |tensor| tfs::grpc::encode_tensor(tensor).unwrap()));
        let results = [
            oip::rest::decode_request(&damaged(&json.bytes), None, SMALL),
            oip::rest::decode_request(&damaged(&binary.bytes), binary.json_length, SMALL),
            tfs::rest::decode_request(&columns, &specs, &specs, SMALL).map(|(request, _)| request),
            pb::decode(infer, SMALL).and_then(|message| oip::grpc::decode_request(message, SMALL)),
            pb::decode(predict, SMALL).and_then(|message| tfs::grpc::decode_request(message, SMALL)),
        ];
        for decoded in results.into_iter().flatten() {
            prop_assert!(decoded.inputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>() <= SMALL);
        }
    }
}
