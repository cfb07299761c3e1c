//! The listening socket and the server's lifetime.

use std::{io, net::SocketAddr, time::Duration};

use anyhow::Context;
use poem::{
    Server,
    http::uri::Scheme,
    listener::Acceptor,
    web::{LocalAddr, RemoteAddr},
};
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio_util::task::TaskTracker;

use super::{Api, watched::Watched};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const BACKLOG_CONNECTIONS: u32 = 4096;
const MAX_HTTP2_STREAMS: u32 = 256;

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

/// Serves until `stop` is ready, and then finishes the requests in progress. WebSockets outlive that, so it returns
/// what tracks the connections that are still open.
pub async fn serve(listener: TcpListener, api: Api, stop: impl Future<Output = ()>) -> io::Result<TaskTracker> {
    let open = TaskTracker::new();
    let acceptor = NoDelay { address: listener.local_addr()?, listener, open: open.clone() };
    let server = Server::new_with_acceptor(acceptor).http2_max_concurrent_streams(MAX_HTTP2_STREAMS);
    server.run_with_graceful_shutdown(api.into_endpoint(), stop, Some(SHUTDOWN_TIMEOUT)).await?;
    open.close();
    Ok(open)
}

/// poem's own acceptor leaves Nagle's algorithm on.
struct NoDelay {
    listener: TcpListener,
    address: SocketAddr,
    open: TaskTracker,
}

impl Acceptor for NoDelay {
    type Io = Watched;

    fn local_addr(&self) -> Vec<LocalAddr> {
        vec![LocalAddr(self.address.into())]
    }

    async fn accept(&mut self) -> io::Result<(Watched, LocalAddr, RemoteAddr, Scheme)> {
        match self.listener.accept().await {
            Ok((stream, peer)) => {
                stream.set_nodelay(true)?;
                let stream = Watched::new(stream, self.open.token());
                Ok((stream, LocalAddr(self.address.into()), RemoteAddr(peer.into()), Scheme::HTTP))
            }
            Err(error) => {
                // Out of file descriptors, most likely. poem would try again at once and spin.
                tokio::time::sleep(Duration::from_millis(20)).await;
                Err(error)
            }
        }
    }
}
