//! Triton's classification extension: an output's top classes in place of its values.

use std::num::NonZeroUsize;

use jitney_tensor::{DataType, Tensor, match_datatype, push_string};

use crate::error::{Result, invalid};

/// Triton has the same bound. It keeps the text from growing to many times a large output's size.
const MAX_CLASSES: usize = 1_000_000;

/// The `count` highest values of each row as `value:index` or `value:index:label`, highest first.
/// Without a batch axis the whole tensor is one row.
pub fn classify(
    tensor: &Tensor,
    count: NonZeroUsize,
    has_batch_axis: bool,
    labels: &[String],
) -> Result<Tensor> {
    let rows = tensor.rows().filter(|_| has_batch_axis);
    let width = tensor.shape()[usize::from(rows.is_some())..].iter().product::<usize>();
    let count = count.get().min(width);
    if count.saturating_mul(rows.unwrap_or(1)) > MAX_CLASSES {
        return Err(invalid(format_args!(
            "`classification` may return at most {MAX_CLASSES} classes in all"
        )));
    }

    let mut bytes = Vec::new();
    // Six decimals, as Triton prints them. The precision has no effect on integers.
    match_datatype!(tensor.datatype(),
        T => for row in tensor.values::<T>()?.chunks(width.max(1)) {
            for index in top(row, count) {
                let label = labels.get(index).filter(|label| !label.is_empty());
                let label = label.map_or(String::new(), |label| format!(":{label}"));
                push_string(&mut bytes, format!("{:.6}:{index}{label}", row[index]).as_bytes());
            }
        },
        String => return Err(invalid("`classification` needs an output of numbers, not BYTES")),
    );
    let shape: Vec<_> = rows.into_iter().chain([count]).collect();
    Ok(Tensor::from_bytes(DataType::String, &shape, bytes.into())?)
}

/// Ties go to the lower index, and NaN comes last.
fn top<T: PartialOrd>(row: &[T], count: usize) -> Vec<usize> {
    let is_nan = |at: usize| row[at].partial_cmp(&row[at]).is_none();
    let order = |&a: &usize, &b: &usize| {
        row[b].partial_cmp(&row[a]).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))).then(a.cmp(&b))
    };
    let mut indices: Vec<_> = (0..row.len()).collect();
    if count < row.len() {
        indices.select_nth_unstable_by(count, order);
        indices.truncate(count);
    }
    indices.sort_unstable_by(order);
    indices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_gets_its_own_top_classes() {
        let scores = Tensor::new(&[2, 3], vec![1.1f32, 3.3, f32::NAN, -1.0, 2.0, 2.0]).unwrap();
        let counts = Tensor::new(&[2], vec![4u8, 200]).unwrap();
        let cases: [(&Tensor, usize, bool, &[usize], &str); 4] = [
            (&scores, 2, true, &[2, 2], "3.300000:1 1.100000:0 2.000000:1 2.000000:2"),
            (&scores, 9, true, &[2, 3], "3.300000:1 1.100000:0 NaN:2 2.000000:1 2.000000:2 -1.000000:0"),
            (&scores, 2, false, &[2], "3.300000:1 2.000000:4"),
            (&counts, 1, false, &[1], "200:1"),
        ];
        for (tensor, count, has_batch_axis, shape, expected) in cases {
            let classes = classify(tensor, count.try_into().unwrap(), has_batch_axis, &[]);
            assert_eq!(classes, Ok(Tensor::from_strings(shape, expected.split(' ')).unwrap()));
        }
    }
}
