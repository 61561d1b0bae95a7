//! Carries a connection on loopback over a channel, so the host can join two sandboxes' ports.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::BytesMut;
use ceteris_guest::{News, Order, Receiver, Sender, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

thread_local! {
    static LISTENERS: RefCell<HashMap<u16, Arc<TcpListener>>> = RefCell::default();
}

pub async fn listen(port: u16) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    LISTENERS.with_borrow_mut(|all| all.insert(port, Arc::new(listener)));
    Ok(())
}

pub async fn accept(port: u16) -> io::Result<TcpStream> {
    let listener = LISTENERS.with_borrow(|all| all.get(&port).cloned());
    Ok(listener.ok_or(io::ErrorKind::InvalidInput)?.accept().await?.0)
}

pub async fn connect(port: u16) -> io::Result<TcpStream> {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await
}

/// The first [`News::Done`] says that the connection is made, and the second that its peer is done writing.
pub async fn carry(
    mut socket: TcpStream,
    orders: &mut Receiver<Order>,
    news: &mut Sender<News>,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    news.send(News::Done).await?;
    let (mut reader, mut writer) = socket.split();
    let outward = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(16 << 10);
            if reader.read_buf(&mut buffer).await? == 0 {
                return news.send(News::Done).await;
            }
            news.send(News::Output(Stream::Stdout, buffer.split().freeze())).await?;
        }
    };
    let inward = async {
        while let Order::Data(bytes) = orders.next().await? {
            writer.write_all(&bytes).await?;
        }
        writer.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}
