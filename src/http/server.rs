//! The listening socket, and each connection's life. hyper is driven from here, since poem's server has no limits to set.

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, sync::Arc, task::Poll, time::Duration};

use anyhow::Context;
use futures_util::poll;
use http_body_util::combinators::BoxBody;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use poem::{
    http::{HeaderValue, StatusCode, header, uri::Scheme},
    web::{LocalAddr, RemoteAddr},
};
use tokio::{
    net::{TcpListener, TcpSocket, lookup_host},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Api,
    pace::Pace,
    paths::Tree,
    seats::{Seat, Seats},
    watched::Watched,
};
use crate::store::Caller;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG_CONNECTIONS: u32 = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Binds `host`, or with none every interface: IPv6 and IPv4, or on a machine without IPv6 only IPv4.
pub async fn bind(host: Option<&str>, port: u16) -> anyhow::Result<TcpListener> {
    let bound = match host {
        Some(host) => listen(host, port).await,
        None => match listen("::", port).await {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => listen("0.0.0.0", port).await,
            bound => bound,
        },
    };
    bound.with_context(|| format!("can't listen on port {port}; set PORT to another"))
}

async fn listen(host: &str, port: u16) -> io::Result<TcpListener> {
    let address = lookup_host((host, port)).await?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG_CONNECTIONS)
}

struct Server {
    routes: Tree,
    address: SocketAddr,
    stopping: CancellationToken,
    keyless_answers: Pace,
    keyless_refusals: Pace,
    keyed_refusals: Pace,
}

/// Serves up to `connections` at once until `stop` is ready, and then finishes the requests in progress. WebSockets
/// outlive that, so it returns what tracks the connections that are still open.
pub async fn serve(
    listener: TcpListener,
    api: Api,
    connections: usize,
    stop: impl Future<Output = ()>,
) -> io::Result<TaskTracker> {
    let server = Arc::new(Server {
        routes: api.into_routes(),
        address: listener.local_addr()?,
        stopping: CancellationToken::new(),
        keyless_answers: Pace::new(),
        keyless_refusals: Pace::new(),
        keyed_refusals: Pace::new(),
    });
    let (seats, serving, open) = (Seats::new(connections), TaskTracker::new(), TaskTracker::new());
    let accept = async {
        let pace = Pace::new();
        for arrival in 0..=u64::MAX {
            pace.wait().await;
            let Ok((stream, peer)) = listener.accept().await else {
                // The machine is out of something, most likely, and trying again at once would spin.
                sleep(Duration::from_millis(20)).await;
                continue;
            };
            let seat = seats.seat(arrival).await;
            let stream = Watched::new(stream, seat.clone(), open.token());
            serving.spawn(server.clone().converse(stream, peer, seat));
        }
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    server.stopping.cancel();
    serving.close();
    let _ = timeout(SHUTDOWN_TIMEOUT, serving.wait()).await;
    open.close();
    Ok(open)
}

impl Server {
    async fn converse(self: Arc<Self>, stream: Watched, peer: SocketAddr, seat: Arc<Seat>) {
        let service = service_fn(|request| self.answer(request, peer, &seat));
        let mut http = http1::Builder::new();
        http.max_header_size(MAX_HEAD_BYTES).max_buf_size(2 * MAX_HEAD_BYTES).header_read_timeout(None);
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        // A token of its own, so that connections don't contend for one lock each time that they are polled.
        let stopping = self.stopping.child_token();
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = seat.sent_away.cancelled() => {}
            () = stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        peer: SocketAddr,
        seat: &Seat,
    ) -> Result<hyper::Response<BoxBody<bytes::Bytes, io::Error>>, Infallible> {
        seat.begin_request();
        let request = (request, LocalAddr(self.address.into()), RemoteAddr(peer.into()), Scheme::HTTP);
        let mut answering = self.routes.answer(Box::new(request.into()));
        let answering = async {
            // A known key is checked before the request first waits, and from then on a crowd can't displace it.
            let response = match poll!(&mut answering) {
                Poll::Ready(response) => response,
                Poll::Pending => {
                    if !Caller::current().is_keyless() {
                        seat.show_key();
                    }
                    answering.await
                }
            };
            (response, Caller::current())
        };
        let (mut response, caller) = Caller::Keyless(0).scope(answering).await;

        match (caller.is_keyless(), response.status().as_u16() >= 400) {
            (true, true) => self.keyless_refusals.wait().await,
            (true, false) => self.keyless_answers.wait().await,
            (false, true) => self.keyed_refusals.wait().await,
            (false, false) => {}
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            seat.leave();
        } else if !seat.end_request(!caller.is_keyless()) {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response.into())
    }
}
