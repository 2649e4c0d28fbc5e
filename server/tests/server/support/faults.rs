//! Models that misbehave, and the processes that run them.

use std::fs;

use super::Server;

/// The lowest integer over -1 traps. Zero divides as one does, so that the probe can run it.
pub const DIVIDE: &str = "
    input a INT64[N,1]
    input b INT64[N,1]
    const zero INT64 0
    const one INT64 1
    is_zero = Equal(b, zero)
    divisor = Where(is_zero, one, b)
    y = Div(a, divisor)
    output y INT64[N,1]";

/// The largest product of two of a row's values. It takes memory by the square of the row's width.
pub const OUTER: &str = "
    input x FP32[N,W]
    const first INT64 [1]
    const second INT64 [2]
    across = Unsqueeze(x, first)
    down = Unsqueeze(x, second)
    products = Mul(across, down)
    y = ReduceMax(products) axes=[1,2] keepdims=0
    output y FP32[N]";

/// Adds up as many zeros as it is asked to.
pub const FILL: &str = "
    input n INT64[1]
    zeros = ConstantOfShape(n)
    y = ReduceSum(zeros)
    output y FP32[1]";

/// One operator that takes time by the fourth power of `side`, and little memory. The runtime cannot interrupt it.
pub const LONG_OPERATOR: &str = "
    input side INT64[1]
    const one INT64 [1]
    shape = Concat(one, one, side, side) axis=0
    image = ConstantOfShape(shape)
    pooled = AveragePool(image) kernel_shape=[999,999] pads=[499,499,499,499]
    y = ReduceSum(pooled)
    output y FP32[1,1,1,1]";

/// Never returns, whatever it is given.
pub const ENDLESS: &str = "
    input x FP32[N,1]
    const forever INT64 9000000000000000000
    const yes BOOL true
    y = Loop(forever, yes, x) body=@body
    output y FP32[N,1]
    graph body
    input turn INT64[]
    input going BOOL[]
    input before FP32[N,1]
    still = Identity(going)
    after = Neg(before)
    output still BOOL[]
    output after FP32[N,1]";

impl Server {
    /// The ids of all the processes below the server whose names start with `name`, ended or not.
    pub fn children(&self, name: &str) -> Vec<u32> {
        let ids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let all: Vec<_> = ids.filter_map(|id| Some((id, stat(id)?))).collect();
        let (mut parents, mut found) = (vec![self.process_id()], Vec::new());
        while let Some(parent) = parents.pop() {
            for (id, child) in all.iter().filter(|(_, child)| child.parent == parent) {
                parents.push(*id);
                found.extend(child.name.starts_with(name).then_some(*id));
            }
        }
        found
    }
}

struct Stat {
    name: String,
    has_ended: bool,
    parent: u32,
}

fn stat(process: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    Some(Stat {
        name: name.into(),
        has_ended: rest.starts_with('Z'),
        parent: rest.split(' ').nth(1)?.parse().ok()?,
    })
}

pub fn is_running(process: u32) -> bool {
    stat(process).is_some_and(|stat| !stat.has_ended)
}

/// One that has just gone is skipped.
pub async fn signal_all(signal: &str, processes: &[u32]) {
    let ids: Vec<_> = processes.iter().map(u32::to_string).collect();
    let kill = format!("kill -{signal} {} 2>/dev/null", ids.join(" "));
    tokio::process::Command::new("sh").args(["-c", &kill]).status().await.unwrap();
}
