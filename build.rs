fn main() {
    // These are embedded, and Cargo would not notice a new file.
    println!("cargo::rerun-if-changed=console/src");
    println!("cargo::rerun-if-changed=console/vendor");
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=skills");
}
