//! The host's side of a sandbox's stream, against a stand-in for the guest.

use std::io::Cursor;

use ceteris_guest::{
    Attributes, Change, Disk, Exited, Link, News, Node, Order, Side, Stream, split,
};
use tokio::io::AsyncReadExt;

use crate::fuzz;

fn news() -> Vec<News> {
    let change = |node| News::Changed(Change { path: "a/b".into(), node, size: 9, existed: true });
    vec![
        News::Done,
        News::Output(Stream::Stdout, vec![b'x'; 200].into()),
        News::Dropped(Stream::Stderr, 1 << 40),
        News::Failed("a reason".into()),
        change(Node::File(Attributes { mode: 0o644, owner: Some((1, 2)), modified: Some(3) })),
        change(Node::Link("target".into())),
        News::Exited(Exited {
            status: 1,
            out_of_memory: true,
            peak_memory_bytes: 9,
            cpu_s: 0.5,
            disk: Disk::Fine,
        }),
    ]
}

/// What the guest's own code sends on two channels.
async fn capture() -> Vec<u8> {
    let ((silent, _held), (writer, mut sent)) = (tokio::io::duplex(1), tokio::io::duplex(1 << 20));
    let (link, _) = Link::new(silent, writer, Side::Guest);
    for _ in 0..2 {
        let (mut sender, _) = split::<News, Order>(link.open().await.unwrap());
        for news in news() {
            sender.send(news).await.unwrap();
        }
    }
    // Lets the link write all of it out.
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
    drop(link);
    let mut bytes = Vec::new();
    sent.read_to_end(&mut bytes).await.unwrap();
    bytes
}

/// Every message that the host makes of these bytes, which it must read to an end.
async fn hear(bytes: Vec<u8>) -> Vec<News> {
    let (_link, mut channels) = Link::new(Cursor::new(bytes), tokio::io::sink(), Side::Host);
    let mut heard = Vec::new();
    while let Some(channel) = channels.recv().await {
        let (_, mut receiver) = split::<Order, News>(channel);
        while let Ok(news) = receiver.next().await {
            heard.push(news);
        }
    }
    heard
}

#[test]
fn a_damaged_stream_ends_and_gives_no_more_than_it_held() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let whole = runtime.block_on(capture());
    assert_eq!(runtime.block_on(hear(whole.clone()))[..news().len()], news());
    fuzz(2000, |mutator| {
        let bytes = mutator.bytes(&whole);
        let heard = runtime.block_on(hear(bytes.clone()));
        let size = |news: &News| if let News::Output(_, text) = news { 4 + text.len() } else { 4 };
        assert!(heard.iter().map(size).sum::<usize>() <= bytes.len());
        heard.len() >= news().len()
    });
}
