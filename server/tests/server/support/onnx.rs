//! Writes small ONNX files from text, so that each test shows its model.
//!
//! ```text
//! input x FP32[N,2]        a size, a name for a free dimension, `[]` for a scalar or `[?]` for any rank
//! const two FP32 2         the value is JSON
//! y = Mul(x, two) axis=1   attributes are integers, floats, lists of integers or strings
//! output y FP32[N,2]
//! output_map z _           a list of maps from strings to floats
//! external w 2 w.bin       that many floats, in another file
//! z = If(c) body=@name     a subgraph, whose lines follow a line `graph name` after the model's own
//! z = local.F(x)           a function from `x` to `y`, whose nodes follow a line `function F`
//! ```

use std::collections::BTreeMap;

use jitney_tensor::{DataType, Tensor};
use prost::encoding::{bytes, float, int64};

/// A protobuf message, written field by field with the numbers of `onnx.proto`.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn int(mut self, field: u32, value: i64) -> Self {
        int64::encode(field, &value, &mut self.0);
        self
    }

    fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn message() -> Message {
    Message::default()
}

/// The lines under each heading. The model's own have an empty one.
type Sections<'a> = BTreeMap<&'a str, Vec<&'a str>>;

pub fn compile(text: &str) -> Vec<u8> {
    let (mut sections, mut heading) = (Sections::from([("", Vec::new())]), "");
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.starts_with("graph ") || line.starts_with("function ") {
            true => heading = line,
            false => sections.entry(heading).or_default().push(line),
        }
    }
    let opset = |domain, version| message().bytes(1, domain).int(2, version);
    let mut model = message().int(1, 8).bytes(7, graph("", &sections));
    for (domain, version) in [("", 17), (ML, 3), ("local", 1), ("com.microsoft", 1)] {
        model = model.bytes(8, opset(domain, version));
    }
    for (heading, lines) in &sections {
        let Some(name) = heading.strip_prefix("function ") else { continue };
        let function =
            message().bytes(1, name).bytes(4, "x").bytes(5, "y").bytes(9, opset("", 17)).bytes(10, "local");
        model = model.bytes(
            25,
            lines.iter().fold(function, |function, line| function.bytes(7, node(line, &sections))),
        );
    }
    model.0
}

fn graph(heading: &str, sections: &Sections<'_>) -> Message {
    sections[heading].iter().fold(message().bytes(2, "test"), |graph, line| {
        match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["input", name, kind] => graph.bytes(11, value_info(name, kind)),
            ["output", name, kind] => graph.bytes(12, value_info(name, kind)),
            ["output_map", name, _] => graph.bytes(12, list_of_maps(name)),
            ["external", name, place] => graph.bytes(5, external(name, place)),
            ["const", name, value] => graph.bytes(5, initializer(name, &super::tensor(value))),
            _ => graph.bytes(1, node(line, sections)),
        }
    })
}

const ML: &str = "ai.onnx.ml";

fn list_of_maps(name: &str) -> Message {
    let float = message().bytes(1, message().int(1, element_type(DataType::F32)));
    let map = message().bytes(5, message().int(1, element_type(DataType::String)).bytes(2, float));
    message().bytes(1, name).bytes(2, message().bytes(4, message().bytes(1, map)))
}

fn external(name: &str, place: &str) -> Message {
    let (count, file) = place.split_once(' ').unwrap();
    let tensor = message().int(1, count.parse().unwrap()).int(2, element_type(DataType::F32)).bytes(8, name);
    tensor.bytes(13, message().bytes(1, "location").bytes(2, file)).int(14, 1)
}

fn element_type(datatype: DataType) -> i64 {
    let order = "- FP32 UINT8 INT8 UINT16 INT16 INT32 INT64 BYTES BOOL FP16 FP64 UINT32 UINT64 - - BF16";
    order.split(' ').position(|name| name == datatype.name()).unwrap() as i64
}

fn value_info(name: &str, kind: &str) -> Message {
    let (datatype, dims) = kind.trim_end_matches(']').split_once('[').unwrap();
    let dim = |dim: &str| dim.parse().map_or_else(|_| message().bytes(2, dim), |size| message().int(1, size));
    let shape = dims.split_terminator(',').fold(message(), |shape, text| shape.bytes(1, dim(text)));
    let tensor = message().int(1, element_type(datatype.parse().unwrap()));
    let tensor = if dims == "?" { tensor } else { tensor.bytes(2, shape) };
    message().bytes(1, name).bytes(2, message().bytes(1, tensor))
}

fn initializer(name: &str, tensor: &Tensor) -> Message {
    let proto = tensor.shape().iter().fold(message(), |proto, &dim| proto.int(1, dim as i64));
    proto.int(2, element_type(tensor.datatype())).bytes(8, name).bytes(9, tensor.bytes())
}

fn node(line: &str, sections: &Sections<'_>) -> Message {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (operator, call) = call.split_once('(').unwrap();
    let domain = if ["ZipMap", "LabelEncoder"].contains(&operator) { ML } else { "" };
    let (domain, operator) = operator.rsplit_once('.').unwrap_or((domain, operator));
    let (inputs, attributes) = call.split_once(')').unwrap();
    let node = inputs.split_terminator(',').fold(message(), |node, input| node.bytes(1, input.trim()));
    let node = outputs.split(',').fold(node, |node, output| node.bytes(2, output.trim())).bytes(4, operator);
    let node = node.bytes(7, domain);
    attributes.split_whitespace().fold(node, |node, text| node.bytes(5, attribute(text, sections)))
}

fn attribute(text: &str, sections: &Sections<'_>) -> Message {
    let (name, value) = text.split_once('=').unwrap();
    let mut attribute = message().bytes(1, name);
    if let Some(name) = value.strip_prefix('@') {
        attribute.bytes(6, graph(&format!("graph {name}"), sections)).int(20, 5)
    } else if let Ok(integer) = value.parse() {
        attribute.int(3, integer).int(20, 2)
    } else if let Ok(number) = value.parse() {
        float::encode(2, &number, &mut attribute.0);
        attribute.int(20, 1)
    } else if let Ok(integers) = serde_json::from_str::<Vec<i64>>(value) {
        integers.into_iter().fold(attribute, |attribute, integer| attribute.int(8, integer)).int(20, 7)
    } else if let Ok(strings) = serde_json::from_str::<Vec<String>>(value) {
        strings.into_iter().fold(attribute, |attribute, string| attribute.bytes(9, string)).int(20, 8)
    } else if let Ok(datatype) = value.parse() {
        attribute.int(3, element_type(datatype)).int(20, 2)
    } else {
        attribute.bytes(4, value).int(20, 3)
    }
}
