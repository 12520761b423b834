//! The door to tools.
