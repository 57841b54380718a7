//! A blocking gRPC client on one HTTP/2 connection.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use hmac::{Hmac, KeyInit, Mac};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use super::proto::{Proto, period, proto, resource};
use crate::server::Server;
use crate::support::PATIENCE;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const MESSAGE_NOT_FOUND: u64 = 40401;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let outcome = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await });
    outcome.expect("the broker says nothing")
}

fn unique_id() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("01{:032X}", COUNT.fetch_add(1, Relaxed))
}

pub struct GrpcClient {
    requests: SendRequest<Bytes>,
    pub id: String,
    /// A name and a secret.
    pub key: Option<(&'static str, &'static str)>,
}

/// A call whose responses have yet to be read.
pub struct OpenCall {
    pub requests: SendStream<Bytes>,
    head: Option<ResponseFuture>,
    body: Option<RecvStream>,
    unread: Vec<u8>,
}

/// A message that a receive has brought.
#[derive(Debug)]
pub struct Job {
    pub body: String,
    pub handle: String,
    pub attempt: u64,
    pub message: Proto,
}

impl Server {
    pub fn grpc_address(&self) -> &str {
        self.facts["grpc_listen"].as_str().unwrap()
    }

    pub fn grpc(&self) -> GrpcClient {
        GrpcClient::over(block_on(TcpStream::connect(self.grpc_address())).unwrap())
    }
}

/// `system` has the system properties beside the message's id.
pub fn message(topic: &str, body: impl AsRef<[u8]>, system: Proto) -> Proto {
    proto(1, resource(topic))
        .with(3, system.with(3, unique_id()))
        .with(4, body)
}

pub fn normal(topic: &str, body: impl AsRef<[u8]>) -> Proto {
    message(topic, body, Proto::default().with_number(6, 1))
}

/// A receive that does not wait. A field that is added later replaces or extends the one here.
pub fn receive_request(group: &str, topic: &str) -> Proto {
    let request = proto(1, resource(group)).with(2, proto(1, resource(topic)));
    request.with_number(4, 32).with(5, period(MINUTE))
}

pub fn waiting(request: Proto) -> Proto {
    request.with(7, period(PATIENCE - Duration::from_secs(5)))
}

pub fn bodies(jobs: &[Job]) -> Vec<&str> {
    let mut bodies: Vec<&str> = jobs.iter().map(|job| job.body.as_str()).collect();
    bodies.sort_unstable();
    bodies
}

impl GrpcClient {
    pub fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let (requests, connection) = block_on(h2::client::handshake(stream)).unwrap();
        RUNTIME.spawn(connection);
        Self {
            requests,
            id: format!("tester@{}", unique_id()),
            key: None,
        }
    }

    /// Starts a call, and sends none of its requests.
    pub fn open(&self, method: &str) -> OpenCall {
        let date = "20261231T120000Z";
        let mut head = http::Request::post(format!("http://broker/apache.rocketmq.v2.MessagingService/{method}"))
            .header("content-type", "application/grpc")
            .header("x-mq-client-id", &self.id)
            .header("x-mq-date-time", date);
        if let Some((name, secret)) = self.key {
            let digest = Hmac::<sha1::Sha1>::new_from_slice(secret.as_bytes()).unwrap();
            let signature = hex::encode_upper(digest.chain_update(date).finalize().into_bytes());
            let text = format!("MQv2-HMAC-SHA1 Credential={name}, SignedHeaders=x-mq-date-time, Signature={signature}");
            head = head.header("authorization", text);
        }
        let mut ready = block_on(self.requests.clone().ready()).unwrap();
        let (head, requests) = ready.send_request(head.body(()).unwrap(), false).unwrap();
        OpenCall {
            requests,
            head: Some(head),
            body: None,
            unread: Vec::new(),
        }
    }

    pub fn start(&self, method: &str, request: &Proto) -> OpenCall {
        let mut call = self.open(method);
        call.send(request);
        _ = call.requests.send_data(Bytes::new(), true);
        call
    }

    #[track_caller]
    pub fn call(&self, method: &str, request: &Proto) -> Proto {
        self.start(method, request).response()
    }

    #[track_caller]
    pub fn send(&self, message: Proto) -> Proto {
        self.call("SendMessage", &proto(1, message))
    }

    #[track_caller]
    pub fn receive(&self, request: &Proto) -> Vec<Job> {
        self.start("ReceiveMessage", request).jobs()
    }

    /// Receives until it has at least so many.
    #[track_caller]
    pub fn take(&self, request: &Proto, count: usize) -> Vec<Job> {
        let mut jobs = Vec::new();
        while jobs.len() < count {
            let more = self.receive(&waiting(request.clone()));
            assert!(!more.is_empty(), "only {jobs:?} came");
            jobs.extend(more);
        }
        jobs
    }

    #[track_caller]
    pub fn ack(&self, group: &str, topic: &str, handle: &str) -> Proto {
        let request = proto(1, resource(group)).with(2, resource(topic));
        self.call("AckMessage", &request.with(3, proto(2, handle)))
    }

    #[track_caller]
    pub fn bury(&self, group: &str, topic: &str, handle: &str) -> Proto {
        let request = proto(1, resource(group)).with(2, resource(topic)).with(3, handle);
        self.call("ForwardMessageToDeadLetterQueue", &request)
    }

    #[track_caller]
    pub fn change_invisible_time(&self, group: &str, topic: &str, handle: &str, time: Duration) -> Proto {
        let request = proto(1, resource(group)).with(2, resource(topic)).with(3, handle);
        self.call("ChangeInvisibleDuration", &request.with(4, period(time)))
    }
}

impl OpenCall {
    /// The broker may have refused the call already, so a failure to send is left for the response to explain.
    pub fn send(&mut self, request: &Proto) {
        let framed = [&[0][..], &(request.0.len() as u32).to_be_bytes(), &request.0].concat();
        _ = self.requests.send_data(framed.into(), false);
    }

    /// `None` once the call has ended.
    #[track_caller]
    pub fn next(&mut self) -> Option<Proto> {
        if let Some(head) = self.head.take() {
            self.body = Some(block_on(head).unwrap().into_body());
        }
        let body = self.body.as_mut().unwrap();
        loop {
            if let Some((prefix, rest)) = self.unread.split_first_chunk::<5>() {
                let len = u32::from_be_bytes(prefix[1..].try_into().unwrap()) as usize;
                if rest.len() >= len {
                    return Some(Proto(self.unread.drain(..5 + len).skip(5).collect()));
                }
            }
            let bytes = block_on(body.data())?.unwrap();
            body.flow_control().release_capacity(bytes.len()).unwrap();
            self.unread.extend(bytes);
        }
    }

    #[track_caller]
    pub fn response(&mut self) -> Proto {
        self.next().expect("the call has ended without a response")
    }

    /// The messages of a receive.
    #[track_caller]
    pub fn jobs(mut self) -> Vec<Job> {
        let status = self.response();
        if status.code() != MESSAGE_NOT_FOUND {
            status.ok();
        }
        let messages = std::iter::from_fn(|| self.next()).flat_map(|response| response.all(2));
        let to_job = |message: Proto| Job {
            body: message.text(4),
            handle: message.at(3).text(12),
            attempt: message.at(3).number(16),
            message,
        };
        messages.map(to_job).collect()
    }
}
