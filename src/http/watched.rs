//! Closes connections whose clients have gone silent, drip their requests or don't read their answers.

use std::{
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::seats::Seat;
use crate::error::Error;

const TICK: Duration = Duration::from_secs(2);
const FIRST_ANSWER_TICKS: u32 = 5;
/// From a request's first byte to its answer's. A WebSocket, which is pinged every 25 s, stays within it.
const ANSWER_TICKS: u32 = 16;
/// Longer than a router's or load balancer's, so that it is they who close an idle connection.
const IDLE_TICKS: u32 = 48;
const LINGER_TICKS: u32 = 2;
/// hyper doubles a connection's buffer whenever a read fills it, and keeps it while the connection idles.
const MAX_READ_BYTES: usize = (8 << 10) - 1;

pub struct Watched {
    stream: TcpStream,
    seat: Arc<Seat>,
    ticks: Interval,
    ticks_left: u32,
    /// Whether something has been written since the last read.
    answered: bool,
    /// Whether the last answer was an error, which may have been given before the request was all sent.
    refused: bool,
    closing: bool,
    _open: TaskTrackerToken,
}

impl Watched {
    pub fn new(stream: TcpStream, seat: Arc<Seat>, open: TaskTrackerToken) -> Self {
        // This fails only on a connection that has broken already.
        let _ = stream.set_nodelay(true);
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        Self {
            stream,
            seat,
            ticks,
            ticks_left: FIRST_ANSWER_TICKS,
            answered: false,
            refused: false,
            closing: false,
            _open: open,
        }
    }

    fn wait<T>(&mut self, context: &mut Context<'_>) -> Poll<io::Result<T>> {
        while self.ticks_left > 0 && self.ticks.poll_tick(context).is_ready() {
            self.ticks_left -= 1;
        }
        if self.ticks_left == 0 { Poll::Ready(Err(io::ErrorKind::TimedOut.into())) } else { Poll::Pending }
    }

    fn wrote(
        &mut self,
        context: &mut Context<'_>,
        start: &[u8],
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_pending() {
            return self.wait(context);
        }
        if start.starts_with(b"HTTP/") {
            self.refused = matches!(start.get("HTTP/1.1 ".len()), Some(b'4' | b'5'));
        }
        (self.answered, self.ticks_left) = (true, IDLE_TICKS);
        written
    }
}

impl Drop for Watched {
    /// Tells a client that is sent away why, unless that would land in the middle of an answer.
    fn drop(&mut self) {
        if self.seat.sent_away.is_cancelled() && !self.answered {
            let error = Error::unavailable("too_many_connections", "this process has no room for the connection");
            let problem = serde_json::to_string(&error.problem()).unwrap_or_default();
            let answer = format!(
                "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
                 content-type: application/problem+json\r\ncontent-length: {}\r\n\r\n{problem}",
                problem.len()
            );
            let _ = self.stream.try_write(answer.as_bytes());
        }
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = pin!((&mut self.stream).take(MAX_READ_BYTES as u64)).poll_read(context, buffer);
        if read.is_pending() {
            return self.wait(context);
        }
        if !self.seat.receive(buffer.filled().len() - before) {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        if self.answered {
            (self.answered, self.ticks_left) = (false, ANSWER_TICKS);
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.wrote(context, bytes, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.wrote(context, parts.first().map_or(&[], |part| part), written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Closing with bytes unread resets the connection, and a client that is still sending would never see its refusal.
    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.closing {
            ready!(Pin::new(&mut self.stream).poll_shutdown(context))?;
            (self.closing, self.ticks_left) = (true, LINGER_TICKS);
        }
        if !self.refused || self.wait::<()>(context).is_ready() {
            return Poll::Ready(Ok(()));
        }
        let mut discarded = [0; 16 * 1024];
        let mut buffer = ReadBuf::new(&mut discarded);
        ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer))?;
        if buffer.filled().is_empty() {
            return Poll::Ready(Ok(()));
        }
        // Every other task runs before the next read, so a crowd that keeps sending delays no answer.
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

#[cfg(test)]
mod tests {
    use futures_util::poll;
    use tokio::{io::AsyncWriteExt, net::TcpListener};
    use tokio_util::task::TaskTracker;

    use super::{super::seats::Seats, *};

    #[tokio::test]
    async fn what_a_refused_client_goes_on_sending_is_discarded_one_read_at_a_time() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let stream = listener.accept().await.unwrap().0;
        client.write_all(&[b'x'; 20_000]).await.unwrap();
        client.shutdown().await.unwrap();
        stream.readable().await.unwrap();

        let mut watched = Watched::new(stream, Seats::new(10).seat(0).await, TaskTracker::new().token());
        watched.write_all(b"HTTP/1.1 431 ").await.unwrap();
        let mut closing = pin!(watched.shutdown());
        assert!(poll!(&mut closing).is_pending());
        closing.await.unwrap();
    }
}
