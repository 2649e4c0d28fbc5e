//! What a request got when it was sent alone, and whether a later reply is the same.

use bytes::Bytes;
use jitney_tensor::{DataType, Tensor, bf16, f16};

use crate::client::Outputs;

/// A different batch size changes the order of additions. These tolerances allow for that, and for a GPU's TF32.
const TOLERANCE: f64 = 1e-3;
const TOLERANCE_16_BIT: f64 = 2e-2;

pub struct Answer {
    /// A reply with exactly these bytes need not be decoded.
    pub body: Bytes,
    pub outputs: Outputs,
    /// How far each output's floats may be off.
    margins: Vec<f64>,
}

impl Answer {
    /// `tolerance` is a share of each output's largest value. Against the value itself, rounding near zero
    /// would be an error, and against a fixed margin, a model with small outputs could never be wrong.
    pub fn new(body: Bytes, outputs: Outputs, tolerance: Option<f64>) -> Self {
        let margin = |(_, tensor): &(String, Tensor)| {
            let default = if tensor.datatype().size() == Some(2) { TOLERANCE_16_BIT } else { TOLERANCE };
            let largest = floats(tensor).filter(|value| value.is_finite()).map(f64::abs).fold(0.0, f64::max);
            tolerance.unwrap_or(default) * largest
        };
        Self { body, margins: outputs.iter().map(margin).collect(), outputs }
    }

    /// The most memory that it holds.
    pub fn size(&self) -> usize {
        self.body.len() + self.outputs.iter().map(|(_, tensor)| tensor.bytes().len()).sum::<usize>()
    }

    /// The first way in which `outputs` are not this answer.
    pub fn difference<'a>(&'a self, outputs: &'a Outputs) -> Option<Difference<'a>> {
        if !outputs.iter().map(|(name, _)| name).eq(self.outputs.iter().map(|(name, _)| name)) {
            return Some(Difference::Names);
        }
        let mut pairs = self.outputs.iter().zip(outputs).zip(&self.margins);
        pairs.find_map(|(((name, alone), (_, found)), &margin)| {
            let are_floats = match (alone.datatype(), found.datatype()) {
                // Go and JavaScript write the float 1.0 as `1`.
                (DataType::I64, DataType::F64) | (DataType::F64, DataType::I64) => true,
                (one, other) => one == other && one.is_float(),
            };
            if !are_floats || alone.shape() != found.shape() {
                return (alone != found).then_some(Difference::Tensor { name, alone, found });
            }
            let agree = |a: f64, b: f64| a == b || (a - b).abs() <= margin || (a.is_nan() && b.is_nan());
            let (index, (alone, found)) =
                floats(alone).zip(floats(found)).enumerate().find(|&(_, (a, b))| !agree(a, b))?;
            Some(Difference::Float { name, index, alone, found })
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Difference<'a> {
    #[error("the reply has other outputs than it had alone")]
    Names,
    #[error("`{name}` is {found:?}, but was {alone:?} alone")]
    Tensor { name: &'a str, alone: &'a Tensor, found: &'a Tensor },
    #[error("element {index} of `{name}` is {found:.5e}, but was {alone:.5e} alone")]
    Float { name: &'a str, index: usize, alone: f64, found: f64 },
}

/// The elements of a tensor that may hold floats. Any other tensor has none.
fn floats(tensor: &Tensor) -> impl Iterator<Item = f64> {
    let datatype = tensor.datatype();
    tensor.bytes().chunks_exact(datatype.min_size()).map_while(move |bytes| {
        Some(match datatype {
            DataType::F32 => f32::from_le_bytes(bytes.try_into().ok()?).into(),
            DataType::F64 => f64::from_le_bytes(bytes.try_into().ok()?),
            DataType::F16 => f16::from_le_bytes(bytes.try_into().ok()?).into(),
            DataType::Bf16 => bf16::from_le_bytes(bytes.try_into().ok()?).into(),
            DataType::I64 => i64::from_le_bytes(bytes.try_into().ok()?) as f64,
            _ => return None,
        })
    })
}

#[cfg(test)]
mod tests {
    use jitney_tensor::Element;

    use super::*;
    use crate::client::{Protocol, Reply};

    fn same<T: Element>(alone: &[T], found: &[T], tolerance: Option<f64>) -> bool {
        let outputs = |values: &[T]| vec![("y".into(), Tensor::new(&[values.len()], values.into()).unwrap())];
        Answer::new(Bytes::new(), outputs(alone), tolerance).difference(&outputs(found)).is_none()
    }

    #[test]
    fn floats_may_differ_by_rounding_only() {
        const INFINITY: f32 = f32::INFINITY;
        let cases: [(&str, &[f32], &[f32], bool); 8] = [
            ("rounding near zero", &[5.0, 1e-7], &[5.0001, -1e-7], true),
            ("a real difference", &[5.0, 1.0], &[5.0, 1.01], false),
            ("small outputs", &[1e-9, 2e-9], &[2e-9, 1e-9], false),
            ("the same non-numbers", &[f32::NAN, INFINITY], &[f32::NAN, INFINITY], true),
            ("a new NaN", &[1.0], &[f32::NAN], false),
            ("an infinity excuses nothing", &[INFINITY, 1.0], &[INFINITY, 2.0], false),
            ("padding left in", &[1.0], &[1.0, 0.0], false),
            ("nothing", &[], &[], true),
        ];
        for (name, alone, found, expected) in cases {
            assert_eq!(same(alone, found, None), expected, "{name}");
        }
        assert!(same(&[5.0, 1.0], &[5.0, 1.01], Some(0.01)));
        assert!(same(&[f16::ONE], &[f16::from_f32(1.004)], None));
    }

    #[test]
    fn replies_of_any_form_may_differ_by_rounding_only() {
        let ranking = r#"[{"index": 0, "score": 0.50001}, {"index": 1, "score": 0.5}]"#;
        let labels = r#"[{"label": "a", "score": 0.9}, {"label": "b", "score": 0.1}]"#;
        let cases = [
            (
                "rounding, and the keys' order",
                r#"{"a": [1.0, 2.5], "b": 1}"#,
                r#"{"b":1,"a":[1,2.5001]}"#,
                true,
            ),
            ("a real difference", "[1.0, 2.5]", "[1.0, 2.6]", false),
            ("a large field excuses no other", r#"{"a": 1e6, "b": 0.5}"#, r#"{"a": 1e6, "b": 0.6}"#, false),
            ("whole numbers", "[30000]", "[30001]", false),
            ("a hash", "[18000000000000000000]", "[18000000000000000001]", false),
            ("a float that is written whole", "[1]", "[0.9999999]", true),
            ("the same, under load", "[0.9999999]", "[1]", true),
            ("another float than that", "[1]", "[0.9]", false),
            ("floats beside a null", "[null, 0.5]", "[null, 0.5000001]", true),
            ("a new null", "[0.1, 0.5]", "[null, 0.5]", false),
            ("swapped rows", "[[0.1], [0.9]]", "[[0.9], [0.1]]", false),
            ("a value in another row", "[[0.1, 0.2], [0.3]]", "[[0.1], [0.2, 0.3]]", false),
            ("a near tie", ranking, r#"[{"index": 1, "score": 0.50001}, {"index": 0, "score": 0.5}]"#, true),
            (
                "swapped labels",
                labels,
                r#"[{"label": "b", "score": 0.9}, {"label": "a", "score": 0.1}]"#,
                false,
            ),
            ("an ignored key", r#"{"a": {"id": "x"}, "b": 1}"#, r#"{"a": {"id": "y"}, "b": 1}"#, true),
            ("another key", r#"{"name": "x"}"#, r#"{"name": "y"}"#, false),
            ("a number as text", "[1]", r#"["1"]"#, false),
            ("the same bytes", "cat", "cat", true),
            ("other bytes", "cat", "dog", false),
        ];
        let outputs = |body: &'static str| {
            let reply = Reply { body: body.into(), ..Reply::default() };
            Protocol::Raw.decode(&reply, &[], &["id".into()]).unwrap()
        };
        for (name, alone, found, expected) in cases {
            let answer = Answer::new(Bytes::new(), outputs(alone), None);
            assert_eq!(answer.difference(&outputs(found)).is_none(), expected, "{name}");
        }
    }

    #[test]
    fn integers_are_exact() {
        assert!(same(&[i64::MAX], &[i64::MAX], None));
        assert!(!same(&[i64::MAX], &[i64::MAX - 1], Some(0.5)));
    }
}
