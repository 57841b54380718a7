//! `mqstore ping`: checks that a broker is ready, and optionally waits until it is.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use mqstore::broker::{BrokerError, ping};
use serde_json::json;

use crate::output::Output;
use crate::settings::as_usage_error;
use crate::time;

const RETRY_PERIOD: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// The broker's address, or its port on this machine
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:10911")]
    address: String,
    /// Keep trying for this long, such as 10s
    #[arg(long, value_name = "AGE", value_parser = time::parse_age)]
    wait: Option<Duration>,
}

pub fn run(args: &Args, out: &mut Output) -> Result<ExitCode> {
    let started = Instant::now();
    let may_retry = || args.wait.is_some_and(|wait| started.elapsed() < wait);
    let address = loop {
        match ping(&args.address) {
            Err(BrokerError::Failed { .. }) if may_retry() => std::thread::sleep(RETRY_PERIOD),
            result => break result.map_err(as_usage_error)?,
        }
    };
    if out.is_json {
        out.json(&json!({"address": address, "ready": true}))?;
    } else {
        out.line(format!("{address} is ready"))?;
    }
    Ok(ExitCode::SUCCESS)
}
