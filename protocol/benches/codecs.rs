//! Reading a request and writing a reply, in each wire format.

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use jitney_protocol::{InferRequest, InferResponse, Output, oip, pb, tfs};
use jitney_tensor::{DataType, Tensor, TensorSpec};
use prost::Message;

const LIMIT: usize = 64 << 20;

fn codecs(criterion: &mut Criterion) {
    for (name, shape) in
        [("16 floats", &[1, 16][..]), ("image", &[1, 3, 224, 224]), ("10 images", &[10, 3, 224, 224])]
    {
        let mut random = fastrand::Rng::with_seed(1);
        let values = (0..shape.iter().product()).map(|_: usize| 4.0 * random.f32() - 2.0).collect();
        let tensor = Tensor::new(shape, values).unwrap();
        let request = InferRequest { inputs: vec![("x".into(), tensor.clone())], ..InferRequest::default() };
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(tensor.len() as u64));

        for (format, binary) in [("JSON", false), ("binary", true)] {
            let body = oip::rest::encode_request(&request, binary).unwrap();
            let (bytes, json_length) = (Bytes::from(body.bytes), body.json_length);
            group.bench_function(format!("read {format}"), |bencher| {
                bencher.iter(|| oip::rest::decode_request(&bytes, json_length, LIMIT).unwrap());
            });
            let outputs = vec![Output { name: "y".into(), tensor: tensor.clone(), binary, is_shared: false }];
            let response = InferResponse { outputs, ..InferResponse::default() };
            group.bench_function(format!("write {format}"), |bencher| {
                bencher.iter(|| oip::rest::encode_response(&response).unwrap());
            });
        }

        let message = Bytes::from(oip::grpc::encode_request("model", &request).encode_to_vec());
        group.bench_function("read gRPC", |bencher| {
            bencher.iter(|| {
                oip::grpc::decode_request(pb::decode(message.clone(), LIMIT).unwrap(), LIMIT).unwrap()
            });
        });

        let body = tfs::rest::encode_request(&request, tfs::rest::Form::Row).unwrap();
        let inputs = [TensorSpec::from_wire("x", DataType::F32, &vec![-1; shape.len()])];
        group.bench_function("read TF Serving's JSON", |bencher| {
            bencher.iter(|| tfs::rest::decode_request(&body, &inputs, &inputs, LIMIT).unwrap());
        });
    }
}

criterion_group!(benches, codecs);
criterion_main!(benches);
