//! The OpenAPI schema of one server-sent event.

use utoipa::openapi::{ObjectBuilder, Ref, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// One frame of an event stream, as a client's parser returns it. The type exists only for the OpenAPI document.
pub struct EventFrame;

impl ToSchema for EventFrame {}

impl PartialSchema for EventFrame {
    fn schema() -> RefOr<Schema> {
        let text = |description| ObjectBuilder::new().schema_type(Type::String).description(Some(description));
        let data = text("The event").content_media_type("application/json");
        ObjectBuilder::new()
            .property("id", text("Its place in the thread, for `Last-Event-ID`. Only stored events have one."))
            .property("event", text("Its `type`"))
            .property("data", data.content_schema(Some(Ref::from_schema_name("Event"))))
            .required("event")
            .required("data")
            .into()
    }
}
