//! The bodies of `POST /v1/models/{name}:predict`.
//!
//! They carry neither types nor shapes: types come from the model's signature, and shapes from the nesting.
//! Requests and replies have the same structure under different keys, so one reader and one writer serve both.

use jitney_tensor::{DataType, Dim, SignatureError, Tensor, TensorSpec};

use super::names::check_signature_name;
use crate::{
    budget::{Budget, check_strings},
    error::{Result, invalid},
    json::{ElementWriter, Reader, Strings, TensorReader, write_list, write_string},
    message::{InferRequest, InferResponse},
};

/// A tensor with no elements can claim any number of empty arrays, and each takes room in the reply.
const MAX_EMPTY_ARRAYS: usize = 1 << 20;

/// How tensors are laid out. A reply takes the form of its request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `instances` and `predictions`: a list with one entry per row.
    Row,
    /// `inputs` and `outputs`: each tensor whole.
    Columnar,
}

#[derive(Clone, Copy)]
struct Direction {
    role: &'static str,
    row_key: &'static str,
    columnar_key: &'static str,
    /// Whether an unknown name is an error even where TF Serving ignores it.
    is_strict: bool,
}

const REQUEST: Direction =
    Direction { role: "input", row_key: "instances", columnar_key: "inputs", is_strict: false };
const REPLY: Direction =
    Direction { role: "output", row_key: "predictions", columnar_key: "outputs", is_strict: false };

/// `required` lists those of the `inputs` that a caller must send. If there is one, it need not be named.
pub fn decode_request(
    body: &[u8],
    inputs: &[TensorSpec],
    required: &[TensorSpec],
    limit: usize,
) -> Result<(InferRequest, Form)> {
    decode_inputs(body, REQUEST, inputs, required, limit)
}

/// Refuses unknown inputs. It is for bodies from a file, where dropping an input would change what is measured.
pub(crate) fn decode_strictly(
    body: &[u8],
    inputs: &[TensorSpec],
    required: &[TensorSpec],
    limit: usize,
) -> Result<InferRequest> {
    Ok(decode_inputs(body, Direction { is_strict: true, ..REQUEST }, inputs, required, limit)?.0)
}

fn decode_inputs(
    body: &[u8],
    direction: Direction,
    inputs: &[TensorSpec],
    required: &[TensorSpec],
    limit: usize,
) -> Result<(InferRequest, Form)> {
    let only = if let [only] = required { Some(only.name.as_str()) } else { None };
    let (inputs, form) = decode(body, direction, inputs, only, limit)?;
    check_strings(&inputs, limit)?;
    Ok((InferRequest { inputs, ..InferRequest::default() }, form))
}

pub fn decode_response(body: &[u8], outputs: &[TensorSpec]) -> Result<Vec<(String, Tensor)>> {
    let only = if let [only] = outputs { Some(only.name.as_str()) } else { None };
    Ok(decode(body, REPLY, outputs, only, usize::MAX)?.0)
}

pub fn encode_request(request: &InferRequest, form: Form) -> Result<Vec<u8>> {
    encode(
        REQUEST,
        form,
        request.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.clone())).collect(),
    )
}

pub fn encode_response(response: &InferResponse<'_>, form: Form) -> Result<Vec<u8>> {
    encode(REPLY, form, outputs_of(response))
}

/// MLflow's replies differ only in having one key for both forms.
pub(crate) fn encode_predictions(response: &InferResponse<'_>, form: Form) -> Result<Vec<u8>> {
    encode(Direction { columnar_key: REPLY.row_key, ..REPLY }, form, outputs_of(response))
}

fn outputs_of<'a>(response: &'a InferResponse<'_>) -> Vec<(&'a str, Tensor)> {
    response.outputs.iter().map(|output| (&*output.name, output.tensor.clone())).collect()
}

fn decode(
    body: &[u8],
    direction: Direction,
    specs: &[TensorSpec],
    only: Option<&str>,
    limit: usize,
) -> Result<(Vec<(String, Tensor)>, Form)> {
    let Direction { role, row_key, columnar_key, is_strict } = direction;
    let one_of_two =
        || invalid(format_args!("the body must have exactly one of `{row_key}` and `{columnar_key}`"));
    let readers = specs.iter().map(|spec| TensorReader::new(spec.datatype, Strings::OrBase64, 0)).collect();
    let only = specs.iter().position(|spec| Some(spec.name.as_str()) == only);
    let mut columns = Columns { role, specs, readers, only, unknown: None, budget: Budget::new(limit) };

    let (mut reader, mut form) = (Reader::new(body), None);
    reader.fields(|reader, key| match key {
        "signature_name" => check_signature_name(&reader.string().map_err(|e| e.in_tensor("key", key))?),
        _ if key != row_key && key != columnar_key => reader.skip(),
        _ if form.is_some() => Err(one_of_two()),
        _ if key == row_key => {
            form = Some(Form::Row);
            columns.read_rows(reader, row_key)
        }
        _ => {
            form = Some(Form::Columnar);
            columns.read_entry(reader, 0).map(drop)
        }
    })?;
    reader.end()?;
    let form = form.ok_or_else(one_of_two)?;
    Ok((columns.finish(form, is_strict)?, form))
}

/// One reader for each tensor in the signature.
struct Columns<'a> {
    role: &'static str,
    specs: &'a [TensorSpec],
    readers: Vec<TensorReader>,
    /// The tensor that an entry without names stands for.
    only: Option<usize>,
    /// The first name that the signature lacks.
    unknown: Option<String>,
    budget: Budget,
}

impl Columns<'_> {
    fn read_rows(&mut self, reader: &mut Reader<'_>, key: &str) -> Result<()> {
        let (mut rows, mut first_named) = (0, None);
        reader.array(|reader| {
            let named = self.read_entry(reader, rows)?;
            rows += 1;
            if *first_named.get_or_insert(named) != named {
                return Err(invalid(format_args!(
                    "`{key}` mixes objects and bare values; use one or the other"
                )));
            }
            let differs = |reader: &TensorReader| ![0, rows].contains(&reader.values());
            match self.readers.iter().position(differs) {
                Some(at) => {
                    Err(invalid(format_args!("`{}` must be in all of `{key}` or none", self.specs[at].name)))
                }
                None => Ok(()),
            }
        })?;
        if rows == 0 { Err(invalid(format_args!("`{key}` is empty"))) } else { Ok(()) }
    }

    /// Reads an object of named values or one bare value, and says whether it was named.
    fn read_entry(&mut self, reader: &mut Reader<'_>, earlier_entries: usize) -> Result<bool> {
        let bare = self.only.filter(|&only| {
            reader.peek() != Some(b'{')
                || (self.specs[only].datatype == DataType::String && is_base64(reader))
        });
        if let Some(only) = bare {
            return self.read_value(reader, only).map(|()| false);
        }
        if reader.peek() != Some(b'{') {
            return Err(reader.unexpected(format_args!("an object that names each {}", self.role)));
        }
        reader.object(|reader, name| match self.specs.iter().position(|spec| spec.name == name) {
            Some(at) if self.readers[at].values() > earlier_entries => {
                Err(SignatureError::RepeatedInput { name: name.into() }.into())
            }
            Some(at) => self.read_value(reader, at),
            None => {
                self.unknown.get_or_insert_with(|| name.into());
                reader.skip()
            }
        })?;
        Ok(true)
    }

    fn read_value(&mut self, reader: &mut Reader<'_>, at: usize) -> Result<()> {
        let read = self.readers[at].read(reader, &mut self.budget);
        read.map_err(|error| error.in_tensor(self.role, &self.specs[at].name))
    }

    fn finish(self, form: Form, is_strict: bool) -> Result<Vec<(String, Tensor)>> {
        // TF Serving ignores an unknown name in columnar form. That is safe unless it may be a misspelling.
        let all_given = self.readers.iter().all(|reader| reader.values() > 0);
        if let Some(name) = self.unknown.filter(|_| is_strict || form == Form::Row || !all_given) {
            return Err(SignatureError::unknown(self.role, &name, self.specs).into());
        }
        let given = self.specs.iter().zip(self.readers).filter(|(_, reader)| reader.values() > 0);
        given
            .map(|(spec, reader)| {
                let tensor = if form == Form::Row { reader.into_rows() } else { reader.into_value() }?;
                Ok((spec.name.clone(), supply_last_axis(spec, tensor)?))
            })
            .collect()
    }
}

fn is_base64(reader: &Reader<'_>) -> bool {
    let mut ahead = reader.clone();
    ahead.eat(b"{") && ahead.string().is_ok_and(|key| key == "b64")
}

/// Adds a missing last axis of size 1. Converters give a column the shape `[N, 1]`, and people send a flat list.
fn supply_last_axis(spec: &TensorSpec, tensor: Tensor) -> Result<Tensor> {
    if spec.dims().get(tensor.shape().len()..) != Some(&[Dim::Fixed(1)]) {
        return Ok(tensor);
    }
    let shape = [tensor.shape(), &[1]].concat();
    Ok(tensor.reshape(&shape)?)
}

fn encode(direction: Direction, form: Form, mut tensors: Vec<(&str, Tensor)>) -> Result<Vec<u8>> {
    for (name, tensor) in &tensors {
        let arrays: usize = tensor.shape().iter().take_while(|&&dim| dim > 0).product();
        if tensor.is_empty() && arrays > MAX_EMPTY_ARRAYS {
            let problem =
                invalid(format_args!("shape {:?} is too many empty arrays to write", tensor.shape()));
            return Err(problem.in_tensor(direction.role, name));
        }
    }
    let mut out = Vec::with_capacity(64 + tensors.iter().map(|(_, tensor)| 12 * tensor.len()).sum::<usize>());
    out.push(b'{');
    write_string(&mut out, if form == Form::Row { direction.row_key } else { direction.columnar_key });
    out.push(b':');
    match form {
        Form::Columnar => write_entry(&mut out, &mut tensors, |tensor| Ok((tensor.clone(), 0)))?,
        Form::Row => write_list(&mut out, b"[]", 0..common_rows(direction.role, &tensors)?, |out, _| {
            write_entry(out, &mut tensors, |tensor| Ok((tensor.take_rows(1)?, 1)))
        })?,
    }
    out.push(b'}');
    Ok(out)
}

fn common_rows(role: &str, tensors: &[(&str, Tensor)]) -> Result<usize> {
    let rows = tensors.first().and_then(|(_, tensor)| tensor.rows());
    match tensors.iter().find(|(_, tensor)| tensor.rows().is_none() || tensor.rows() != rows) {
        None => Ok(rows.unwrap_or(0)),
        Some((name, tensor)) => Err(invalid(format_args!(
            "{role} `{name}` has shape {:?}, but the row form needs one first axis on every {role}; \
             send `inputs` in place of `instances`",
            tensor.shape()
        ))),
    }
}

/// `part` gives what to write of each tensor, and how many of its axes to leave out.
fn write_entry(
    out: &mut Vec<u8>,
    tensors: &mut [(&str, Tensor)],
    part: impl Fn(&mut Tensor) -> Result<(Tensor, usize)>,
) -> Result<()> {
    let write_value = |out: &mut Vec<u8>, (name, tensor): &mut (&str, Tensor)| {
        let (part, skipped) = part(tensor)?;
        let writer = ElementWriter { strings: Strings::OrBase64, always_base64: name.ends_with("_bytes") };
        writer.write(out, &part, &part.shape()[skipped..])
    };
    match tensors {
        [only] => write_value(out, only),
        _ => write_list(out, b"{}", tensors, |out, named| {
            write_string(out, named.0);
            out.push(b':');
            write_value(out, named)
        }),
    }
}
