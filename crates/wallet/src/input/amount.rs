//! Amounts and fee rates, parsed exactly and without floating point.

use bitcoin::{Amount, FeeRate};

/// Why an amount was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// A bare number could be bitcoins or satoshis.
    #[error("the amount needs a unit; write it as 0.01btc or 15000sat")]
    MissingUnit,
    /// The unit is neither `btc` nor `sat`.
    #[error("the amount's unit is unknown; write it as 0.01btc or 15000sat")]
    UnknownUnit,
    /// A comma could mark decimals or thousands.
    #[error("a comma could mark decimals or thousands; write it as 0.01btc or 15000sat")]
    Comma,
    /// The amount has digits below one satoshi.
    #[error("the amount is finer than a satoshi; btc takes at most 8 decimals, and sat none")]
    TooPrecise,
    /// The amount exceeds the money supply.
    #[error("the amount is more than 21 million bitcoins; check its unit")]
    TooLarge,
    /// The text is not a plain decimal number.
    #[error("the amount is not a plain positive number; write it as 0.01btc or 15000sat")]
    Invalid,
}

/// A fee rate was not a positive number of sat/vB.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a fee rate is in sat/vB, above zero, with a point and at most 3 decimals: 2 or 1.5")]
pub struct FeeRateError;

/// Parses an amount with its unit, such as `0.01btc` or `15000sat`.
pub fn parse_amount(text: &str) -> Result<Amount, AmountError> {
    let text = super::trim(text);
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_ascii_lowercase();
    let number = number.trim_end();
    match unit.as_str() {
        _ if number.is_empty() => Err(AmountError::Invalid),
        "btc" => parse_btc(number),
        "sat" | "sats" | "satoshi" | "satoshis" => parse_satoshis(number, 0),
        "" => Err(AmountError::MissingUnit),
        _ => Err(AmountError::UnknownUnit),
    }
}

/// Parses a fee rate in sat/vB, such as `2` or `1.5`, rounding up to what [`FeeRate`] can hold.
pub fn parse_fee_rate(text: &str) -> Result<FeeRate, FeeRateError> {
    let text = super::trim(text).to_ascii_lowercase();
    let number = text.strip_suffix("sat/vb").unwrap_or(&text).trim_end();
    match parse_decimal(number, 3) {
        Ok(0) | Err(_) => Err(FeeRateError),
        Ok(sat_per_kvb) => Ok(FeeRate::from_sat_per_kwu(sat_per_kvb.div_ceil(4))),
    }
}

pub(super) fn parse_btc(number: &str) -> Result<Amount, AmountError> {
    parse_satoshis(number, 8)
}

fn parse_satoshis(number: &str, places: usize) -> Result<Amount, AmountError> {
    let amount = Amount::from_sat(parse_decimal(number, places)?);
    if amount > Amount::MAX_MONEY { Err(AmountError::TooLarge) } else { Ok(amount) }
}

/// Parses a number of at most `places` decimals, scaled by ten to that power.
fn parse_decimal(number: &str, places: usize) -> Result<u64, AmountError> {
    if number.contains(',') {
        return Err(AmountError::Comma);
    }
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    if digits.peek().is_none() || !digits.all(|byte| byte.is_ascii_digit()) {
        return Err(AmountError::Invalid);
    }
    // Trailing zeros count too: 15.000sat is fifteen thousand in much of the world.
    if fraction.len() > places {
        return Err(AmountError::TooPrecise);
    }
    format!("{whole}{fraction:0<places$}").parse().map_err(|_| AmountError::TooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact() {
        for (text, sat) in [
            ("0.01btc", 1_000_000),
            (" .29 BTC ", 29_000_000),
            ("0.00000001btc", 1),
            ("21000000btc", 2_100_000_000_000_000),
            ("15000sat", 15_000),
            ("15000 sats", 15_000),
        ] {
            assert_eq!(parse_amount(text), Ok(Amount::from_sat(sat)), "{text}");
        }
    }

    #[test]
    fn doubtful_amounts_are_refused_with_their_cause() {
        for (text, error) in [
            ("0.01", AmountError::MissingUnit),
            ("1mbtc", AmountError::UnknownUnit),
            ("0,01btc", AmountError::Comma),
            ("15,000sat", AmountError::Comma),
            ("15.000sat", AmountError::TooPrecise),
            ("0.000000001btc", AmountError::TooPrecise),
            ("21000000.00000001btc", AmountError::TooLarge),
            ("99999999999999999999sat", AmountError::TooLarge),
            ("-1sat", AmountError::Invalid),
            ("1e3sat", AmountError::Invalid),
            (".btc", AmountError::Invalid),
            ("", AmountError::Invalid),
        ] {
            assert_eq!(parse_amount(text), Err(error), "{text}");
        }
    }

    #[test]
    fn fee_rates_round_up() {
        for (text, kwu) in [("2", 500), ("1.5 sat/vB", 375), ("0.1", 25), ("1.001", 251)] {
            assert_eq!(parse_fee_rate(text), Ok(FeeRate::from_sat_per_kwu(kwu)), "{text}");
        }
        for text in ["0", "1,5", "-1", "NaN", "0.00001", ""] {
            assert_eq!(parse_fee_rate(text), Err(FeeRateError), "{text}");
        }
    }
}
