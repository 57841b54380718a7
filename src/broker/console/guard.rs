//! Keeping the pages of other sites from reading or changing anything through a browser that can reach the console.

use std::net::IpAddr;

use hyper::header::{HOST, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response};

const PROTECTION: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    // With a stricter policy, a browser would hide the origin of the console's own forms too.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The error says why the request is refused.
pub fn check(head: &Parts, host_names: &[String]) -> Result<(), String> {
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let host = header(HOST).unwrap_or_default();
    // Another site can point a name of its own at this machine, and would then count as the console's origin.
    if !is_own_host(host, host_names) {
        return Err(format!(
            "the console is not served under the name {host:.200?}; if that name is yours, add it to consoleHostNames"
        ));
    }
    match head.method {
        Method::GET | Method::HEAD => Ok(()),
        Method::POST if header(ORIGIN).is_some_and(|origin| is_origin_of(origin, host)) => Ok(()),
        _ => Err("only the console's own forms can change anything".to_owned()),
    }
}

fn is_own_host(host: &str, host_names: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    let mut own_names = host_names.iter().map(String::as_str).chain(["localhost"]);
    name.parse::<IpAddr>().is_ok() || own_names.any(|own| own.eq_ignore_ascii_case(name))
}

/// A proxy in front may have ended the browser's TLS, so either scheme will do.
fn is_origin_of(origin: &str, host: &str) -> bool {
    let origins_host = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
    origins_host.is_some_and(|origins_host| origins_host.eq_ignore_ascii_case(host))
}

pub fn with_protection(mut response: Response<String>) -> Response<String> {
    for (name, value) in PROTECTION {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
