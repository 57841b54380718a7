//! The console: pages that the broker renders itself, with no script and nothing loaded from elsewhere.

mod actions;
mod form;
mod guard;
mod history;
mod layout;
mod pages;
mod plot;
mod sessions;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, LOCATION, SET_COOKIE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::either::Either;

pub use history::{History, record_history};
pub use sessions::Sessions;

use super::admin::http;
use super::core::acl::{Caller, Secret};
use super::core::error::BrokerError;
use super::core::health::Health;
use super::lanes::Lane;
use super::net::keyring::Keyring;
use super::net::opening::Opened;
use super::operations::Operations;
use super::supervisor::Supervisor;
use actions::Outcome;
use form::Form;
use layout::{Page, Visit};

const MAX_REQUEST_TIME: Duration = Duration::from_secs(60);
const MAX_HEADER_LEN: usize = 32 << 10;
const MAX_FORM_LEN: usize = 256 << 10;

pub struct Console {
    pub operations: Arc<Operations>,
    pub health: Arc<Health>,
    /// `None` if the broker has no access keys, and serves anyone.
    pub keyring: Option<Arc<Keyring>>,
    pub lane: Lane,
    pub supervisor: Arc<Supervisor>,
    pub broker_name: String,
    /// The names under which a browser may reach the console, beside `localhost` and IP addresses.
    pub host_names: Vec<String>,
    pub sessions: Sessions,
    pub history: History,
}

/// A browser's connection.
#[derive(Clone)]
struct Browser {
    address: SocketAddr,
    /// The console's own port, which tells its cookie from those of other brokers on the same host.
    port: u16,
    has_tls: bool,
    refusal: Option<BrokerError>,
}

/// Answers one HTTP request.
pub async fn serve(console: Arc<Console>, opened: Opened) -> io::Result<()> {
    let browser = Browser {
        address: opened.remote,
        port: opened.local.port(),
        has_tls: matches!(opened.stream, Either::Right(_)),
        refusal: opened.refusal,
    };
    let service = service_fn(|request| async {
        let response = console.respond(&browser, request).await;
        Ok::<_, Infallible>(guard::with_protection(response))
    });
    let served = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_HEADER_LEN)
        .serve_connection(TokioIo::new(opened.stream), service);
    tokio::select! {
        _ = timeout(MAX_REQUEST_TIME, served) => {}
        () = console.supervisor.stopped() => {}
    }
    Ok(())
}

impl Console {
    async fn respond(self: &Arc<Self>, browser: &Browser, request: Request<Incoming>) -> Response<String> {
        let (head, body) = request.into_parts();
        let path = head.uri.path().to_owned();
        if let Some(response) = http::answer_probe(&self.health, &path) {
            return response;
        }
        if let Some(refusal) = &browser.refusal {
            return http::text(StatusCode::FORBIDDEN, &format!("{refusal}; use https://"));
        }
        if let Err(reason) = guard::check(&head, &self.host_names) {
            return http::text(StatusCode::FORBIDDEN, &reason);
        }
        let is_post = head.method == Method::POST;
        let form = if is_post {
            let Ok(body) = Limited::new(body, MAX_FORM_LEN).collect().await else {
                return http::text(StatusCode::PAYLOAD_TOO_LARGE, "the form has more than 256 KiB");
            };
            Form::parse(&body.to_bytes())
        } else {
            Form::parse(head.uri.query().unwrap_or_default().as_bytes())
        };
        let token = sessions::token_in(&head.headers, browser.port);
        let account = token.and_then(|token| self.sessions.account_of(token));
        match (&self.keyring, path.as_str()) {
            (Some(keyring), "/sign-in") if is_post => return self.sign_in(keyring, browser, &form),
            (Some(_), "/sign-out") if is_post => {
                token.into_iter().for_each(|token| self.sessions.end(token));
                return redirect("/");
            }
            (Some(_), _) if account.is_none() => {
                return html(StatusCode::UNAUTHORIZED, layout::sign_in_page(&self.broker_name, None));
            }
            _ => {}
        }
        let console = self.clone();
        let caller = Caller::remote(browser.address, account);
        let work = move || Ok::<_, BrokerError>(console.visit(&caller, &path, is_post, &form));
        let answered = self.lane.run(work).await;
        answered.unwrap_or_else(|error| http::text(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()))
    }

    /// This may wait for the disk and the replicas.
    fn visit(&self, caller: &Caller, path: &str, is_post: bool, form: &Form) -> Response<String> {
        let visit = Visit {
            operations: &self.operations,
            history: &self.history,
            broker_name: &self.broker_name,
            caller,
            form,
        };
        let outcome = if is_post {
            actions::perform(&visit, path)
        } else {
            pages::render(&visit, path).map(|page| page.map(Outcome::Show))
        };
        let (status, page) = match outcome {
            Ok(Some(Outcome::GoTo(place))) => return redirect(&place),
            Ok(Some(Outcome::Show(page))) => (StatusCode::OK, page),
            Ok(None) => (
                StatusCode::NOT_FOUND,
                Page::problem("Not found", "The console has no such page."),
            ),
            Err(error) => (
                status_of(&error),
                Page::problem("That did not work", &error.to_string()),
            ),
        };
        html(status, layout::frame(&visit, &page))
    }

    fn sign_in(&self, keyring: &Keyring, browser: &Browser, form: &Form) -> Response<String> {
        let secret = Secret(form.raw("secret").to_owned());
        let signed_in = keyring.sign_in(browser.address, form.text("name"), &secret);
        let Ok(account) = signed_in else {
            let page = layout::sign_in_page(&self.broker_name, Some("The key is unknown, or the secret is wrong."));
            return html(StatusCode::UNAUTHORIZED, page);
        };
        let Ok(token) = self.sessions.start(account, secret) else {
            return http::text(StatusCode::SERVICE_UNAVAILABLE, "the system gives no random numbers");
        };
        let mut response = redirect("/");
        let cookie = sessions::cookie(&token, browser.port, browser.has_tls);
        response.headers_mut().insert(SET_COOKIE, header_value(&cookie));
        response
    }
}

fn status_of(error: &BrokerError) -> StatusCode {
    match error {
        BrokerError::Denied { .. } => StatusCode::FORBIDDEN,
        BrokerError::UnknownTopic { .. } | BrokerError::UnknownGroup { .. } => StatusCode::NOT_FOUND,
        BrokerError::InvalidRequest { .. } | BrokerError::InvalidName { .. } | BrokerError::InvalidMessage { .. } => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

fn html(status: StatusCode, page: maud::Markup) -> Response<String> {
    http::response(status, "text/html; charset=utf-8", page.into_string())
}

fn redirect(place: &str) -> Response<String> {
    let mut response = http::text(StatusCode::SEE_OTHER, place);
    response.headers_mut().insert(LOCATION, header_value(place));
    response
}

fn header_value(text: &str) -> HeaderValue {
    text.parse().expect("a link and a cookie are plain ASCII")
}
