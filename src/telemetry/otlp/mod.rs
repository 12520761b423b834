//! Exports traces with OpenTelemetry. No other module names an OpenTelemetry crate.

#[cfg(not(feature = "opentelemetry"))]
mod disabled;
#[cfg(feature = "opentelemetry")]
mod exporter;
mod settings;
#[cfg(feature = "opentelemetry")]
mod spans;

#[cfg(not(feature = "opentelemetry"))]
pub use disabled::TraceExporter;
#[cfg(feature = "opentelemetry")]
pub use exporter::TraceExporter;
