//! The rules for connections that an agent chooses, through a command or a web tool: which hosts it may name, and which
//! addresses those hosts may stand for.

mod address;
mod connector;
mod own_ports;
mod server_proxy;
mod tls;

pub use self::connector::{EgressConnection, EgressConnector, EgressRefusal, EgressRoute, unreachable_host};
pub use self::server_proxy::{proxy_authorization, proxy_credentials, proxy_refusal};
pub use self::tls::start_tls;
