//! `runtail relay`

mod access;
mod answer;
mod body;
mod connections;
mod routes;
mod signals;
mod upstream;

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::ValueHint;
use opentelemetry::metrics::{Counter, MeterProvider};
use opentelemetry_sdk::Resource;
use runtail::receiver::{Receiver, check_span_file};
use runtail::{Destination, Runtail};
use tokio::net::TcpListener;

use self::access::Access;
use self::body::Budget;
use self::connections::Connections;
use self::signals::{Order, Signals};
use crate::{Global, meters, terminal};

const SERVICE: &str = "runtail-relay";
/// They share the sampler's lock, so more would only wait for it.
const MAX_WORKERS: usize = 8;

/// Serve OTLP, so that agents in any language are sampled, and a run gets one verdict across services
///
/// Kept traces go to $OTEL_EXPORTER_OTLP_ENDPOINT, or to a file. SIGHUP reloads the settings, the token
/// and the certificate.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  runtail relay --out kept.jsonl
  OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318 runtail relay
  runtail relay --grpc 0.0.0.0:4317 --token-file token --tls-cert chain.pem --tls-key key.pem

Then start each agent with OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://localhost:4318/v1/traces")]
pub(crate) struct Args {
    /// Listen for OTLP over gRPC here [default: 127.0.0.1:4317, unless only --http is given]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    grpc: Option<SocketAddr>,
    /// Listen for OTLP over HTTP here [default: 127.0.0.1:4318, unless only --grpc is given]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Append to this file of OTLP JSON Lines, instead of exporting to $OTEL_EXPORTER_OTLP_ENDPOINT. It is
    /// rotated, to keep at most 1 GiB for at most 7 days
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    /// How long a run that looks over waits for more spans; keep it above the senders' batch delay
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = humantime::parse_duration)]
    grace: Duration,
    /// The largest request, before and after decompression
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = request_size)]
    max_request: usize,
    /// How many connections may be open at once; keep it well under `ulimit -n`
    #[arg(long, value_name = "N", default_value = "512")]
    max_connections: NonZero<u16>,
    #[command(flatten)]
    access: access::Args,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok();
    let found = found.and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "expected a host and a port, such as 127.0.0.1:4318".into())
}

fn request_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes);
    let bytes = bytes.filter(|bytes| (1 << 10..=512 << 20).contains(bytes));
    bytes
        .map(|bytes| bytes as usize)
        .ok_or("expected a size from 1KiB to 512MiB")
}

impl Args {
    fn addresses(&self) -> Vec<(&'static str, SocketAddr)> {
        let loopback = |port| Some(SocketAddr::from(([127, 0, 0, 1], port)));
        let (grpc, http) = match (self.grpc, self.http) {
            (None, None) => (loopback(4317), loopback(4318)),
            given => given,
        };
        let named = [("gRPC", grpc), ("HTTP", http)].into_iter();
        named
            .filter_map(|(protocol, address)| Some((protocol, address?)))
            .collect()
    }
}

/// What every connection shares.
struct Relay {
    receiver: Receiver,
    access: RwLock<Arc<Access>>,
    budget: Budget,
    /// Marks the requests that this relay sends.
    id: String,
    requests: Option<Counter<u64>>,
}

impl Relay {
    fn access(&self) -> Arc<Access> {
        Arc::clone(&self.access.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Changes everything or nothing.
    fn reload(&self, args: &Args, global: &Global) -> Result<()> {
        let access = Access::load(&args.access)?;
        self.receiver.reload(global.settings()?)?;
        *self.access.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(access);
        Ok(())
    }
}

pub(crate) fn run(args: &Args, global: &Global) -> Result<ExitCode> {
    let workers = std::thread::available_parallelism().map_or(1, NonZero::get);
    // This thread moves bytes, and the workers read them.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(workers.clamp(2, MAX_WORKERS))
        .thread_name("runtail-relay")
        .enable_all()
        .build()?;
    let access = Access::load(&args.access)?;
    for (_, address) in args.addresses() {
        access.check_address(address, &args.access)?;
    }
    let (signals, listeners) =
        runtime.block_on(async { anyhow::Ok((Signals::new()?, listen(args).await?)) })?;
    let relay = Arc::new(start(args, global, access)?);
    runtime.block_on(serve(&relay, listeners, signals, args, global))?;
    // The engine says what stays undelivered.
    let outcome = relay.receiver.shutdown();
    let total = relay.receiver.stats().total;
    terminal::note(format_args!(
        "stopped: took {} spans, kept {} of {} runs, exported {} spans",
        total.spans_seen,
        total.runs_kept.values().sum::<u64>(),
        total.runs_seen,
        total.spans_exported,
    ));
    Ok(outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

async fn listen(args: &Args) -> Result<Vec<(&'static str, TcpListener)>> {
    let mut listeners = Vec::new();
    for (protocol, address) in args.addresses() {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| {
            let option = protocol.to_lowercase();
            format!("cannot listen on {address} (choose another address with --{option})")
        })?;
        listeners.push((protocol, listener));
    }
    Ok(listeners)
}

fn start(args: &Args, global: &Global, access: Access) -> Result<Relay> {
    let id = format!("{:032x}", fastrand::u128(..));
    let destination = match &args.out {
        Some(path) => {
            check_span_file(path).with_context(|| format!("cannot write {}", path.display()))?;
            Destination::file(path)
        }
        None => upstream::otlp(args.addresses().iter().map(|&(_, own)| own), &id)?.into(),
    };
    let settings = global.settings()?;
    let mut builder = Runtail::builder()
        .configure(|own| *own = settings)
        .destination(destination);
    let (resource, mut requests) = (resource(), None);
    if let Some(provider) = meters::from_env(resource.clone())? {
        let meter = provider.meter("runtail");
        let counter = meter.u64_counter("runtail.relay.requests");
        let counter = counter.with_description("OTLP requests to the relay, by outcome.");
        requests = Some(counter.with_unit("{request}").build());
        builder = builder.meter_provider(&provider);
    }
    Ok(Relay {
        receiver: Receiver::start(builder, &resource, args.grace)?,
        access: RwLock::new(Arc::new(access)),
        budget: Budget::new(args.max_request),
        id,
        requests,
    })
}

fn resource() -> Resource {
    let found = Resource::builder().build();
    match found.get(&"service.name".into()) {
        Some(name) if !name.as_str().starts_with("unknown_service") => found,
        _ => Resource::builder().with_service_name(SERVICE).build(),
    }
}

async fn serve(
    relay: &Arc<Relay>,
    listeners: Vec<(&str, TcpListener)>,
    mut signals: Signals,
    args: &Args,
    global: &Global,
) -> Result<()> {
    /// Senders wait in the listeners' queues for so long, and are then told to retry.
    const START_PATIENCE: Duration = Duration::from_secs(1);
    let is_ready = async {
        while relay.receiver.readiness().is_err() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let _ = tokio::time::timeout(START_PATIENCE, is_ready).await;
    let connections = Connections::new(args.max_connections.get());
    let scheme = if relay.access().tls.is_some() {
        "https"
    } else {
        "http"
    };
    for (protocol, listener) in listeners {
        let address = listener.local_addr()?;
        terminal::note(format_args!(
            "listening for OTLP over {protocol} on {scheme}://{address}"
        ));
        connections.accept(listener, relay);
    }
    while signals.next().await == Order::Reload {
        match relay.reload(args, global) {
            Ok(()) => terminal::note("reloaded"),
            Err(error) => terminal::warn(format_args!(
                "not reloaded, so nothing has changed: {error:#}"
            )),
        }
    }
    connections.close().await;
    Ok(())
}
