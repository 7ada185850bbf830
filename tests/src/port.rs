//! Ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr};

use runtail::{Otlp, Protocol};
use tokio::net::TcpSocket;

/// A reserved loopback port. It refuses connections until a server listens on it.
pub struct Port(TcpSocket);

impl Port {
    /// Reserves a free port.
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("a socket");
        socket.set_reuseaddr(true).expect("a reusable address");
        socket
            .bind((Ipv4Addr::LOCALHOST, 0).into())
            .expect("a free port");
        Self(socket)
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("a bound socket")
    }

    /// Its `http` URL, with no path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// A destination on this port.
    pub fn otlp(&self, protocol: Protocol) -> Otlp {
        Otlp::default().endpoint(self.url()).protocol(protocol)
    }
}
