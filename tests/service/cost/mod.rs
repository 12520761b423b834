//! Cost in money: prices, budgets and usage reports.

mod budgets;
mod prices;
mod reports;

use crate::support::*;

/// Returns the settings of a model whose input costs a cent for 1,000 tokens, and whose output costs ten times that.
fn priced(model: &Model) -> Value {
    let mut settings = model.settings();
    settings["price"] = json!({"input": 10, "output": 100});
    settings
}

/// Waits for the next request, and reports a usage that costs two cents at the price of [`priced`].
#[track_caller]
fn two_cents(model: &Model) -> Request {
    let request = model.request();
    request.count_tokens(1000, 100);
    request
}

fn put_agent(server: &Server, keys: Value) -> Reply {
    server.request(Method::PUT, "/agents/poet").json(&keys).fetch()
}
