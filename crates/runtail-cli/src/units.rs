//! Numbers and times as people read and type them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use runtail_core::otlp::unix_nanos;

/// `1,234,567`
pub(crate) fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 run`, `2 runs`
pub(crate) fn counted(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        count(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `850ms`, `4.2s`, `3m07s`, `2h05m`
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 if time.is_zero() => "0s".into(),
        0 if time.as_millis() < 10 => format!("{:.1}ms", time.as_secs_f64() * 1e3),
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `$0.00060`, `$12.35`, or `?` for a cost that is unknown.
pub(crate) fn usd(cost: Option<f64>) -> String {
    match cost {
        None => "?".into(),
        Some(0.0) => "$0".into(),
        Some(cost @ ..0.01) => format!("${cost:.5}"),
        Some(cost @ ..1.0) => format!("${cost:.3}"),
        Some(cost) => format!("${cost:.2}"),
    }
}

/// `12.5%`
pub(crate) fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// `2026-01-31T09:30:00.250000Z`
pub(crate) fn timestamp(unix_nanos: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(unix_nanos)).to_string()
}

/// `2026-01-31 09:30:00`, in UTC.
pub(crate) fn clock(unix_nanos: u64) -> String {
    timestamp(unix_nanos)[..19].replace('T', " ")
}

/// A date, a date and time, or how long ago, as Unix nanoseconds.
pub(crate) fn parse_time(text: &str) -> Result<u64, String> {
    let ago = humantime::parse_duration(text.trim_end_matches(" ago"));
    if let Some(time) = ago.ok().and_then(|ago| SystemTime::now().checked_sub(ago)) {
        return Ok(unix_nanos(time));
    }
    let (local, offset) = split_offset(text);
    let completions = ["", ":00", "T00:00:00"];
    let time = completions
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{local}{rest}")).ok());
    let time = time.ok_or(
        "expected a time such as 2026-01-31 or 2026-01-31T09:30 (UTC), or an age such as 2h",
    )?;
    Ok(unix_nanos(time).saturating_add_signed(-offset * 1_000_000_000))
}

/// Splits a final `Z` or `+01:00` from a time, and gives it in seconds.
fn split_offset(text: &str) -> (&str, i64) {
    let offset = || {
        let (local, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
        let (hours, minutes) = offset.strip_prefix(['+', '-'])?.split_once(':')?;
        let seconds = 3600 * hours.parse::<i64>().ok()? + 60 * minutes.parse::<i64>().ok()?;
        Some((
            local,
            if offset.starts_with('-') {
                -seconds
            } else {
                seconds
            },
        ))
    };
    offset().unwrap_or((text.trim_end_matches('Z'), 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for (typed, meant) in [
            ("2026-01-31", "2026-01-31 00:00:00"),
            ("2026-01-31 09:30", "2026-01-31 09:30:00"),
            ("2026-01-31T09:30:05.5Z", "2026-01-31 09:30:05"),
            ("2026-01-31T09:30:00+05:30", "2026-01-31 04:00:00"),
            ("2026-01-31T20:00-08:00", "2026-02-01 04:00:00"),
        ] {
            assert_eq!(clock(parse_time(typed).unwrap()), meant);
        }
        assert!(parse_time("2h").unwrap() < parse_time("1h ago").unwrap());
        assert!(parse_time("01/02/2026").is_err());
    }
}
