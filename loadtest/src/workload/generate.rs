//! Valid requests, made up from a model's metadata.

use fastrand::Rng;
use jitney_protocol::InferRequest;
use jitney_tensor::{DataType, Dim, Shape, Signature, TensorSpec, sample};

use super::input::{check, has_batch_axis};
use crate::{args::Args, base::sizes::Sizes};

/// About a sentence or two. Images and sounds have no usual size, so they get no default.
pub const DEFAULT_TOKENS: usize = 32;

/// The choices that the metadata leaves open: the free sizes and the seed.
#[derive(Debug, Clone, Copy, Default)]
pub struct InputOptions<'a> {
    pub rows: Option<&'a Sizes>,
    pub length: Option<&'a Sizes>,
    pub shapes: &'a [(String, Vec<usize>)],
    pub seed: u64,
}

impl<'a> InputOptions<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self { rows: args.rows.as_ref(), length: args.length.as_ref(), shapes: &args.shapes, seed: args.seed }
    }

    /// Generates requests without end. An error says why none can be made.
    pub fn requests(self, signature: &Signature) -> impl Iterator<Item = Result<InferRequest, String>> {
        let mut rng = Rng::with_seed(self.seed);
        std::iter::repeat_with(move || self.request(signature, &mut rng))
    }

    /// Deals `items` out to requests, each of which takes the next `extra` and then one for each row. A request is
    /// paired with its first item's place, and the last one wraps around to the top.
    pub fn groups<T: Copy>(
        self,
        items: Vec<(String, T)>,
        extra: usize,
    ) -> impl Iterator<Item = (String, Vec<T>)> {
        let (mut rng, mut next) = (Rng::with_seed(self.seed), 0);
        std::iter::from_fn(move || {
            let (first, (origin, _)) = (next, items.get(next)?);
            next += extra + self.rows.map_or(1, |rows| rows.draw(&mut rng));
            Some((origin.clone(), (first..next).map(|at| items[at % items.len()].1).collect()))
        })
    }

    pub fn uses_default_tokens(self, signature: &Signature) -> bool {
        let is_open = |spec| holds_tokens(spec) && self.given_shape(spec).is_none();
        self.length.is_none() && signature.inputs.iter().any(is_open)
    }

    fn request(self, signature: &Signature, rng: &mut Rng) -> Result<InferRequest, String> {
        if signature.inputs.is_empty() {
            return Err("its metadata lists no inputs; give real requests with --input".into());
        }
        // Drawn once, since ids and their mask must agree.
        let rows = self.rows.map_or(1, |rows| rows.draw(rng));
        let length = self.length.map(|length| length.draw(rng));
        let takes_rows = |spec| has_batch_axis(spec) && self.given_shape(spec).is_none();
        if rows > 1 && !signature.inputs.iter().any(takes_rows) {
            return Err("--rows needs an input whose first dimension is free and not set by --shape".into());
        }
        let is_batched = signature.inputs.iter().any(has_batch_axis);
        let input = |spec: &TensorSpec| {
            // Requests share a batch only if they agree on the inputs that have no batch axis.
            let seed = if is_batched && !has_batch_axis(spec) { self.seed } else { rng.u64(..) };
            let tensor = sample::tensor(spec, &self.shape(spec, rows, length)?, seed)
                .map_err(|_| format!("input {spec} would have over {} elements", sample::MAX_ELEMENTS))?;
            check(spec, &tensor).map_err(|error| format!("{error}; correct --shape"))?;
            Ok((spec.name.clone(), tensor))
        };
        let inputs = signature.inputs.iter().map(input).collect::<Result<_, String>>()?;
        Ok(InferRequest { inputs, ..InferRequest::default() })
    }

    fn shape(self, spec: &TensorSpec, rows: usize, length: Option<usize>) -> Result<Shape, String> {
        if let Some(shape) = self.given_shape(spec) {
            return Ok(shape);
        }
        let free = spec.dims().iter().skip(1).filter(|dim| matches!(dim, Dim::Free(_))).count();
        let name = &spec.name;
        match (free, length.or(holds_tokens(spec).then_some(DEFAULT_TOKENS))) {
            (0, _) => Ok(sample::shape(spec, rows, 1)),
            (_, Some(length)) => Ok(sample::shape(spec, rows, length)),
            (1, None) => Err(format!(
                "input {spec} has a dimension that needs a value; give it with --length, as in `--length 32`"
            )),
            (_, None) => Err(format!(
                "input {spec} has {free} dimensions that need values; give its whole shape with \
                 `--shape {name}=A,B,...`, or one size for them all with --length"
            )),
        }
    }

    fn given_shape(self, spec: &TensorSpec) -> Option<Shape> {
        self.shapes.iter().rfind(|(name, _)| *name == spec.name).map(|(_, dims)| Shape::from_slice(dims))
    }
}

fn holds_tokens(spec: &TensorSpec) -> bool {
    matches!((spec.datatype, spec.dims()), (DataType::I64 | DataType::I32, [_, Dim::Free(_)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(inputs: &[(&str, &[i64])]) -> Signature {
        let spec = |&(name, shape): &(&str, &[i64])| TensorSpec::from_wire(name, DataType::I64, shape);
        Signature { inputs: inputs.iter().map(spec).collect(), outputs: vec![] }
    }

    #[test]
    fn requests_differ_but_can_share_a_batch() {
        let signature = model(&[("input_ids", &[-1, -1]), ("attention_mask", &[-1, -1]), ("eos_token", &[])]);
        let (rows, length) = ("1..4".parse().unwrap(), "8..64".parse().unwrap());
        let options = InputOptions { rows: Some(&rows), length: Some(&length), ..InputOptions::default() };
        let make = |options: InputOptions| {
            options.requests(&signature).take(20).map(Result::unwrap).collect::<Vec<_>>()
        };
        let requests = make(options);
        for pair in requests.windows(2) {
            let (this, next) = (&pair[0].inputs, &pair[1].inputs);
            assert_eq!(this[0].1.shape(), this[1].1.shape());
            assert_ne!(this[0], next[0]);
            assert_eq!(this[2], next[2]);
        }
        assert_eq!(make(options), requests);
        assert_ne!(make(InputOptions { seed: 1, ..options }), requests);
    }

    #[test]
    fn what_the_metadata_leaves_open_is_asked_for() {
        let (four, shapes) = ("4".parse().unwrap(), [("x".to_owned(), vec![1, 9000, 9000])]);
        let plain = InputOptions::default();
        let cases: [(&[i64], _, _); 5] = [
            (&[-1, 2, -1], plain, "`x` (INT64 [-1, 2, -1]) has a dimension that needs a value"),
            (&[-1, 3, -1, -1], plain, "--shape x="),
            (&[1, 3], InputOptions { rows: Some(&four), ..plain }, "--rows needs"),
            (&[-1, -1, -1], InputOptions { shapes: &shapes, ..plain }, "would have over"),
            (&[-1, 3], InputOptions { shapes: &[("x".into(), vec![1, 2])], ..plain }, "correct --shape"),
        ];
        for (shape, options, expected) in cases {
            let problem = options.requests(&model(&[("x", shape)])).next().unwrap().unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
