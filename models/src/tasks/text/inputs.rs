//! Fills each of a model's inputs from a text's tokens.

use jitney_tensor::{DataType, Dim, Tensor, TensorSpec, numbers::from_f64};

use super::{
    choice::NoText,
    files::Files,
    tokenizer::{Tokenizer, Tokens},
};

pub(super) struct Inputs {
    /// In the signature's order.
    inputs: Vec<(TensorSpec, Role)>,
    /// The length that every text is padded to, if the model was exported or trained for just one.
    pub padded_length: Option<usize>,
    pad_id: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Ids,
    Mask,
    Types,
    Positions,
    /// Positions that count from just past the padding token's id, and skip that token.
    PositionsPast(u32),
    Constant(u32),
    /// A decoder's keys or values for the tokens before the text, of which there are none.
    EmptyCache {
        heads: usize,
        head_size: usize,
    },
}

impl Inputs {
    /// The model's `input_ids`. Without one, no file needs to be fetched.
    pub fn ids(specs: &[TensorSpec]) -> Result<&TensorSpec, NoText> {
        let ids = specs.iter().find(|spec| spec.name == "input_ids" && is_matrix(spec));
        ids.ok_or_else(|| NoText::NotATextModel("it has no input `input_ids` for a tokenizer to fill".into()))
    }

    pub fn new(specs: &[TensorSpec], files: &Files, tokenizer: &Tokenizer) -> Result<Self, NoText> {
        let input = |spec: &TensorSpec| match role(spec, files) {
            Some(role) => Ok((spec.clone(), role)),
            None => {
                Err(NoText::Refused(format!("no tokenizer gives its input {spec}; see `captured_inputs`")))
            }
        };
        let inputs: Vec<_> = specs.iter().map(input).collect::<Result<_, _>>()?;
        let has_mask = inputs.iter().any(|(_, role)| *role == Role::Mask);
        let fixed = if let Dim::Fixed(length) = Self::ids(specs)?.dims()[1] { Some(length) } else { None };
        let padded_length = padded_length(fixed, has_mask, files, tokenizer).map_err(NoText::Refused)?;

        let pad_id = tokenizer.pad_id.or(files.size(&["pad_token_id"]).map(|id| id as u32));
        if pad_id.is_none() && padded_length.is_some() && !has_mask {
            return Err(NoText::Refused("it needs padding, and its files name no `pad_token`".into()));
        }
        Ok(Self { inputs, padded_length, pad_id: pad_id.unwrap_or(0) })
    }

    pub fn position_of_ids(&self) -> usize {
        self.inputs.iter().position(|(_, role)| *role == Role::Ids).expect("`new` found the ids")
    }

    /// One row for each input.
    pub fn fill(&self, Tokens { ids, types }: &Tokens) -> Vec<(String, Tensor)> {
        let length = self.padded_length.unwrap_or(ids.len());
        let id = |at: usize| ids.get(at).copied().unwrap_or(self.pad_id);
        let tensor = |spec: &TensorSpec, role| {
            let mut real_tokens = 0;
            let value = |at: usize| match role {
                Role::Ids => id(at),
                Role::Mask => (at < ids.len()).into(),
                Role::Types => types.get(at).copied().unwrap_or(0),
                Role::Positions => at as u32,
                Role::PositionsPast(pad_id) if id(at) == pad_id => pad_id,
                Role::PositionsPast(pad_id) => {
                    real_tokens += 1;
                    pad_id.saturating_add(real_tokens)
                }
                Role::Constant(value) => value,
                Role::EmptyCache { .. } => 0,
            };
            let shape: &[usize] = match role {
                Role::EmptyCache { heads, head_size } => &[1, heads, 0, head_size],
                _ if is_matrix(spec) => &[1, length],
                _ => &[1],
            };
            let values: Vec<_> = (0..shape.iter().product()).map(value).collect();
            from_f64(spec.datatype, shape, values.into_iter().map(f64::from))
                .expect("the values fill the shape")
        };
        self.inputs.iter().map(|(spec, role)| (spec.name.clone(), tensor(spec, *role))).collect()
    }
}

fn is_matrix(spec: &TensorSpec) -> bool {
    spec.dims().len() == 2 && spec.datatype != DataType::String
}

fn role(spec: &TensorSpec, files: &Files) -> Option<Role> {
    // An input that the tokenizer does not make gets the default that the model gives it in `transformers`.
    let unless_omitted = |input, role, default| match files.tokenizer_makes(input) {
        Some(false) => Role::Constant(default),
        _ => role,
    };
    match (spec.name.as_str(), spec.dims()) {
        (name, [_, heads, Dim::Free(_), head_size])
            if name.starts_with("past") && spec.datatype.is_float() =>
        {
            let size =
                |dim: &Dim, keys| if let Dim::Fixed(size) = dim { Some(*size) } else { files.size(keys) };
            let heads = size(heads, &["num_key_value_heads", "num_attention_heads"])?;
            Some(Role::EmptyCache { heads, head_size: size(head_size, &["head_dim"])? })
        }
        ("use_cache_branch", [_]) if spec.datatype == DataType::Bool => Some(Role::Constant(0)),
        _ if !is_matrix(spec) => None,
        ("input_ids", _) => Some(Role::Ids),
        ("attention_mask" | "input_mask", _) if files.trained_length().is_some() => {
            Some(unless_omitted("attention_mask", Role::Mask, 1))
        }
        ("attention_mask" | "input_mask", _) => Some(Role::Mask),
        ("token_type_ids" | "segment_ids", _) => Some(unless_omitted("token_type_ids", Role::Types, 0)),
        ("position_ids", _) => {
            Some(files.position_offset().map_or(Role::Positions, |id| Role::PositionsPast(id as u32)))
        }
        _ => None,
    }
}

/// Without a mask, a model sees its padding, so it must get exactly the padding that it was trained with.
fn padded_length(
    fixed: Option<usize>,
    has_mask: bool,
    files: &Files,
    tokenizer: &Tokenizer,
) -> Result<Option<usize>, String> {
    let pads_left = files.tokenizer_config["padding_side"] == "left";
    // CLIP reads its end token and attends only to earlier ones.
    let ignores_padding = has_mask || files.model_type().is_some_and(|name| name.starts_with("clip"));
    let may_expect_padding = files.tokenizer_makes("attention_mask") == Some(false)
        || (files.model_type().is_none() && tokenizer.stores_padding);
    match (files.trained_length(), fixed) {
        (Some(_), _) | (_, Some(_)) if pads_left => {
            Err("it needs padding on the left, which Jitney does not support; export it with a free length".into())
        }
        (Some(_), _) if has_mask => {
            Err("it was trained on padded texts with no mask; export it without `attention_mask`".into())
        }
        (Some(trained), Some(fixed)) if trained != fixed => {
            Err(format!("it was trained on {trained} tokens but exported for {fixed}; export it again"))
        }
        (Some(trained), _) => Ok(Some(trained)),
        (None, _) if !ignores_padding && (fixed.is_some() || may_expect_padding) => Err(
            "it has no mask input, and its files do not say what padding it was trained with; export it with \
             `attention_mask`"
                .into(),
        ),
        (None, fixed) => Ok(fixed),
    }
}
