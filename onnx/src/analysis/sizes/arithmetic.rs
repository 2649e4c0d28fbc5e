//! Operators that work on each element by itself.

use super::{
    fact::{Fact, Leak, Shape},
    size::{Size, UNKNOWN},
    step::{Step, broadcast},
};
use crate::graph::messages::element;

/// Their values are not worked out. The output has the shape of the inputs, broadcast together.
const OTHER_ELEMENTWISE: &str = "Acos Asin Atan BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Celu Cos Cosh \
    Elu Erf HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mean Mish PRelu Selu Sigmoid Sin Sinh Softplus Softsign \
    Swish Tan Tanh ThresholdedRelu";
const GIVE_BOOLEANS: &str = "And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Xor";
/// These put a step or a bend into a size.
const THRESHOLDS: &str =
    "Abs Ceil Clip Floor Greater GreaterOrEqual Less LessOrEqual Max Min Mod Relu Round Sign";

impl Step<'_> {
    pub fn arithmetic(&self) -> Option<Fact> {
        let operands = match self.node.operator() {
            "CastLike" => self.inputs.get(..1)?,
            _ => &self.inputs[..],
        };
        let padding: Vec<_> = operands.iter().map(|it| it.single().unwrap_or(&it.padding)).collect();
        let padding =
            self.evaluate(&padding).or(self.node.is_one_of(OTHER_ELEMENTWISE).then_some(UNKNOWN))?;

        let given = || (0..operands.len()).filter_map(|at| self.input(at));
        let dims = given().try_fold(Vec::new(), |dims, operand| Some(broadcast(&dims, operand.dims()?)));
        let shape = dims.map_or(Shape::UnknownRank { varies: given().any(Fact::shape_varies) }, Shape::Dims);
        let mut output = Fact { padding, is_integer: self.gives_integers(), ..Fact::shaped(shape) };
        output.values = output.count().and_then(|count| self.evaluate_lists(operands, count));
        output.largest = self.largest(operands);

        let hides_a_threshold = output.values.iter().flatten().any(|it| it.varies() && it.is_unknown())
            && self.node.is_one_of(THRESHOLDS);
        Some(output.leaking(Leak::when(hides_a_threshold, self.node)))
    }

    fn evaluate_lists(&self, operands: &[&Fact], count: usize) -> Option<Vec<Size>> {
        let element = |at: usize| {
            let operand = |input: usize| match self.input(input).map(Fact::list) {
                None => Some(&UNKNOWN),
                Some(Some([only])) => Some(only),
                Some(list) => list.filter(|list| list.len() == count)?.get(at),
            };
            self.evaluate(&(0..operands.len()).map(operand).collect::<Option<Vec<_>>>()?)
        };
        (0..count).map(element).collect()
    }

    /// Positions keep their order when they are cast or shifted.
    fn largest(&self, operands: &[&Fact]) -> Option<Size> {
        match (self.node.operator(), operands) {
            ("Cast" | "CastLike", [positions]) => self.evaluate(&[positions.largest.as_ref()?]),
            ("Add", [shift, positions]) if positions.largest.is_some() => {
                self.evaluate(&[shift.single()?, positions.largest.as_ref()?])
            }
            ("Add" | "Sub", [positions, shift]) => {
                self.evaluate(&[positions.largest.as_ref()?, shift.single()?])
            }
            _ => None,
        }
    }

    fn gives_integers(&self) -> bool {
        let is_integer = |at: usize| self.inputs.get(at).is_some_and(|input| input.is_integer);
        match self.node.operator() {
            "Cast" => element::is_integer(self.integer("to", 0) as i32),
            "CastLike" | "Where" => is_integer(1),
            _ => self.node.is_one_of(GIVE_BOOLEANS) || is_integer(0),
        }
    }

    /// One element of the output. `None` if this is no operator that is worked out.
    fn evaluate(&self, operands: &[&Size]) -> Option<Size> {
        let (operator, is_integer) = (self.node.operator(), self.gives_integers());
        let round = |value: f64| if is_integer { value.trunc() } else { f64::from(value as f32) };
        let unary = |rule: fn(f64) -> f64, a| Size::apply([a], |[a]| round(rule(a)));
        Some(match (operator, operands) {
            ("Where", [Size::Fixed(condition), yes, no]) => {
                Size::clone(if *condition != 0.0 { yes } else { no })
            }
            ("Where", &[condition, yes, no]) => {
                Size::apply(
                    [condition, yes, no],
                    |[condition, yes, no]| if condition != 0.0 { yes } else { no },
                )
            }
            ("Mul" | "And", [Size::Fixed(0.0), _] | [_, Size::Fixed(0.0)]) => Size::Fixed(0.0),
            ("Cast", &[a]) => match self.integer("to", 0) as i32 {
                element::BOOL => unary(|a| f64::from(a != 0.0), a),
                // These round a large size to another, so a threshold would not be where it seems.
                element::FLOAT16 | element::BFLOAT16 if a.varies() => Size::unknown_from([a]),
                // These wrap a large size around.
                element::UINT8..=element::INT16 if a.varies() => Size::unknown_from([a]),
                _ => unary(|a| a, a),
            },
            ("Clip", &[a, ..]) => {
                let bound = |at: usize, name: &str, none: f64| match self.input(at) {
                    Some(_) => operands[at].clone(),
                    None => Size::Fixed(self.node.attribute(name).map_or(none, |it| it.float().into())),
                };
                let (least, most) = (bound(1, "min", f64::NEG_INFINITY), bound(2, "max", f64::INFINITY));
                Size::apply([a, &least, &most], |[a, least, most]| a.max(least).min(most))
            }
            (_, &[a]) if let Some(rule) = unary_rule(operator) => unary(rule, a),
            (_, [first, rest @ ..]) => {
                let rule = binary_rule(operator, self.integer("fmod", 0) == 1)?;
                rest.iter().fold(Size::clone(first), |a, b| Size::apply([&a, b], |[a, b]| round(rule(a, b))))
            }
            _ => return None,
        })
    }
}

fn unary_rule(operator: &str) -> Option<fn(f64) -> f64> {
    Some(match operator {
        "Abs" => f64::abs,
        "CastLike" => |a| a,
        "Ceil" => f64::ceil,
        "Cos" => f64::cos,
        "Exp" => f64::exp,
        "Floor" => f64::floor,
        "IsInf" => |a| f64::from(a.is_infinite()),
        "IsNaN" => |a| f64::from(a.is_nan()),
        "Log" => f64::ln,
        "Neg" => |a| -a,
        "Not" => |a| f64::from(a == 0.0),
        "Reciprocal" => f64::recip,
        "Relu" => |a| a.max(0.0),
        "Round" => f64::round_ties_even,
        "Sign" => |a| f64::from(a > 0.0) - f64::from(a < 0.0),
        "Sin" => f64::sin,
        "Sqrt" => f64::sqrt,
        _ => return None,
    })
}

fn binary_rule(operator: &str, is_fmod: bool) -> Option<fn(f64, f64) -> f64> {
    Some(match operator {
        "Add" | "Sum" => |a, b| a + b,
        "And" => |a, b| f64::from(a != 0.0 && b != 0.0),
        "Div" => |a, b| a / b,
        "Equal" => |a, b| f64::from(a == b),
        "Greater" => |a, b| f64::from(a > b),
        "GreaterOrEqual" => |a, b| f64::from(a >= b),
        "Less" => |a, b| f64::from(a < b),
        "LessOrEqual" => |a, b| f64::from(a <= b),
        "Max" => f64::max,
        "Min" => f64::min,
        "Mod" if is_fmod => |a, b| a % b,
        "Mod" => |a, b| a - b * (a / b).floor(),
        "Mul" => |a, b| a * b,
        "Or" => |a, b| f64::from(a != 0.0 || b != 0.0),
        "Pow" => f64::powf,
        "Sub" => |a, b| a - b,
        "Xor" => |a, b| f64::from((a != 0.0) != (b != 0.0)),
        _ => return None,
    })
}
