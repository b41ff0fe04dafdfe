//! Reads the flags that take a time.

use std::time::Duration;

use jiff::{SignedDuration, Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};

const LONGEST: SignedDuration = SignedDuration::from_hours(1);

/// Reads a time before now such as `12h`, or a date with or without a time, in the local zone unless it says otherwise.
pub fn parse_since(text: &str) -> Result<Timestamp, String> {
    let before_now = || Ok(ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs())?.timestamp());
    let local = || Ok(text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system())?.timestamp());
    let parsed: Result<_, jiff::Error> =
        before_now().or_else(|_: jiff::Error| text.parse()).or_else(|_| local());
    parsed.map_err(|_| {
        "expected a length of time such as 12h or 30d, or a time such as \"2026-12-01 03:10\"".into()
    })
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse::<SignedDuration>()).ok();
    let fitting = parsed.filter(|&duration| duration.is_positive() && duration <= LONGEST);
    fitting
        .map(SignedDuration::unsigned_abs)
        .ok_or_else(|| "expected a time of up to an hour, such as 30s or 5m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_is_a_length_or_a_time() {
        let minutes_ago =
            |text| parse_since(text).map(|time| Timestamp::now().duration_since(time).as_mins());
        assert_eq!(["90m", "12h", "1h 30m", "2 hours ago"].map(minutes_ago), [90, 720, 90, 120].map(Ok));
        assert_eq!(parse_since("2026-12-01T03:10+01:00"), Ok("2026-12-01T02:10Z".parse().unwrap()));
        assert!(["30d", "2w", "2026-12-01", "2026-12-01 03:10"].iter().all(|text| parse_since(text).is_ok()));
        assert!(["", "12", "soon", "99999999d"].iter().all(|text| parse_since(text).is_err()));
    }

    #[test]
    fn a_duration_is_bounded() {
        assert_eq!(
            ["5", "5s", "2m"].map(parse_duration),
            [5, 5, 120].map(|seconds| Ok(Duration::from_secs(seconds)))
        );
        assert!(["0", "-1s", "2h", "long"].iter().all(|text| parse_duration(text).is_err()));
    }
}
