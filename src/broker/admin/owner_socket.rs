//! The Unix socket through which the commands of the store's owner reach its broker.
//!
//! The socket is in the store's private directory. A request is a line with an operation's name and a line with its
//! arguments. The answer is a line that says how it went, and a line with the output or the error. All but the name is JSON.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use crate::broker::core::acl::{Caller, PRIVATE_DIR, private_dir};
use crate::broker::core::error::{BrokerError, Result};
use crate::broker::lanes::Lane;
use crate::broker::operations::Operations;
use crate::broker::supervisor::Supervisor;
use crate::cli_support::give_to_owner;

const FILE: &str = "broker.sock";
pub const MAX_LINE_LEN: usize = 64 << 20;
const ACCEPT_RETRY_PERIOD: Duration = Duration::from_millis(100);

/// The first line of an answer.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Failed,
    /// The operation has asked for a setting that cannot be.
    InvalidConfig,
}

/// Runs `work` with a path to the socket in `private_dir`. A socket's path may have only about 100 bytes, so on Linux
/// that path leads through a descriptor of the directory.
fn with_short_path<T>(private_dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = private_dir.join(FILE);
    if net::SocketAddr::from_pathname(&path).is_ok() || !cfg!(target_os = "linux") {
        return work(&path);
    }
    let dir = File::open(private_dir)?;
    work(Path::new(&format!("/proc/self/fd/{}/{FILE}", dir.as_raw_fd())))
}

/// Connects to the broker that runs on the store in `dir`.
pub fn connect(dir: &Path) -> io::Result<net::UnixStream> {
    with_short_path(&dir.join(PRIVATE_DIR), |path| net::UnixStream::connect(path))
}

/// A bound socket. Its file is removed when this is dropped.
pub struct OwnerSocket {
    listener: net::UnixListener,
    path: PathBuf,
}

impl OwnerSocket {
    /// The caller must have the store's lock, so that a socket that is there is one that a killed broker has left.
    pub fn bind(dir: &Path) -> Result<Self> {
        let private_dir = private_dir(dir)?;
        let path = private_dir.join(FILE);
        _ = fs::remove_file(&path);
        let bound = with_short_path(&private_dir, |path| net::UnixListener::bind(path));
        let listener =
            bound.map_err(|error| BrokerError::failed(format!("cannot create {}: {error}", path.display())))?;
        give_to_owner(&path);
        Ok(Self { listener, path })
    }

    /// Serves commands until the broker stops, and then lets the operations under way end.
    pub async fn serve(self, operations: Arc<Operations>, lane: Lane, supervisor: Arc<Supervisor>) {
        let listener = match self.start_accepting() {
            Ok(listener) => listener,
            Err(error) => return log::warn!("commands cannot reach the broker: {error}"),
        };
        let mut tasks = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                Some(_) = tasks.join_next() => continue,
                () = supervisor.stopped() => break,
            };
            let Ok((socket, _)) = accepted else {
                tokio::time::sleep(ACCEPT_RETRY_PERIOD).await;
                continue;
            };
            let serving = serve_command(socket, operations.clone(), lane.clone(), supervisor.clone());
            tasks.spawn(supervisor.watch("command", async move { _ = serving.await }));
        }
        drop((listener, self));
        while tasks.join_next().await.is_some() {}
    }

    fn start_accepting(&self) -> io::Result<UnixListener> {
        self.listener.set_nonblocking(true)?;
        UnixListener::from_std(self.listener.try_clone()?)
    }
}

impl Drop for OwnerSocket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

async fn serve_command(
    socket: UnixStream,
    operations: Arc<Operations>,
    lane: Lane,
    supervisor: Arc<Supervisor>,
) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let name = tokio::select! {
            name = read_line(&mut socket) => name?,
            () = supervisor.stopped() => return Ok(()),
        };
        let arguments = read_line(&mut socket).await?;
        let operations = operations.clone();
        let run = move || operations.run_by_name(&Caller::OWNER, &String::from_utf8_lossy(&name), &arguments);
        let (outcome, output) = match lane.run(run).await {
            Ok(output) => (Outcome::Done, output),
            Err(error @ BrokerError::InvalidConfig { .. }) => {
                (Outcome::InvalidConfig, serde_json::to_vec(&error.to_string())?)
            }
            Err(error) => (Outcome::Failed, serde_json::to_vec(&error.to_string())?),
        };
        let answer = [&serde_json::to_vec(&outcome)?, &b"\n"[..], &output, b"\n"].concat();
        socket.write_all(&answer).await?;
    }
}

async fn read_line(socket: &mut BufReader<UnixStream>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    socket
        .take(MAX_LINE_LEN as u64 + 1)
        .read_until(b'\n', &mut line)
        .await?;
    match line.pop() {
        Some(b'\n') => Ok(line),
        _ => Err(ErrorKind::UnexpectedEof.into()),
    }
}
