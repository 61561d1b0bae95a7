//! One of the agent's connections, on a channel of its own.
//!
//! Every request repeats its conversation, so the guest sends what the turn before held as a
//! reference to it. The host's first byte says whether it remembers turns; its others are the reply.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use ceteris_repeats::{Span, difference};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Join, WriteHalf};
use tokio::sync::Semaphore;
use tokio_util::io::StreamReader;

use crate::{Channel, Receiver, Sender};

/// Of each turn.
const REMEMBERED_BYTES: usize = 2 << 20;
/// Over all sandboxes, which bounds what the host holds.
static REMEMBERING: Semaphore = Semaphore::const_new(32);
const FIRST_READ_BYTES: usize = 16 << 10;
const MAX_READ_BYTES: usize = 512 << 10;
/// A search costs more than sending fewer.
const MIN_SEARCHED_BYTES: usize = 8 << 10;

/// The host's end.
pub type Connection =
    Join<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>, WriteHalf<Channel>>;

#[derive(Serialize, Deserialize)]
enum Piece {
    New(Bytes),
    /// An offset and a length in the turn before.
    Repeat(usize, usize),
    /// The agent has had a reply, and writes again.
    Turn,
    End,
}

#[derive(Default)]
struct Turns {
    previous: Bytes,
    current: BytesMut,
}

impl Turns {
    fn add(&mut self, bytes: &[u8]) {
        let room = REMEMBERED_BYTES - self.current.len();
        self.current.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    /// The two buffers take turns, since fresh memory costs more than filling it.
    fn advance(&mut self) {
        let mut spare = std::mem::take(&mut self.previous).try_into_mut().unwrap_or_default();
        spare.clear();
        self.previous = std::mem::replace(&mut self.current, spare).freeze();
    }
}

pub async fn accept(channel: Channel) -> io::Result<Connection> {
    let ((read, mut write), permit) = (tokio::io::split(channel), REMEMBERING.try_acquire().ok());
    write.write_u8(permit.is_some().into()).await?;
    let state = (Receiver::new(read), Turns::default(), permit);
    let bytes = stream::try_unfold(state, async |(mut pieces, mut turns, permit)| {
        let bytes = match pieces.next().await? {
            Piece::New(bytes) => bytes,
            Piece::Repeat(from, length) => {
                let known = turns.previous.get(from..from.saturating_add(length));
                turns.previous.slice_ref(known.ok_or(io::ErrorKind::InvalidData)?)
            }
            Piece::Turn => {
                turns.advance();
                Bytes::new()
            }
            Piece::End => return Ok(None),
        };
        if permit.is_some() {
            turns.add(&bytes);
        }
        Ok(Some((bytes, (pieces, turns, permit))))
    });
    Ok(tokio::io::join(StreamReader::new(bytes.fuse().boxed()), write))
}

/// The guest's end. Returns once both sides have stopped writing.
pub async fn carry(socket: impl AsyncRead + AsyncWrite, channel: Channel) -> io::Result<()> {
    let ((mut agent_says, mut agent_hears), (mut replies, pieces)) =
        (tokio::io::split(socket), tokio::io::split(channel));
    let (is_remembered, was_answered) = (AtomicBool::new(false), AtomicBool::new(false));
    let inward = async {
        is_remembered.store(replies.read_u8().await? != 0, Relaxed);
        let mut buffer = vec![0; FIRST_READ_BYTES];
        while let read @ 1.. = replies.read(&mut buffer).await? {
            was_answered.store(true, Relaxed);
            agent_hears.write_all(&buffer[..read]).await?;
        }
        agent_hears.shutdown().await
    };
    let outward = async {
        let (mut pieces, mut turns, mut resume) = (Sender::new(pieces), Turns::default(), 0);
        let mut buffer = vec![0; FIRST_READ_BYTES];
        while let read @ 1.. = agent_says.read(&mut buffer).await? {
            if was_answered.swap(false, Relaxed) && is_remembered.load(Relaxed) {
                pieces.queue(Piece::Turn).await?;
                turns.advance();
                resume = 0;
            }
            let (said, mut spans) = (&buffer[..read], vec![Span::New(0..read)]);
            if read >= MIN_SEARCHED_BYTES && !turns.previous.is_empty() {
                spans = difference(&turns.previous, said, &mut resume);
                // Another conversation, or the new end of this one.
                if let [Span::New(_)] = spans[..] {
                    turns.previous.clear();
                }
            }
            for span in spans {
                let piece = match span {
                    Span::New(range) => Piece::New(Bytes::copy_from_slice(&said[range])),
                    Span::Copy(from, length) => Piece::Repeat(from, length),
                };
                pieces.queue(piece).await?;
            }
            pieces.flush().await?;
            turns.add(said);
            if read == buffer.len() {
                buffer.resize(MAX_READ_BYTES.min(read * 4), 0);
            }
        }
        pieces.send(Piece::End).await
    };
    tokio::try_join!(inward, outward).map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;

    use rand::rngs::ChaCha8Rng;
    use rand::{Rng, RngExt, SeedableRng};
    use tokio_util::io::InspectReader;

    use super::*;
    use crate::{Link, Side};

    #[tokio::test]
    async fn edited_turns_arrive_unchanged_and_little_of_them_crosses_the_stream() -> io::Result<()>
    {
        let (host, guest) = tokio::io::duplex(64 << 10);
        let ((host, guest), crossed) =
            ((tokio::io::split(host), tokio::io::split(guest)), Arc::new(AtomicUsize::new(0)));
        let counter = crossed.clone();
        let counted =
            InspectReader::new(host.0, move |bytes| _ = counter.fetch_add(bytes.len(), Relaxed));
        let (_host, mut channels) = Link::new(counted, host.1, Side::Host);
        let (guest, _) = Link::new(guest.0, guest.1, Side::Guest);
        let (mut agent, socket) = tokio::io::duplex(100_000);
        tokio::spawn(carry(socket, guest.open().await?));
        agent.write_u8(0).await?;
        let mut gateway = accept(channels.recv().await.ok_or(io::ErrorKind::BrokenPipe)?).await?;
        gateway.read_u8().await?;

        let (mut random, mut turn, mut sent) = (ChaCha8Rng::seed_from_u64(1), Vec::new(), 0);
        // The last turns are longer than what is remembered.
        for _ in 0..40 {
            let mut more = vec![0; random.random_range(1..120_000)];
            random.fill_bytes(&mut more);
            turn.extend(more);
            let at = random.random_range(0..turn.len());
            turn.splice(at..turn.len().min(at + random.random_range(0..9)), *b"edit");
            let mut heard = vec![0; turn.len()];
            tokio::try_join!(agent.write_all(&turn), gateway.read_exact(&mut heard))?;
            assert!(heard == turn);
            gateway.write_u8(7).await?;
            assert_eq!(agent.read_u8().await?, 7);
            sent += turn.len();
        }
        assert!(turn.len() > REMEMBERED_BYTES && crossed.load(Relaxed) < sent / 5);
        agent.shutdown().await?;
        assert_eq!(gateway.read(&mut [0]).await?, 0);
        Ok(())
    }
}
