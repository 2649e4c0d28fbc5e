//! Compiles `onnx.proto` without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    prost_build::Config::new()
        .bytes(["."])
        // Most attributes are a number or a list, and should not be as large as a graph.
        .boxed(".onnx.Attribute.tensor")
        .boxed(".onnx.Attribute.graph")
        .compile_fds(protox::compile(["onnx.proto"], ["proto"])?)?;
    Ok(())
}
