//! Holdfast runs deep agents: durably, confined, and from one binary.

mod agent;
mod model;
mod protocol;
mod sandbox;
mod skills;
mod text;
mod tools;
