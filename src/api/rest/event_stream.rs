//! The OpenAPI schema of a stream of server-sent events.

use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Ref, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// The body of an event stream. The type exists only for the OpenAPI document.
///
/// OpenAPI 3.1 cannot describe the items of a stream. Some tools apply a stream's schema to its whole text, and others to
/// each frame, so the schema allows both.
pub struct EventStream;

impl ToSchema for EventStream {}

impl PartialSchema for EventStream {
    fn schema() -> RefOr<Schema> {
        let text = |description| ObjectBuilder::new().schema_type(Type::String).description(Some(description));
        let data = text("The event").content_media_type("application/json");
        let frame = ObjectBuilder::new()
            .title(Some("EventFrame"))
            .description(Some("One frame, as a parser of server-sent events gives it"))
            .property("id", text("Its place in the thread, for `Last-Event-ID`. Only stored events have one."))
            .property("event", text("Its `type`"))
            .property("data", data.content_schema(Some(Ref::from_schema_name("Event"))))
            .required("event")
            .required("data");
        OneOfBuilder::new().item(frame).item(text("The whole stream")).into()
    }
}
