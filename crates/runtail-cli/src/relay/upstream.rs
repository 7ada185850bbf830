//! Where the relay forwards to, which must not be the relay.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};

use anyhow::{Result, bail};
use http::Uri;
use runtail::Otlp;

/// Holds the sending relay's id. A request that comes back through a proxy is known by it.
pub(super) const RELAY_HEADER: &str = "runtail-relay";

/// The destination that the environment names.
pub(super) fn otlp(own: impl Iterator<Item = SocketAddr>, id: &str) -> Result<Otlp> {
    let otlp = Otlp::default().header(RELAY_HEADER, id);
    let url = otlp.url()?;
    for own in own {
        if reaches(&url, own) {
            bail!(
                "the relay would forward to itself at {own}; set OTEL_EXPORTER_OTLP_ENDPOINT to your \
                 collector (OTEL_EXPORTER_OTLP_TRACES_ENDPOINT wins over it), or give --out FILE"
            );
        }
    }
    Ok(otlp)
}

fn reaches(url: &Uri, own: SocketAddr) -> bool {
    let usual_port = if url.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    if url.port_u16().unwrap_or(usual_port) != own.port() {
        return false;
    }
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    // A name that does not resolve yet is left to the header.
    let mut targets = (host, 0).to_socket_addrs().into_iter().flatten();
    targets.any(|target| {
        let (ip, own) = (target.ip().to_canonical(), own.ip());
        // Only an address of this machine can be bound.
        ip == own
            || ip.is_unspecified() && own.is_loopback()
            || own.is_unspecified() && UdpSocket::bind(target).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::reaches;

    #[test]
    fn other_spellings_of_the_own_address_are_seen_through() {
        let check = |url: &str, own: &str| reaches(&url.parse().unwrap(), own.parse().unwrap());
        assert!(check("http://localhost:4318/v1/traces", "127.0.0.1:4318"));
        assert!(check("http://[::ffff:127.0.0.1]:4318", "127.0.0.1:4318"));
        assert!(check("http://0.0.0.0:4318", "127.0.0.1:4318"));
        assert!(check("https://127.0.0.1", "0.0.0.0:443"));
        assert!(!check("http://127.0.0.1:4317", "127.0.0.1:4318"));
        assert!(!check("http://127.0.0.2:4318", "127.0.0.1:4318"));
    }
}
