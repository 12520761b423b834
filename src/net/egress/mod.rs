//! The rules for connections that an agent chooses, through a command or a web tool: which hosts it may name, and which
//! addresses those hosts may stand for.

mod address;
mod connector;
mod own_ports;

pub use self::connector::{EgressConnector, EgressRefusal, EgressRoute, unreachable_host};
