//! The messages of `onnx.proto`, with short ways to read them.

use std::collections::HashMap;

include!(concat!(env!("OUT_DIR"), "/onnx.rs"));

/// The numbers that ONNX gives to element types.
pub mod element {
    pub const FLOAT: i32 = 1;
    pub const UINT8: i32 = 2;
    pub const INT8: i32 = 3;
    pub const INT16: i32 = 5;
    pub const INT32: i32 = 6;
    pub const INT64: i32 = 7;
    pub const BOOL: i32 = 9;
    pub const FLOAT16: i32 = 10;
    pub const DOUBLE: i32 = 11;
    pub const BFLOAT16: i32 = 16;

    /// Booleans count as integers.
    pub fn is_integer(element: i32) -> bool {
        matches!(element, UINT8..=INT64 | BOOL | 12 | 13)
    }
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Graph {
    /// The initializers and the outputs of `Constant` nodes, by name.
    pub fn constants(&self) -> HashMap<&[u8], &Tensor> {
        let nodes = self.nodes.iter().filter(|node| node.operator() == "Constant");
        let of_nodes =
            nodes.filter_map(|node| Some((node.output(0), node.attribute("value")?.tensor.as_deref()?)));
        of_nodes.chain(self.initializers.iter().map(|tensor| (tensor.name(), tensor))).collect()
    }
}

impl Node {
    pub fn operator(&self) -> &str {
        str::from_utf8(self.op_type()).unwrap_or_default()
    }

    /// Whether its operator is in a list that is separated by spaces.
    pub fn is_one_of(&self, operators: &str) -> bool {
        let operator = self.operator();
        operators.split_ascii_whitespace().any(|listed| listed == operator)
    }

    /// The name is empty if the node has no such input.
    pub fn input(&self, at: usize) -> &[u8] {
        self.inputs.get(at).map_or(&[], |name| name)
    }

    pub fn output(&self, at: usize) -> &[u8] {
        self.outputs.get(at).map_or(&[], |name| name)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name() == name.as_bytes())
    }

    /// The value of an attribute that is an integer or a list of them.
    pub fn integers(&self, name: &str) -> Vec<i64> {
        self.attribute(name).map_or(Vec::new(), |it| it.integer.iter().chain(&it.integers).copied().collect())
    }

    /// The branches of an `If`, or the body of a loop.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .flat_map(|attribute| attribute.graph.as_deref().into_iter().chain(&attribute.graphs))
    }
}

impl Tensor {
    /// The values of an INT64 tensor.
    pub fn integers(&self) -> Vec<i64> {
        let raw = self.raw_data().as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
        raw.chain(self.int64s.iter().copied()).collect()
    }

    /// The values of a tensor of a common type. There are none for other types, or if they are in another file.
    pub fn numbers(&self) -> Vec<f64> {
        let raw = self.raw_data();
        let int32s = self.int32s.iter().map(|&value| f64::from(value));
        match self.element_type() {
            element::INT64 => self.integers().into_iter().map(|value| value as f64).collect(),
            element::INT32 => decode(raw, i32::from_le_bytes).chain(int32s).collect(),
            element::BOOL => decode(raw, u8::from_le_bytes).chain(int32s).collect(),
            element::FLOAT => {
                decode(raw, f32::from_le_bytes).chain(self.floats.iter().map(|&it| it.into())).collect()
            }
            element::DOUBLE => decode(raw, f64::from_le_bytes).chain(self.doubles.iter().copied()).collect(),
            _ => Vec::new(),
        }
    }
}

fn decode<const N: usize, T: Into<f64>>(raw: &[u8], read: fn([u8; N]) -> T) -> impl Iterator<Item = f64> {
    raw.as_chunks().0.iter().map(move |&bytes| read(bytes).into())
}

impl Value {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.kind.as_ref()?.tensor.as_ref()
    }

    pub fn tensor_type_mut(&mut self) -> Option<&mut TensorType> {
        self.kind.as_mut()?.tensor.as_mut()
    }
}

impl Attribute {
    pub fn of_integer(name: &'static str, value: i64) -> Self {
        Self { name: Some(name.into()), kind: Some(2), integer: Some(value), ..Self::default() }
    }

    pub fn of_text(name: &'static str, value: &'static str) -> Self {
        Self { name: Some(name.into()), kind: Some(3), string: Some(value.into()), ..Self::default() }
    }

    pub fn of_integers(name: &'static str, values: &[i64]) -> Self {
        Self { name: Some(name.into()), kind: Some(7), integers: values.into(), ..Self::default() }
    }
}
