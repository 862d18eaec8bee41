//! Results on standard output, as JSON or as text that is safe for a terminal.

mod backup;
mod csv;
mod history;
mod invoice;
pub(crate) mod layout;
mod render;

use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bloomlight_node::bitcoin::FeeRate;
use bloomlight_node::wallet::spend::sat_per_vb;
use serde::Serialize;

pub(crate) use self::history::{Format, write_history};
use crate::failure::Failure;

/// A result as people read it.
pub(crate) trait Render {
    fn render(&self, out: &mut dyn Write) -> io::Result<()>;
}

/// Writes `result` as one line of JSON, or as text.
pub(crate) fn write(
    out: &mut dyn Write,
    result: &(impl Serialize + Render + ?Sized),
    is_json: bool,
) -> io::Result<()> {
    if !is_json {
        return result.render(out);
    }
    serde_json::to_writer(&mut *out, result)?;
    writeln!(out)
}

pub(crate) fn buffered_stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, io::stdout().lock())
}

/// Lends standard output, buffered, and flushes it.
pub(crate) fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = buffered_stdout();
    write(&mut out).and_then(|()| out.flush()).map_err(stdout_error)
}

pub(crate) fn stdout_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}

/// Someone else's text, which can neither command a terminal nor forge or reorder a line.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || moves_text {
                write!(f, "{}", c.escape_default())
            } else {
                f.write_char(c)
            }
        })
    }
}

/// Satoshis, shown as bitcoins with all eight decimals. The `+` flag signs a gain.
pub(crate) struct Btc<T>(pub(crate) T);

impl<T: Copy + Into<i128>> fmt::Display for Btc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sat: i128 = self.0.into();
        let (whole, fraction) = (sat.abs() / 100_000_000, sat.abs() % 100_000_000);
        f.pad_integral(sat >= 0, "", &format!("{whole}.{fraction:08}"))
    }
}

pub(crate) fn fee_rate(rate: FeeRate) -> String {
    format!("{} sat/vB", sat_per_vb(rate))
}

/// Unix seconds as an RFC 3339 time in UTC.
pub(crate) fn timestamp(seconds: u64) -> String {
    let seconds = seconds.min(u32::MAX.into());
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_letters_and_disarms_controls() {
        let text = Escaped("Zoë 店\x1b[2J\r\n\u{9b}\u{202e}").to_string();
        assert_eq!(text, r"Zoë 店\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn amounts_keep_their_sign_and_every_satoshi() {
        assert_eq!(format!("{:+}", Btc(150_000_001_u64)), "+1.50000001");
        assert_eq!(format!("{:>12}", Btc(-1_i64)), " -0.00000001");
        assert_eq!(Btc(i64::MIN).to_string(), "-92233720368.54775808");
    }
}
