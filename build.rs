fn main() {
    // These are embedded, and Cargo would not notice a new file.
    println!("cargo::rerun-if-changed=migrations");
    println!("cargo::rerun-if-changed=skills");
}
