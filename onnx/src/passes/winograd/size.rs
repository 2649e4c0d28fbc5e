//! Follows images' heights and widths through convolutions and pools, without knowing what they are.

use bytes::Bytes;

use crate::graph::messages::{self, Node};

/// Taken as the side of an image whose size is free. It affects only the choice of tiles.
const USUAL_SIDE: i64 = 224;
/// A window with a larger number than this in its attributes is left alone.
const LARGEST_ATTRIBUTE: i64 = 1 << 12;

/// A batch's size, as a function of an earlier one's.
#[derive(Debug, Clone)]
pub(super) struct Size {
    origin: Bytes,
    /// For the height and the width, `(offset, divisor)`: the length is `(origin's + offset) / divisor`.
    axes: [(i64, i64); 2],
    pub likely: [i64; 2],
}

impl Size {
    /// The size of a value that the pass did not make.
    pub fn of(name: &Bytes, main: &messages::Graph) -> Self {
        let declared = main.inputs.iter().chain(&main.value_info).find(|value| value.name() == name);
        let shape = declared.and_then(|value| value.tensor_type()?.shape.as_ref());
        let side = |axis: usize| shape?.dims.get(axis)?.size.filter(|&size| size > 0);
        Self::unrelated(name, [2, 3].map(|axis| side(axis).unwrap_or(USUAL_SIDE)))
    }

    pub fn unrelated(name: &Bytes, likely: [i64; 2]) -> Self {
        Self { origin: name.clone(), axes: [(0, 1); 2], likely }
    }

    /// Whether both have the same images, height and width, whatever the inputs. Such values need no broadcasting.
    pub fn is_always(&self, other: &Self) -> bool {
        self.origin == other.origin && self.axes == other.axes
    }

    /// `None` if the numbers overflow.
    pub fn after(&self, window: &Window) -> Option<Self> {
        let mut size = self.clone();
        for axis in 0..2 {
            let ((offset, divisor), stride) = (self.axes[axis], window.strides[axis]);
            let growth = window.pads[axis] + window.pads[axis + 2] - window.reach[axis] + stride;
            size.axes[axis] =
                (divisor.checked_mul(growth)?.checked_add(offset)?, divisor.checked_mul(stride)?);
            size.likely[axis] = (self.likely[axis].checked_add(growth)? / stride).max(1);
        }
        Some(size)
    }
}

/// How a convolution or a pool slides over images.
#[derive(Debug, Clone)]
pub(super) struct Window {
    /// The pixels that it spans, with its dilation.
    pub reach: [i64; 2],
    pub strides: [i64; 2],
    /// Above, on the left, below and on the right. With `auto_pad` and a stride, only the output's size is right.
    pub pads: [i64; 4],
}

impl Window {
    pub fn of(node: &Node, kernel: [i64; 2]) -> Option<Self> {
        let (strides, dilations) = (list(node, "strides", [1; 2], 1)?, list(node, "dilations", [1; 2], 1)?);
        let is_small = kernel.iter().all(|side| (1..=LARGEST_ATTRIBUTE).contains(side));
        if !is_small || list(node, "kernel_shape", kernel, 1)? != kernel {
            return None;
        }
        let reach = [0, 1].map(|axis| (kernel[axis] - 1) * dilations[axis] + 1);
        let ([top, left], [bottom, right]) = (reach.map(|it| (it - 1) / 2), reach.map(|it| it / 2));
        let pads = match node.attribute("auto_pad").map_or(&b"NOTSET"[..], |it| it.string()) {
            b"NOTSET" => list(node, "pads", [0; 4], 0)?,
            b"VALID" => [0; 4],
            b"SAME_UPPER" if dilations == [1; 2] => [top, left, bottom, right],
            b"SAME_LOWER" if dilations == [1; 2] => [bottom, right, top, left],
            _ => return None,
        };
        Some(Self { reach, strides, pads })
    }
}

fn list<const LENGTH: usize>(
    node: &Node,
    name: &str,
    default: [i64; LENGTH],
    least: i64,
) -> Option<[i64; LENGTH]> {
    let given = node.attribute(name).map_or(Some(default), |it| it.integers[..].try_into().ok())?;
    given.iter().all(|number| (least..=LARGEST_ATTRIBUTE).contains(number)).then_some(given)
}
