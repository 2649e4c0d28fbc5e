//! Which of a model's inputs gets what of a text's tokens.

use jitney_tensor::{DataType, Dim, Signature, Tensor, TensorSpec, numbers::from_f64};

use super::{Obstacle, tokenizer::Tokens};

pub(super) struct Feed {
    /// In the signature's order.
    inputs: Vec<(Role, DataType)>,
    /// Of a model that was exported for one length, which every text is padded to.
    pub fixed_length: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Ids,
    Mask,
    Types,
    Positions,
}

impl Feed {
    pub fn new(signature: &Signature) -> Result<Self, Obstacle> {
        let role = |spec: &TensorSpec| match spec.name.as_str() {
            _ if spec.dims().len() != 2 || spec.datatype == DataType::String => None,
            "input_ids" => Some(Role::Ids),
            "attention_mask" | "input_mask" => Some(Role::Mask),
            "token_type_ids" | "segment_ids" => Some(Role::Types),
            "position_ids" => Some(Role::Positions),
            _ => None,
        };
        let ids = signature.inputs.iter().find(|spec| role(spec) == Some(Role::Ids));
        let ids = ids.ok_or_else(|| {
            Obstacle::Unsuited("it has no input `input_ids` for a tokenizer to fill".into())
        })?;
        let input = |spec: &TensorSpec| match role(spec) {
            Some(role) => Ok((role, spec.datatype)),
            None => {
                Err(Obstacle::Unsuited(format!("no tokenizer gives its input {spec}; see `captured_inputs`")))
            }
        };
        Ok(Self {
            inputs: signature.inputs.iter().map(input).collect::<Result<_, _>>()?,
            fixed_length: if let Dim::Fixed(length) = ids.dims()[1] { Some(length) } else { None },
        })
    }

    /// One row for each input.
    pub fn tensors(&self, Tokens { ids, types }: &Tokens, pad_id: u32) -> Vec<Tensor> {
        let length = self.fixed_length.unwrap_or(ids.len());
        let tensor = |&(role, datatype): &(Role, DataType)| {
            let value = |at: usize| match role {
                Role::Ids => ids.get(at).copied().unwrap_or(pad_id),
                Role::Mask => (at < ids.len()).into(),
                Role::Types => types.get(at).copied().unwrap_or(0),
                Role::Positions => at as u32,
            };
            from_f64(datatype, &[1, length], (0..length).map(value).map(f64::from))
                .expect("there is a value for each position")
        };
        self.inputs.iter().map(tensor).collect()
    }
}
