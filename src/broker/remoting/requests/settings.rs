//! Reading and changing the broker's settings, and the key-value table that a NameServer would keep.

use serde_json::json;

use crate::broker::core::acl::Caller;
use crate::broker::remoting::Remoting;
use crate::broker::remoting::wire::codes::{request as code, response};
use crate::broker::remoting::wire::{Frame, Outcome, Refusal, Request};

const MAX_CHANGE_LEN: usize = 16 << 10;

/// The body has a line of `name=value` for each setting. A broker that is its own NameServer answers as that too.
pub fn read(remoting: &Remoting, _: &Caller, _: &Request<'_>) -> Outcome {
    let core = &remoting.core;
    let route_id = core.leadership.require_role().ok();
    let values = remoting.live_config.report(route_id);
    let lines: Vec<String> = values.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    let version = json!({"counter": 0, "timestamp": remoting.started_at});
    Ok(Frame::ok().with("version", version).bytes(lines.concat()))
}

pub fn change(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let text = str::from_utf8(&request.body)
        .ok()
        .filter(|text| text.len() <= MAX_CHANGE_LEN);
    let text =
        text.ok_or_else(|| Refusal::error(format!("the settings are not UTF-8 of up to {MAX_CHANGE_LEN} bytes")))?;
    let mut settings = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (name, value) = line
            .split_once('=')
            .ok_or_else(|| Refusal::error(format!("{line:?} is not name=value")))?;
        settings.push((name.trim(), value));
    }
    remoting.live_config.change(caller, &settings)?;
    Ok(Frame::ok())
}

pub fn key_value(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    let key = request.text("key")?;
    let values = remoting.core.key_values.namespace(request.text("namespace")?)?;
    let value = values.and_then(|mut values| values.remove(key));
    Ok(Frame::ok().with("value", value.ok_or_else(no_such_key)?))
}

pub fn key_values(remoting: &Remoting, _: &Caller, request: &Request<'_>) -> Outcome {
    let values = remoting.core.key_values.namespace(request.text("namespace")?)?;
    Ok(Frame::ok().json(&json!({"table": values.ok_or_else(no_such_key)?})))
}

fn no_such_key() -> Refusal {
    Refusal::new(response::QUERY_NOT_FOUND, "the key-value table has no such entry")
}

pub fn change_key_value(remoting: &Remoting, caller: &Caller, request: &Request<'_>) -> Outcome {
    let value = match request.code {
        code::PUT_KV_CONFIG => Some(request.text("value")?),
        _ => None,
    };
    let key_values = &remoting.core.key_values;
    let key = request.text("key")?;
    key_values.set(caller, request.text("namespace")?, key, value)?;
    Ok(Frame::ok())
}
