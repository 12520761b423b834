use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    // These are embedded, and Cargo would not notice a new file.
    println!("cargo::rerun-if-changed=console/src");
    println!("cargo::rerun-if-changed=console/vendor");
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=packs");
    println!("cargo::rerun-if-changed=skills");
    compile_proto()
}

/// With protox, so that a build needs no `protoc`.
fn compile_proto() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(false).open_file("holdfast/v1/holdfast.proto")?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("holdfast.v1.bin"), compiler.encode_file_descriptor_set())?;
    let generator = tonic_prost_build::configure().build_client(false).btree_map(".");
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}
