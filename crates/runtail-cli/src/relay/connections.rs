//! Accepting connections, limiting their number and their idleness, and closing them.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::{Relay, routes};
use crate::terminal;

/// A connection is closed unless it makes a request that is admitted within so long, and then once
/// it has made none for [`IDLE`].
const FIRST_REQUEST: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_mins(2);
/// How long requests in progress have to finish at a stop.
const LAST_REQUESTS: Duration = Duration::from_secs(3);
const MAX_STREAMS: u32 = 64;
const WINDOW: u32 = 1 << 20;
const MAX_FRAME: u32 = 256 << 10;

pub(super) struct Connections {
    slots: Arc<Semaphore>,
    /// Every listener and connection has a receiver, which it drops when it is done.
    stop: watch::Sender<()>,
}

impl Connections {
    pub(super) fn new(limit: u16) -> Self {
        Self {
            slots: Arc::new(Semaphore::new(limit.into())),
            stop: watch::Sender::new(()),
        }
    }

    pub(super) fn accept(&self, listener: TcpListener, relay: &Arc<Relay>) {
        let (slots, relay, mut stop) = (
            Arc::clone(&self.slots),
            Arc::clone(relay),
            self.stop.subscribe(),
        );
        tokio::spawn(async move {
            let (too_many, failing) = (Once::new(), Once::new());
            loop {
                let accepted = tokio::select! {
                    accepted = listener.accept() => accepted,
                    _ = stop.changed() => return,
                };
                match (accepted, Arc::clone(&slots).try_acquire_owned()) {
                    (Ok((stream, _)), Ok(slot)) => {
                        let (relay, stop) = (Arc::clone(&relay), stop.clone());
                        tokio::spawn(async move { (open(stream, relay, stop).await, slot) });
                    }
                    // Senders retry a connection that is closed unanswered.
                    (Ok(_), Err(_)) => too_many.call_once(|| {
                        terminal::warn(
                            "connections are being turned away: --max-connections is reached",
                        );
                    }),
                    (Err(error), _) => {
                        failing.call_once(|| {
                            terminal::warn(format_args!("cannot accept a connection: {error}"))
                        });
                        sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        });
    }

    /// Stops listening, and waits for the requests in progress.
    pub(super) async fn close(self) {
        self.stop.send_replace(());
        // A request that is cut off was not acknowledged, so its sender still has it.
        let _ = timeout(LAST_REQUESTS, self.stop.closed()).await;
    }
}

async fn open(stream: TcpStream, relay: Arc<Relay>, stop: watch::Receiver<()>) {
    // Without this, an answer is only slower.
    let _ = stream.set_nodelay(true);
    let Some(tls) = relay.access().tls.clone() else {
        return serve(stream, relay, stop).await;
    };
    if let Ok(Ok(stream)) = timeout(FIRST_REQUEST, tls.accept(stream)).await {
        serve(stream, relay, stop).await;
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    relay: Arc<Relay>,
    mut stop: watch::Receiver<()>,
) {
    let admitted = Arc::new(Notify::new());
    let service = service_fn(|request| {
        let (relay, admitted) = (Arc::clone(&relay), Arc::clone(&admitted));
        async move {
            Ok::<_, Infallible>(routes::answer(relay, request, || admitted.notify_one()).await)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_frame_size(MAX_FRAME);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let (mut patience, mut last_words) = (FIRST_REQUEST, Duration::ZERO);
    loop {
        tokio::select! {
            _ = &mut connection => return,
            () = admitted.notified() => (patience, last_words) = (IDLE, routes::BODY_PATIENCE),
            () = sleep(patience) => break,
            _ = stop.changed() => break,
        }
    }
    connection.as_mut().graceful_shutdown();
    let _ = timeout(last_words, connection).await;
}
