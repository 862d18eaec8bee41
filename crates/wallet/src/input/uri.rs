//! Payment requests: BIP21, and BIP321 which extends it.

use std::fmt;

use bitcoin::{Address, Amount, Denomination, Network};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::address::{AddressError, parse_address};
use super::amount::parse_btc;

const SCHEME: &str = "bitcoin:";
/// The parameters that hold a segwit address, each named after the prefix of one.
const ADDRESS_KEYS: [&str; 3] = ["bc", "tb", "bcrt"];
/// Everything but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A `bitcoin:` URI.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PaymentUri {
    /// Where to pay.
    pub address: Address,
    /// How much is asked for.
    pub amount: Option<Amount>,
    /// A name for the address.
    pub label: Option<String>,
    /// What the payment is for.
    pub message: Option<String>,
}

/// Why a payment URI was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UriError {
    /// The address is invalid or of another network.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// The URI offers only other ways to pay, such as Lightning.
    #[error(
        "the URI holds no ordinary address, and Lightning and silent payments are not supported; ask for one that does"
    )]
    NoAddress,
    /// The amount is not a decimal number of bitcoins.
    #[error("the URI's amount must be in bitcoins with a point and no unit, as in amount=0.01")]
    Amount,
    /// A parameter has two values.
    #[error("the URI gives its {0} twice; ask for a correct one")]
    Repeated(&'static str),
    /// BIP21 forbids ignoring a `req-` parameter.
    #[error("the URI requires an unsupported feature (a req- parameter); ask for a plain address")]
    Required,
}

impl PaymentUri {
    /// Parses a URI, or a bare address as a request that names nothing else.
    pub fn parse(text: &str, network: Network) -> Result<Self, UriError> {
        let text = super::trim(text);
        let Some(body) = strip_scheme(text) else {
            return Ok(parse_address(text, network)?.into());
        };
        let (address, query) = body.split_once('?').unwrap_or((body, ""));
        let mut addresses = vec![address.trim_matches('/').to_owned()];
        let (mut amount, mut label, mut message) = (None, None, None);
        for parameter in query.split('&') {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let key = decode(key).to_ascii_lowercase();
            let (name, slot) = match key.strip_prefix("req-").unwrap_or(&key) {
                name if ADDRESS_KEYS.contains(&name) => {
                    addresses.push(decode(value));
                    continue;
                }
                "amount" => ("amount", &mut amount),
                "label" => ("label", &mut label),
                "message" => ("message", &mut message),
                _ if key.starts_with("req-") => return Err(UriError::Required),
                _ => continue,
            };
            if !value.is_empty() && slot.replace(decode(value)).is_some() {
                return Err(UriError::Repeated(name));
            }
        }
        // The payee takes any of them. Passing over a damaged one would hide that the URI was changed.
        let address = addresses.iter().find(|it| !it.is_empty()).ok_or(UriError::NoAddress)?;
        let address = parse_address(address, network)?;
        let amount = amount.as_deref().map(parse_btc).transpose().map_err(|_| UriError::Amount)?;
        Ok(Self { address, amount, label, message })
    }
}

pub(super) fn strip_scheme(text: &str) -> Option<&str> {
    super::strip_start(text, SCHEME)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl From<Address> for PaymentUri {
    fn from(address: Address) -> Self {
        Self { address, amount: None, label: None, message: None }
    }
}

impl fmt::Display for PaymentUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.address)?;
        let amount = self.amount.map(|amount| amount.display_in(Denomination::Bitcoin).to_string());
        let parameters = [("amount", &amount), ("label", &self.label), ("message", &self.message)];
        let mut separator = '?';
        for (key, value) in parameters {
            if let Some(value) = value {
                write!(f, "{separator}{key}={}", utf8_percent_encode(value, ESCAPED))?;
                separator = '&';
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: &str = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4";

    fn parse(query: &str) -> Result<PaymentUri, UriError> {
        PaymentUri::parse(&format!("bitcoin:{ADDRESS}?{query}"), Network::Bitcoin)
    }

    #[test]
    fn a_label_cannot_add_parameters() {
        let mut uri = parse("amount=20.3&unknown=1").unwrap();
        assert_eq!(uri.amount, Some(Amount::from_sat(2_030_000_000)));
        uri.label = Some("é &amount=9".to_owned());
        let text = uri.to_string();
        assert_eq!(text, format!("bitcoin:{ADDRESS}?amount=20.3&label=%C3%A9%20%26amount%3D9"));
        assert_eq!(PaymentUri::parse(&text, Network::Bitcoin), Ok(uri));
    }

    #[test]
    fn the_address_may_be_a_parameter() {
        let plain = parse("amount=1&label=Zo%C3%AB&message=rent").unwrap();
        assert_eq!((plain.label.as_deref(), plain.message.as_deref()), (Some("Zoë"), Some("rent")));
        for key in ["bc", "BC", "req-bc"] {
            let text =
                format!("BITCOIN:?lno=x&{key}={ADDRESS}&req-amount=1&label=Zo%C3%AB&message=rent");
            assert_eq!(PaymentUri::parse(&text, Network::Bitcoin).as_ref(), Ok(&plain));
            let error = PaymentUri::parse(&text, Network::Signet).unwrap_err();
            assert!(matches!(error, UriError::Address(AddressError::WrongNetwork { .. })));
        }
    }

    #[test]
    fn requests_that_cannot_be_honoured_are_refused() {
        assert_eq!(parse("REQ-expires=1"), Err(UriError::Required));
        assert_eq!(parse("amount=1&amount=2"), Err(UriError::Repeated("amount")));
        assert_eq!(parse("amount=1,5"), Err(UriError::Amount));
        assert_eq!(PaymentUri::parse("bitcoin:?lno=x", Network::Bitcoin), Err(UriError::NoAddress));
    }
}
