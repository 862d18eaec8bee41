//! The dates between which history is wanted.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;

/// Why two dates make no period.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PeriodError {
    /// A date has none of the accepted forms.
    #[error("write a date as YYYY-MM-DD, or a time as YYYY-MM-DDThh:mm:ssZ")]
    Invalid,
    /// Nothing lies between them.
    #[error("the period ends before it begins")]
    Backwards,
}

/// A span of time that includes both its ends. The default is all time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Period {
    /// Its first second, in Unix time.
    pub from: Option<u64>,
    /// Its last second.
    pub to: Option<u64>,
}

impl Period {
    /// Parses ISO 8601 dates or times, in UTC unless they name a zone. A date means all of that day.
    pub fn parse(from: Option<&str>, to: Option<&str>) -> Result<Self, PeriodError> {
        let from = from.map(|text| second(text, Time::MIN)).transpose()?;
        let to = to.map(|text| second(text, Time::MAX)).transpose()?;
        if from > to && to.is_some() { Err(PeriodError::Backwards) } else { Ok(Self { from, to }) }
    }
}

/// The moment that `text` names, which is `time_of_day` if it is only a date.
fn second(text: &str, time_of_day: Time) -> Result<u64, PeriodError> {
    let text = super::trim(text);
    let moment = text.parse::<Timestamp>().or_else(|_| {
        let local: DateTime = text.parse()?;
        let has_time = text.contains(['T', 't', ' ']);
        Offset::UTC.to_timestamp(if has_time {
            local
        } else {
            local.date().to_datetime(time_of_day)
        })
    });
    Ok(moment.map_err(|_| PeriodError::Invalid)?.as_second().max(0).cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_means_all_of_its_day_and_a_time_only_itself() {
        let ends = |text| Period::parse(Some(text), Some(text)).map(|it| it.from.zip(it.to));
        assert_eq!(ends("1970-01-02"), Ok(Some((86_400, 172_799))));
        assert_eq!(ends("1970-01-02 00:00"), Ok(Some((86_400, 86_400))));
        assert_eq!(ends("1970-01-02T01:00:00+01:00"), Ok(Some((86_400, 86_400))));
        for unclear in ["2024", "01/02/2024", "2024-02-30", ""] {
            assert_eq!(ends(unclear), Err(PeriodError::Invalid));
        }
        let backwards = Period::parse(Some("2024-02-01"), Some("2024-01-31"));
        assert_eq!(backwards, Err(PeriodError::Backwards));
    }
}
