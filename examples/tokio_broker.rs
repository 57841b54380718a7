//! The heart of a broker of your own, on tokio: `cargo run --example tokio_broker`.
//!
//! A client sends lines: `put TEXT`, or `get OFFSET`, which waits for a message. No worker thread ever blocks.

use std::error::Error;
use std::time::Duration;

use mqstore::{Batch, Config, FlushMode, GetOptions, GetStatus, Message, Store};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

async fn serve(store: Store, mut socket: TcpStream) -> Result<()> {
    let (input, mut output) = socket.split();
    let mut lines = BufReader::new(input).lines();
    while let Some(line) = lines.next_line().await? {
        match line.split_once(' ') {
            // Puts from all connections share their syncs.
            Some(("put", text)) => {
                let receipt = store.put_async(&Message::new("lines", text)).await?;
                output
                    .write_all(format!("stored at {}\n", receipt.queue_offset).as_bytes())
                    .await?;
            }
            Some(("get", offset)) => {
                for record in &get(&store, offset.parse()?).await? {
                    output.write_all(record.body()).await?; // from the mapped file
                    output.write_all(b"\n").await?;
                }
            }
            _ => output.write_all(b"expected put TEXT or get OFFSET\n").await?,
        }
    }
    Ok(())
}

/// Waits for messages as a future, and leaves reading from the disk to a thread that may block.
async fn get(store: &Store, offset: u64) -> Result<Batch> {
    let options = GetOptions::default().wait(Duration::from_secs(15)).cached_only(true);
    let batch = store.get_async("lines", 0, offset, &options).await?;
    if batch.status() != GetStatus::NotCached {
        return Ok(batch);
    }
    let store = store.clone();
    Ok(tokio::task::spawn_blocking(move || store.get("lines", 0, offset, &GetOptions::default())).await??)
}

async fn ask(address: std::net::SocketAddr, line: &str) -> Result<String> {
    let mut socket = BufReader::new(TcpStream::connect(address).await?);
    socket.write_all(format!("{line}\n").as_bytes()).await?;
    Ok(socket.lines().next_line().await?.ok_or("no answer")?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(
        dir.path(),
        Config::default().log_file_size(1 << 20).flush_mode(FlushMode::Sync),
    )?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, shared) = (listener.local_addr()?, store.clone());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(shared.clone(), socket));
        }
    });

    let (got, stored) = tokio::try_join!(ask(address, "get 0"), ask(address, "put hello"))?;
    println!("the producer heard {stored:?}, and the consumer {got:?}");
    Ok(store.close()?)
}
