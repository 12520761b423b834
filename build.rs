use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    // These folders are embedded, and Cargo would not otherwise notice a new file in them.
    println!("cargo::rerun-if-changed=console/src");
    println!("cargo::rerun-if-changed=console/vendor");
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=packs");
    println!("cargo::rerun-if-changed=skills");
    #[cfg(feature = "grpc")]
    compile_proto()?;
    Ok(())
}

/// Compiles the gRPC definitions with protox, so that a build needs no `protoc`.
#[cfg(feature = "grpc")]
fn compile_proto() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(false).open_file("holdfast/v1/holdfast.proto")?;
    std::fs::write(
        std::path::PathBuf::from(std::env::var("OUT_DIR")?).join("holdfast.v1.bin"),
        compiler.encode_file_descriptor_set(),
    )?;
    let generator = tonic_prost_build::configure().build_client(false).btree_map(".");
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}
