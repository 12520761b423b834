//! The messages and the service that the build generates from the protobuf definition.

tonic::include_proto!("holdfast.v1");

/// The encoded `FileDescriptorSet` of that definition.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("holdfast.v1");
