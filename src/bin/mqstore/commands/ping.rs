//! `mqstore ping`: checks that a broker is ready, and optionally waits until it is.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::broker::client::Client;
use crate::broker::identity::with_port;
use crate::broker::wire::Frame;
use crate::broker::wire::codes::{request, response};
use crate::output::Output;
use crate::time;

const DEFAULT_PORT: u16 = 10911;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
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
    let address = match args.address.parse::<u16>() {
        Ok(port) => with_port(&format!("127.0.0.1:{port}"), DEFAULT_PORT)?,
        Err(_) => with_port(&args.address, DEFAULT_PORT)?,
    };
    let mut client = Client::new(&address, REQUEST_TIMEOUT);
    let started = Instant::now();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        loop {
            match ping(&mut client).await {
                Err(_) if args.wait.is_some_and(|wait| started.elapsed() < wait) => sleep(RETRY_PERIOD).await,
                result => return result,
            }
        }
    })?;
    drop(runtime);
    if out.is_json {
        out.json(&json!({"address": address, "ready": true}))?;
    } else {
        out.line(format!("{address} is ready"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks the broker for a route, because a route request needs no access key.
async fn ping(client: &mut Client) -> Result<()> {
    let reply = client.ask(&Frame::new(request::ROUTE).with("topic", "TBW102")).await?;
    if reply.code == response::UNAVAILABLE {
        bail!("{} is not ready: {}", client.address, reply.remark);
    }
    Ok(())
}
