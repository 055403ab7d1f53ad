//! Durations as Dapr reads them: in ISO 8601, or as Go writes them.

use jiff::{SignedDuration, Span};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// More digits of a fraction than these are worth less than a nanosecond, even in hours.
const FRACTION_DIGITS: usize = 18;

/// Reads a duration. An empty text is zero, and only Go's spelling may be negative.
pub(crate) fn parse_span(text: &str) -> Option<Span> {
    let text = text.trim();
    if matches!(text, "" | "P" | "PT") {
        return Some(Span::new());
    }
    if let Some(duration) = parse_go_duration(text) {
        return duration.try_into().ok();
    }
    // Dapr takes a `T` with nothing after it.
    let text = text.strip_suffix('T').unwrap_or(text);
    text.replace('\u{3bc}', "u").parse().ok().filter(|span: &Span| !span.is_negative())
}

/// Reads a duration with a fixed length. A negative one is zero.
#[cfg(feature = "http")]
pub(crate) fn parse_duration(text: &str) -> Option<std::time::Duration> {
    let duration = parse_span(text)?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(duration.try_into().unwrap_or_default())
}

/// Reads what Go's `time.ParseDuration` does: a sign, and then numbers with units, in any order.
fn parse_go_duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0_i64;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_in_number(c))?);
        let (unit, after) = after.split_at(after.find(is_in_number).unwrap_or(after.len()));
        nanos = nanos.checked_add(multiply(number, nanos_in(unit)?)?)?;
        rest = after;
        if rest.is_empty() {
            let sign = if text.starts_with('-') { -1 } else { 1 };
            return Some(SignedDuration::from_nanos(sign * nanos));
        }
    }
}

fn nanos_in(unit: &str) -> Option<i128> {
    match unit {
        "ns" => Some(1),
        // The micro sign, and the Greek letter that looks the same.
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" => Some(NANOS_PER_SECOND),
        "m" => Some(60 * NANOS_PER_SECOND),
        "h" => Some(3600 * NANOS_PER_SECOND),
        _ => None,
    }
}

/// Multiplies a decimal number, such as `1.5`, `.5` or `1.`, by `unit`.
fn multiply(number: &str, unit: i128) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') {
        return None;
    }
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let product = digits.checked_mul(unit)? / 10_i128.pow(fraction.len() as u32);
    product.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_go_takes_is_read() {
        for (text, millis) in [
            ("1.5h30m", 7_200_000),
            ("30m1h", 5_400_000),
            ("1s1s", 2_000),
            (".5s", 500),
            ("1.s", 1_000),
            ("+2m", 120_000),
            ("-1.5s", -1_500),
            ("-0", 0),
            ("1000\u{b5}s1000\u{3bc}s1000us1000000ns", 4),
            ("0.3333333333333333333333333333333333333333333h", 1_199_999),
            ("2562047h", 9_223_369_200_000),
        ] {
            assert_eq!(parse_go_duration(text).map(|it| it.as_millis()), Some(millis), "{text}");
            assert!(parse_span(text).is_some(), "{text}");
        }
    }

    #[test]
    fn what_go_refuses_is_no_go_duration() {
        for text in ["", "-", "5", "s", ".s", "1.2.3s", "1d", "1h5", "1h-5m", "--1s", "2562048h"] {
            assert_eq!(parse_go_duration(text), None, "{text}");
        }
    }
}
