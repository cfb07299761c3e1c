//! A loopback proxy in front of a private Postgres or Redis, which breaks connections on cue.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, sleep_until, timeout},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The connection closes, and the server never gets the request.
    LoseRequest,
    /// The server gets the request and what follows straight after. The connection closes without a reply.
    LoseReply,
    /// From this request on, nothing passes either way, and the connection stays open.
    Silence,
    /// The request is held up.
    Delay(Duration),
    /// The server gets the request at once. Its reply is held up, and so are those behind it.
    DelayReply(Duration),
    /// The connection closes, and the server gets the request later all the same.
    DeliverLate(Duration),
    /// Redis only: the command is run on another connection too, before or after. That reply goes nowhere.
    RepeatBefore,
    RepeatAfter(Duration),
}

struct Cue {
    needle: Vec<u8>,
    skip: usize,
    /// Once the needle is met, this is looked for instead, on that connection alone.
    then: Option<Vec<u8>>,
    connection: Option<SocketAddr>,
    fault: Fault,
    fired: oneshot::Sender<()>,
}

struct Shared {
    target: AtomicU16,
    /// For Redis, whose requests are taken a whole command at a time.
    password: Option<String>,
    cues: Mutex<Vec<Cue>>,
    fired: AtomicU64,
}

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub async fn postgres(stack: &super::Stack) -> Self {
        Self::start(stack.postgres.port, None).await
    }

    /// In front of another Postgres, such as a standby.
    pub async fn postgres_at(port: u16) -> Self {
        Self::start(port, None).await
    }

    /// Leads new connections to another port, as a change of DNS would. Those that are open stay where they are.
    pub fn lead_to(&self, port: u16) {
        self.shared.target.store(port, SeqCst);
    }

    pub async fn redis(stack: &super::Stack) -> Self {
        Self::start(stack.redis.port, Some(stack.secrets.password.clone())).await
    }

    async fn start(target: u16, password: Option<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared =
            Arc::new(Shared { target: target.into(), password, cues: Mutex::default(), fired: AtomicU64::new(0) });
        let accepting = shared.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(client, accepting.clone()));
            }
        });
        Self { port, shared, task }
    }

    /// Applies a fault once, to the `nth` request from now (counting from 1) that contains `needle`.
    /// The receiver is ready when it has begun.
    pub fn on(&self, nth: usize, needle: &str, fault: Fault) -> oneshot::Receiver<()> {
        self.cue(nth, needle, None, fault)
    }

    /// The same for the commit of the next metering turn that has this id. After the id, only the commit names a lane.
    pub fn on_commit_of(&self, id: &str, fault: Fault) -> oneshot::Receiver<()> {
        self.cue(1, id, Some("metering:".into()), fault)
    }

    fn cue(&self, nth: usize, needle: &str, then: Option<Vec<u8>>, fault: Fault) -> oneshot::Receiver<()> {
        let (fired, receiver) = oneshot::channel();
        self.shared.cues.lock().push(Cue {
            needle: needle.into(),
            skip: nth - 1,
            then,
            connection: None,
            fault,
            fired,
        });
        receiver
    }

    /// How many faults have been applied.
    pub fn fired(&self) -> u64 {
        self.shared.fired.load(SeqCst)
    }

    /// Drops the faults that have not been applied yet.
    pub fn disarm(&self) {
        self.shared.cues.lock().clear();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    fn fault_for(&self, connection: SocketAddr, request: &[u8]) -> Option<Fault> {
        let mut cues = self.cues.lock();
        let matches =
            |cue: &Cue| cue.needle.is_empty() || request.windows(cue.needle.len()).any(|part| part == cue.needle);
        let place = cues.iter().position(|cue| cue.connection.is_none_or(|only| only == connection) && matches(cue))?;
        if cues[place].skip > 0 {
            cues[place].skip -= 1;
            return None;
        }
        if let Some(then) = cues[place].then.take() {
            (cues[place].needle, cues[place].connection) = (then, Some(connection));
            return None;
        }
        let cue = cues.remove(place);
        let _ = cue.fired.send(());
        self.fired.fetch_add(1, SeqCst);
        Some(cue.fault)
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let server = TcpStream::connect(("127.0.0.1", self.target.load(SeqCst))).await?;
        server.set_nodelay(true)?;
        Ok(server)
    }

    async fn run_elsewhere(&self, command: &[u8]) -> io::Result<()> {
        let mut server = self.connect().await?;
        let auth = format!("AUTH {}\r\n", self.password.as_deref().unwrap_or_default());
        server.write_all(&[auth.as_bytes(), command, b"QUIT\r\n"].concat()).await?;
        server.read_to_end(&mut Vec::new()).await.map(drop)
    }
}

async fn carry(mut client: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let connection = client.peer_addr()?;
    let mut server = shared.connect().await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let held_until = Mutex::new(None);
    let requests = async {
        let mut buffer = Vec::new();
        loop {
            let length = if shared.password.is_some() { command_length(&buffer) } else { Some(buffer.len()) };
            let Some(length) = length.filter(|&length| length > 0) else {
                buffer.reserve(64 * 1024);
                if from_client.read_buf(&mut buffer).await? == 0 {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
                }
                continue;
            };
            match shared.fault_for(connection, &buffer[..length]) {
                None => {}
                Some(Fault::Delay(delay)) => sleep(delay).await,
                Some(Fault::DelayReply(delay)) => *held_until.lock() = Some(Instant::now() + delay),
                Some(Fault::RepeatBefore) => shared.run_elsewhere(&buffer[..length]).await?,
                Some(Fault::RepeatAfter(delay)) => {
                    let (shared, command) = (shared.clone(), buffer[..length].to_vec());
                    tokio::spawn(async move { (sleep(delay).await, shared.run_elsewhere(&command).await) });
                }
                Some(fault) => return Ok((fault, buffer)),
            }
            to_server.write_all(buffer.drain(..length).as_slice()).await?;
        }
    };
    let replies = async {
        let mut buffer = Vec::with_capacity(8 * 1024);
        while from_server.read_buf(&mut buffer).await? > 0 {
            let held = held_until.lock().take();
            if let Some(until) = held {
                sleep_until(until).await;
            }
            to_client.write_all(&buffer).await?;
            buffer.clear();
        }
        Ok(())
    };
    let (fault, unsent) = tokio::select! {
        ended = requests => ended?,
        ended = replies => return ended,
    };

    match fault {
        Fault::LoseReply => {
            server.write_all(&unsent).await?;
            let _ = timeout(Duration::from_millis(200), tokio::io::copy(&mut client, &mut server)).await;
        }
        Fault::DeliverLate(delay) => {
            drop(client);
            sleep(delay).await;
            server.write_all(&unsent).await?;
            sleep(Duration::from_millis(200)).await;
        }
        Fault::Silence => _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await,
        _ => {}
    }
    Ok(())
}

/// The length of the Redis command at the start of `bytes`, if it is all there.
fn command_length(bytes: &[u8]) -> Option<usize> {
    let number_at = |at: usize| {
        let digits = bytes.get(at + 1..)?.iter().position(|&byte| byte == b'\r')?;
        Some((str::from_utf8(&bytes[at + 1..at + 1 + digits]).ok()?.parse::<usize>().ok()?, at + digits + 3))
    };
    let (parts, mut at) = number_at(0)?;
    for _ in 0..parts {
        let (length, start) = number_at(at)?;
        at = start + length + 2;
    }
    (at <= bytes.len()).then_some(at)
}
