//! The `holdfast` binary. The command itself is in the library crate.

fn main() -> std::process::ExitCode {
    holdfast::main()
}
