//! Runs the operators, and the graphs that passes make with them, on the real runtime.

mod arguments;
mod int8;
mod net;
mod winograd;
