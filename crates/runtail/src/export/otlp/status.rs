//! What a receiver's refusal calls for.
//!
//! This follows the OTLP specification, except that spans also wait for what an operator will fix:
//! a rejected token, a wrong address, or a proxy with nothing behind it. Nor is a whole request
//! dropped at once for one bad trace, or for an error inside the receiver.

use std::time::Duration;

use tonic::Code;

use crate::export::courier::Failure;

/// A longer delay is more likely a mistake than a plan.
const MAX_DELAY: Duration = Duration::from_hours(1);

pub(in crate::export) fn of_grpc(code: Code, message: &str, delay: Option<Duration>) -> Failure {
    match code {
        Code::ResourceExhausted if delay.is_some() => wait(delay),
        Code::ResourceExhausted | Code::OutOfRange if is_about_size(message) => Failure::TooLarge,
        Code::ResourceExhausted => Failure::PerhapsTooLarge { else_wait: false },
        // tonic's servers refuse a large message with this code.
        Code::OutOfRange if delay.is_none() => Failure::PerhapsTooLarge { else_wait: true },
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => wait(delay),
        Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented | Code::NotFound => {
            wait(delay)
        }
        Code::Internal | Code::Unknown => Failure::Fault,
        _ => Failure::Invalid,
    }
}

pub(in crate::export) fn of_http(status: u16, message: &str, delay: Option<Duration>) -> Failure {
    match status {
        413 => Failure::TooLarge,
        // The Collector's answer to a body over its limit.
        400 if message.contains("body too large") => Failure::TooLarge,
        // Go's and nginx's answer to plain HTTP on a TLS port.
        400 if message.contains("HTTPS") => wait(delay),
        429 | 502..=504 => wait(delay),
        // A proxy gave up on the request or cannot reach the receiver; from 520 on, in Cloudflare's words.
        408 | 425 | 511 | 520..=530 => wait(delay),
        300..=399 | 401..=405 | 407 | 410 | 415 | 421 | 426 | 431 | 501 | 505 => wait(delay),
        500.. => Failure::Fault,
        _ => Failure::Invalid,
    }
}

fn wait(delay: Option<Duration>) -> Failure {
    Failure::Wait(delay.map(|delay| delay.min(MAX_DELAY)))
}

/// The wording of gRPC's Go, C, Java and Rust servers.
fn is_about_size(message: &str) -> bool {
    [
        "larger than max",
        "exceeds maximum size",
        "length too large",
        "size limit",
    ]
    .iter()
    .any(|words| message.contains(words))
}
