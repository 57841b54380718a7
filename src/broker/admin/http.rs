//! What the metrics' port and the console share: plain responses, and the two probes.

use hyper::{Response, StatusCode};

use crate::broker::core::health::Health;

pub fn response(status: StatusCode, content_type: &str, body: String) -> Response<String> {
    let builder = Response::builder().status(status).header("content-type", content_type);
    builder.body(body).expect("the header is valid")
}

pub fn text(status: StatusCode, line: &str) -> Response<String> {
    response(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// Answers `/healthz`, which fails only if a restart would help, and `/readyz`, which checks what `mqstore ping` checks.
/// Anyone may ask, so an answer has the cause of a fault, but no path and no figure.
pub fn answer_probe(health: &Health, path: &str) -> Option<Response<String>> {
    let fault = match path {
        "/healthz" => health.fault().filter(|fault| fault.needs_restart),
        "/readyz" => health.fault(),
        _ => return None,
    };
    Some(match fault {
        Some(fault) => text(StatusCode::SERVICE_UNAVAILABLE, fault.cause.label()),
        None => text(StatusCode::OK, "ok"),
    })
}
