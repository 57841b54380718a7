//! Serving `/metrics` over HTTP, for Prometheus, with the probes beside it.

mod exposition;
mod families;
mod per_name;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::http::{answer_probe, response, text};
use crate::broker::core::Core;
use crate::broker::core::error::Result;
use crate::broker::lanes::Lane;
use crate::broker::net::traffic::Traffic;
use crate::broker::supervisor::Supervisor;

const MAX_SCRAPE_TIME: Duration = Duration::from_secs(30);
const MAX_HTTP_BUFFER_LEN: usize = 16 << 10;
const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Exporter {
    pub core: Arc<Core>,
    pub traffic: Arc<Traffic>,
    /// A metric that has a series for each topic or group has at most this many.
    pub max_series: usize,
    pub reads: Lane,
    pub supervisor: Arc<Supervisor>,
}

impl Exporter {
    /// Answers one HTTP request.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let service = service_fn(|request| self.clone().respond(request));
        let served = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_HTTP_BUFFER_LEN)
            .serve_connection(TokioIo::new(socket), service);
        tokio::select! {
            _ = tokio::time::timeout(MAX_SCRAPE_TIME, served) => {}
            () = self.supervisor.stopped() => {}
        }
    }

    async fn respond<B>(self: Arc<Self>, request: Request<B>) -> Result<Response<String>, Infallible> {
        let path = request.uri().path();
        if path != "/metrics" {
            let hint = || {
                text(
                    StatusCode::NOT_FOUND,
                    "the metrics are at /metrics, and the probes at /healthz and /readyz",
                )
            };
            return Ok(answer_probe(&self.core.health, path).unwrap_or_else(hint));
        }
        let exporter = self.clone();
        Ok(match self.reads.run(move || exporter.scrape()).await {
            Ok(metrics) => response(StatusCode::OK, CONTENT_TYPE, metrics),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        })
    }

    fn scrape(&self) -> Result<String> {
        let mut exposition = families::collect(&self.core, &self.traffic)?;
        per_name::add_all(&mut exposition, &self.core, self.max_series)?;
        exposition.into_text()
    }
}
