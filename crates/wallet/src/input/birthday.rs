//! Where a watch's history starts.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const HOUR: i64 = 3600;
/// How far a block's timestamp may lag real time (Core's `TIMESTAMP_WINDOW`).
pub(crate) const BLOCK_TIME_MARGIN: i64 = 2 * HOUR;
/// How much earlier than in UTC a date can begin, which is at UTC+14.
const TIME_ZONE_MARGIN: i64 = 14 * HOUR;
/// Above the height of every chain, and below every date written as eight digits.
const MAX_HEIGHT: u32 = 19_000_000;

/// The point before which a watch has no history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Birthday {
    /// The first block to scan.
    Height(u32),
    /// The earliest block timestamp to scan, in Unix seconds, with any margin subtracted.
    Time(u32),
}

/// Why a birthday was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BirthdayError {
    /// The order of day and month is unknown.
    #[error("day and month could be in either order; write the date as YYYY-MM-DD")]
    AmbiguousDate,
    /// The number is no plausible height.
    #[error(
        "the number is too large for a block height; if it is a date or a Unix timestamp, \
         write it as YYYY-MM-DD or YYYY-MM-DDThh:mm:ssZ"
    )]
    NotAHeight,
    /// Starting in the future would skip payments.
    #[error("the date is in the future, so payments would be missed; give a past date or `now`")]
    Future,
    /// The text has none of the accepted forms.
    #[error("expected a block height such as 840000, an existing date as YYYY-MM-DD, or `now`")]
    Invalid,
}

impl Birthday {
    /// Parses a height, an ISO 8601 date or instant, or `now`, which is in Unix seconds.
    pub fn parse(text: &str, now: u64) -> Result<Self, BirthdayError> {
        let text = super::trim(text);
        if is_number(text) {
            return height(text);
        }
        let now = i64::try_from(now).unwrap_or(i64::MAX);
        let instant =
            if text.eq_ignore_ascii_case("now") { now } else { instant(text, TIME_ZONE_MARGIN)? };
        let time = instant.saturating_sub(BLOCK_TIME_MARGIN).max(0);
        u32::try_from(time)
            .ok()
            .filter(|_| time <= now)
            .map(Self::Time)
            .ok_or(BirthdayError::Future)
    }

    /// The birthday that finds every block mined from this height or exact time on.
    #[must_use]
    pub fn with_margin(self) -> Self {
        match self {
            Self::Time(time) => Self::Time(time.saturating_sub(BLOCK_TIME_MARGIN as u32)),
            height => height,
        }
    }

    /// Parses a height, date or instant with no margin, and in UTC unless it names a zone.
    ///
    /// This is for selecting from history. A scan needs the margins of [`Birthday::parse`].
    pub fn parse_exact(text: &str) -> Result<Self, BirthdayError> {
        let text = super::trim(text);
        if is_number(text) {
            return height(text);
        }
        u32::try_from(instant(text, 0)?.max(0)).map(Self::Time).map_err(|_| BirthdayError::Future)
    }
}

fn height(digits: &str) -> Result<Birthday, BirthdayError> {
    let height = digits.parse().ok().filter(|height| *height <= MAX_HEIGHT);
    height.map(Birthday::Height).ok_or(BirthdayError::NotAHeight)
}

/// The moment that `text` means; if it names no zone, `zone_margin` seconds before that in UTC.
fn instant(text: &str, zone_margin: i64) -> Result<i64, BirthdayError> {
    if let Ok(instant) = text.parse::<Timestamp>() {
        return Ok(instant.as_second());
    }
    if let Ok(local) = text.parse::<DateTime>() {
        let instant = Offset::UTC.to_timestamp(local).map_err(|_| BirthdayError::Invalid)?;
        return Ok(instant.as_second() - zone_margin);
    }
    let parts: Vec<&str> = text.split(['/', '.', '-']).collect();
    let year_last = parts.len() == 3 && parts[0].len() <= 2 && parts.into_iter().all(is_number);
    Err(if year_last { BirthdayError::AmbiguousDate } else { BirthdayError::Invalid })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Default for Birthday {
    fn default() -> Self {
        Self::Height(0)
    }
}

impl FromStr for Birthday {
    type Err = BirthdayError;

    /// [`Birthday::parse`] by the system clock.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text, Timestamp::now().as_second().try_into().unwrap_or(0))
    }
}

impl fmt::Display for Birthday {
    /// Writes the text that parses to this birthday, so a time is shown without its margin.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Height(height) => height.fmt(f),
            Self::Time(time) => Timestamp::from_second(i64::from(time) + BLOCK_TIME_MARGIN)
                .map_err(|_| fmt::Error)?
                .fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW_YEAR_2024: u32 = 1_704_067_200;
    const NOW: u32 = 1_750_000_000;

    #[test]
    fn times_leave_a_margin_and_survive_display() {
        for (text, birthday) in [
            ("840000", Birthday::Height(840_000)),
            ("NOW", Birthday::Time(NOW - 2 * 3600)),
            ("2024-01-01", Birthday::Time(NEW_YEAR_2024 - 16 * 3600)),
            ("2024-01-01 06:00", Birthday::Time(NEW_YEAR_2024 - 10 * 3600)),
            ("2024-01-01T00:00:00+01:00", Birthday::Time(NEW_YEAR_2024 - 3 * 3600)),
            ("1960-01-01", Birthday::Time(0)),
        ] {
            assert_eq!(Birthday::parse(text, NOW.into()), Ok(birthday), "{text}");
            assert_eq!(Birthday::parse(&birthday.to_string(), NOW.into()), Ok(birthday), "{text}");
        }
    }

    #[test]
    fn forms_that_could_skip_history_are_refused() {
        for (text, error) in [
            ("01/02/2024", BirthdayError::AmbiguousDate),
            ("1.2.24", BirthdayError::AmbiguousDate),
            ("20240101", BirthdayError::NotAHeight),
            ("1704067200", BirthdayError::NotAHeight),
            ("1704067200000", BirthdayError::NotAHeight),
            ("2042-01-01", BirthdayError::Future),
            ("2024-02-30", BirthdayError::Invalid),
            ("-5", BirthdayError::Invalid),
            ("", BirthdayError::Invalid),
        ] {
            assert_eq!(Birthday::parse(text, NOW.into()), Err(error), "{text}");
        }
    }
}
