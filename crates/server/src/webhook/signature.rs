//! Signatures by the Standard Webhooks convention.

use bloomlight_node::bitcoin::base64::prelude::{BASE64_STANDARD, Engine as _};
use bloomlight_node::bitcoin::hashes::{Hash, HashEngine, Hmac, HmacEngine, sha256};

use crate::error::{Error, SHORTEST_KEY};

const PREFIX: &str = "whsec_";

pub(super) type Headers = [(&'static str, String); 3];

/// The key that webhooks are signed with.
pub struct Secret(Vec<u8>);

impl Secret {
    /// The text of a secret made from random bytes.
    pub fn encode(key: [u8; 32]) -> String {
        format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
    }

    /// Reads `whsec_` and base64, or the base64 alone.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        match BASE64_STANDARD.decode(text.strip_prefix(PREFIX).unwrap_or(text)) {
            Ok(key) if key.len() >= SHORTEST_KEY => Ok(Self(key)),
            _ => Err(Error::WeakSecret),
        }
    }

    pub(super) fn headers(&self, id: &str, timestamp: u64, body: &str) -> Headers {
        let mut engine = HmacEngine::<sha256::Hash>::new(&self.0);
        engine.input(format!("{id}.{timestamp}.{body}").as_bytes());
        let signature = BASE64_STANDARD.encode(Hmac::from_engine(engine).to_byte_array());
        [
            ("webhook-id", id.to_owned()),
            ("webhook-timestamp", timestamp.to_string()),
            ("webhook-signature", format!("v1,{signature}")),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_conventions_example_is_signed_as_published() {
        let secret = Secret::parse("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\r\n").unwrap();
        let [.., (_, signature)] = secret.headers(
            "msg_p5jXN8AQM9LWM0D4loKWxJek",
            1_614_265_330,
            r#"{"test": 2432232314}"#,
        );
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn weak_or_malformed_secrets_are_refused() {
        for text in ["", "whsec_", "whsec_c2hvcnQ=", "a passphrase that is long but not base64"] {
            assert!(Secret::parse(text).is_err(), "{text}");
        }
        assert!(Secret::parse(&Secret::encode([7; 32])).is_ok());
    }
}
