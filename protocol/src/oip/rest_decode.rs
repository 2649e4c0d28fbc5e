//! Reads REST inference bodies: JSON, which may be followed by binary tensors.

use bytes::Bytes;
use jitney_tensor::{DataType, Dim, Shape, Tensor, TensorSpec, push_string};

use super::{
    parameters::{BINARY_OUTPUTS, PRIORITY, SEQUENCE, TIMEOUT, add_custom, class_count, no_sequences},
    shared_memory::{BYTE_SIZE, OFFSET, PlaceParameters, REGION},
};
use crate::{
    budget::{Budget, check_strings, check_tensor_count, push_dim},
    error::{Result, invalid},
    json::{Reader, Strings, TensorReader},
    message::{InferRequest, InferResponse, Output, Place, RequestedOutput, SharedInput, SharedTensors},
};

/// `json_length` is the `Inference-Header-Content-Length`, and `limit` bounds the decoded tensors.
/// Binary tensors are views of `body`.
pub fn decode_request(body: &Bytes, json_length: Option<usize>, limit: usize) -> Result<InferRequest> {
    let (mut reader, mut tensors) = Tensors::open("input", body, json_length, limit)?;
    let mut request = InferRequest::default();
    let mut has_inputs = false;
    let (mut shared_inputs, mut shared_outputs) = (Vec::new(), Vec::new());
    reader.fields(|reader, key| match key {
        "inputs" => {
            has_inputs = true;
            tensors.read_all(reader, |name, value| {
                match value {
                    Value::InBody { tensor, .. } => request.inputs.push((name, tensor)),
                    Value::Shared(datatype, shape, place) => {
                        shared_inputs.push(SharedInput { name, datatype, shape, place })
                    }
                }
                Ok(())
            })
        }
        "outputs" => reader.array(|reader| {
            let (output, place) = requested_output(reader)?;
            shared_outputs.extend(place.map(|place| (output.name.clone(), place)));
            request.outputs.push(output);
            check_tensor_count(request.outputs.len())
        }),
        "id" => reader.string().map(|id| request.id = id.into_owned()),
        "parameters" => reader.fields(|reader, key| match key {
            BINARY_OUTPUTS => reader.boolean().map(|binary| request.binary_outputs = binary),
            TIMEOUT => (reader.integer("a `timeout` in whole microseconds, from 0 (none) to 2^64 - 1"))
                .map(|micros| request.timeout_micros = micros),
            PRIORITY => (reader
                .integer("a `priority` that is a whole number, from 0 (the default) to 2^64 - 1"))
            .map(|priority| request.priority = priority),
            _ if SEQUENCE.contains(&key) => {
                let is_unset = reader.eat(b"0") || reader.eat(b"false") || reader.eat(b"\"\"");
                if is_unset { Ok(()) } else { Err(no_sequences(key)) }
            }
            _ => {
                let start = reader.rest();
                reader.skip()?;
                let json = start[..start.len() - reader.rest().len()].trim_ascii_end();
                add_custom(&mut request.custom_parameters, key, &String::from_utf8_lossy(json));
                Ok(())
            }
        }),
        _ => reader.skip(),
    })?;
    tensors.close(reader)?;
    check_strings(&request.inputs, limit)?;
    if !has_inputs {
        return Err(invalid("the request has no `inputs`: an array of {name, shape, datatype, data}"));
    }
    request.shared = SharedTensors::if_any(shared_inputs, shared_outputs);
    Ok(request)
}

/// Searches the JSON for a priority without decoding it, so that an overloaded server can refuse other requests fast.
pub fn may_have_priority(body: &[u8], json_length: Option<usize>) -> bool {
    let json = json_length.and_then(|length| body.get(..length)).unwrap_or(body);
    memchr::memmem::find(json, PRIORITY.as_bytes()).is_some()
}

pub fn decode_response(body: &Bytes, json_length: Option<usize>) -> Result<InferResponse<'static>> {
    let (mut reader, mut tensors) = Tensors::open("output", body, json_length, usize::MAX)?;
    let mut response = InferResponse::default();
    reader.fields(|reader, key| match key {
        "outputs" => tensors.read_all(reader, |name, value| {
            let Value::InBody { tensor, binary } = value else {
                return Err(invalid("it is in shared memory").in_tensor("output", &name));
            };
            response.outputs.push(Output { name: name.into(), tensor, binary, is_shared: false });
            Ok(())
        }),
        "id" => reader.string().map(|id| response.id = id.into_owned()),
        "model_name" => reader.string().map(|name| response.model_name = name.into_owned().into()),
        "model_version" => {
            reader.string().map(|version| response.model_version = version.into_owned().into())
        }
        _ => reader.skip(),
    })?;
    tensors.close(reader)?;
    Ok(response)
}

/// Reads a body with no JSON: the bytes of one row of the model's only input.
pub fn decode_headerless(body: Bytes, inputs: &[TensorSpec]) -> Result<InferRequest> {
    let [spec] = inputs else {
        let count = inputs.len();
        return Err(invalid(format_args!(
            "a body with no JSON suits only a model with one input, not {count}"
        )));
    };
    let tensor = || -> Result<Tensor> {
        let fixed = |dim: &Dim| if let Dim::Fixed(length) = dim { *length } else { 1 };
        let mut shape: Shape = spec.dims().iter().map(fixed).collect();
        let Some(size) = spec.datatype.size() else {
            let mut bytes = Vec::new();
            push_string(&mut bytes, &body);
            return Ok(Tensor::from_bytes(spec.datatype, &shape, bytes.into())?);
        };
        let mut free = (usize::from(shape.len() > 1)..shape.len())
            .filter(|&axis| matches!(spec.dims()[axis], Dim::Free(_)));
        match (free.next(), free.next()) {
            (None, _) => {}
            (Some(axis), None) => {
                let step = shape.iter().fold(size, |bytes, &dim| bytes.saturating_mul(dim));
                shape[axis] = body.len().checked_div(step).unwrap_or(0);
            }
            _ => return Err(invalid("a body with no JSON cannot give the sizes of two free dimensions")),
        }
        Ok(Tensor::from_bytes(spec.datatype, &shape, body.clone())?)
    };
    let tensor = tensor().map_err(|error| error.in_tensor("input", &spec.name))?;
    Ok(InferRequest {
        inputs: vec![(spec.name.clone(), tensor)],
        binary_outputs: true,
        ..InferRequest::default()
    })
}

fn requested_output(reader: &mut Reader<'_>) -> Result<(RequestedOutput, Option<Place>)> {
    let (mut name, mut output, mut place) = (None, RequestedOutput::default(), PlaceParameters::default());
    reader.fields(|reader, key| match key {
        "name" => once(&mut name, key, reader.string()?),
        "parameters" => reader.fields(|reader, key| match key {
            "binary_data" => reader.boolean().map(|binary| output.binary = Some(binary)),
            "classification" => {
                class_count(reader.integer("a number of classes")?).map(|count| output.classification = count)
            }
            _ => read_place(reader, key, &mut place),
        }),
        _ => reader.skip(),
    })?;
    output.name = name.ok_or_else(|| invalid("a requested output has no `name`"))?.into_owned();
    let place = place.place_of(&output)?;
    Ok((output, place))
}

/// Reads a tensor's parameter if it is about shared memory, and otherwise skips it.
fn read_place(reader: &mut Reader<'_>, key: &str, place: &mut PlaceParameters) -> Result<()> {
    match key {
        REGION => once(&mut place.region, key, reader.string()?.into_owned()),
        OFFSET => once(&mut place.offset, key, reader.integer("a number of bytes")?),
        BYTE_SIZE => once(&mut place.byte_size, key, reader.integer("a number of bytes")?),
        _ => reader.skip(),
    }
}

fn once<T>(slot: &mut Option<T>, key: &str, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(invalid(format_args!("`{key}` is given twice"))),
    }
}

/// The state that a body's tensors share.
struct Tensors {
    role: &'static str,
    count: usize,
    /// What is left of the bytes after the JSON.
    binary: Bytes,
    budget: Budget,
}

/// One tensor's fields, which may come in any order.
#[derive(Default)]
struct Fields<'a> {
    name: Option<String>,
    datatype: Option<DataType>,
    shape: Option<Shape>,
    binary_size: Option<usize>,
    data: Option<Data<'a>>,
}

enum Value {
    InBody { tensor: Tensor, binary: bool },
    Shared(DataType, Shape, Place),
}

enum Data<'a> {
    Read(Tensor),
    /// It came before the datatype or the shape, so it is read from here once they are known.
    Deferred(Reader<'a>),
}

impl Tensors {
    fn open<'a>(
        role: &'static str,
        body: &'a Bytes,
        json_length: Option<usize>,
        limit: usize,
    ) -> Result<(Reader<'a>, Self)> {
        let length = json_length.unwrap_or(body.len());
        let json = body.get(..length).ok_or_else(|| {
            invalid(format_args!(
                "Inference-Header-Content-Length is {length}, but the body has {} bytes",
                body.len()
            ))
        })?;
        Ok((
            Reader::new(json),
            Self { role, count: 0, binary: body.slice(length..), budget: Budget::new(limit) },
        ))
    }

    fn close(self, mut reader: Reader<'_>) -> Result<()> {
        reader.end()?;
        match self.binary.len() {
            0 => Ok(()),
            surplus => {
                Err(invalid(format_args!("the body has {surplus} bytes that no `binary_data_size` claims")))
            }
        }
    }

    /// Calls `found` with each tensor's name and value.
    fn read_all(
        &mut self,
        reader: &mut Reader<'_>,
        mut found: impl FnMut(String, Value) -> Result<()>,
    ) -> Result<()> {
        reader.array(|reader| {
            self.count += 1;
            check_tensor_count(self.count)?;
            let mut fields = Fields::default();
            match (self.read(reader, &mut fields), fields.name) {
                (Ok(value), Some(name)) => found(name, value)?,
                (Ok(_), None) => {
                    return Err(invalid(format_args!("{} {} has no `name`", self.role, self.count)));
                }
                (Err(error), name) => {
                    return Err(
                        error.in_tensor(self.role, &name.unwrap_or_else(|| format!("#{}", self.count)))
                    );
                }
            }
            Ok(())
        })
    }

    fn read<'a>(&mut self, reader: &mut Reader<'a>, fields: &mut Fields<'a>) -> Result<Value> {
        let mut place = PlaceParameters::default();
        reader.fields(|reader, key| match key {
            "name" => once(&mut fields.name, key, reader.string()?.into_owned()),
            "datatype" => once(&mut fields.datatype, key, reader.string()?.parse()?),
            "shape" => once(&mut fields.shape, key, read_shape(reader)?),
            "data" => {
                let data = match (fields.datatype, &fields.shape) {
                    (Some(datatype), Some(shape)) => Data::Read(self.read_data(reader, datatype, shape)?),
                    _ => {
                        let start = reader.clone();
                        reader.skip()?;
                        Data::Deferred(start)
                    }
                };
                once(&mut fields.data, key, data)
            }
            "parameters" => reader.fields(|reader, key| match key {
                "binary_data_size" => {
                    once(&mut fields.binary_size, key, reader.integer("a number of bytes")?)
                }
                _ => read_place(reader, key, &mut place),
            }),
            _ => reader.skip(),
        })?;

        let datatype = fields.datatype.ok_or_else(|| invalid("it has no `datatype`"))?;
        let shape = fields.shape.as_ref().ok_or_else(|| invalid("it has no `shape`"))?;
        if let Some(place) = place.place()? {
            if fields.data.is_some() || fields.binary_size.is_some() {
                return Err(invalid(format_args!("it has both `{REGION}` and data in the body")));
            }
            self.budget.spend(place.byte_size as usize)?;
            return Ok(Value::Shared(datatype, shape.clone(), place));
        }
        let tensor = match (fields.data.take(), fields.binary_size) {
            (Some(Data::Read(tensor)), None) => Ok(tensor),
            (Some(Data::Deferred(mut start)), None) => self.read_data(&mut start, datatype, shape),
            (None, Some(size)) if size > self.binary.len() => Err(invalid(format_args!(
                "`binary_data_size` is {size}, but only {} bytes are left after the JSON and earlier tensors",
                self.binary.len()
            ))),
            (None, Some(size)) => {
                self.budget.spend(size)?;
                Ok(Tensor::from_bytes(datatype, shape, self.binary.split_to(size))?)
            }
            (Some(_), Some(_)) => Err(invalid("it has both `data` and `binary_data_size`")),
            (None, None) => Err(invalid("it has no `data`")),
        };
        Ok(Value::InBody { tensor: tensor?, binary: fields.binary_size.is_some() })
    }

    fn read_data(&mut self, reader: &mut Reader<'_>, datatype: DataType, shape: &[usize]) -> Result<Tensor> {
        // An element takes two characters at least, so a short body cannot reserve much by claiming a shape.
        let possible = (reader.rest().len() / 2).saturating_mul(datatype.min_size());
        let mut data =
            TensorReader::new(datatype, Strings::Plain, self.budget.check(datatype, shape)?.min(possible));
        data.read(reader, &mut self.budget)?;
        Ok(data.into_value()?.reshape(shape)?)
    }
}

fn read_shape(reader: &mut Reader<'_>) -> Result<Shape> {
    if reader.peek() != Some(b'[') {
        return Err(reader.unexpected("a `shape` that is an array of sizes"));
    }
    let mut shape = Shape::new();
    reader.array(|reader| {
        push_dim(&mut shape, reader.integer("a `shape` of whole numbers that do not overflow")?)
    })?;
    Ok(shape)
}
