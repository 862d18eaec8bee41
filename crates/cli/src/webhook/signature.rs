//! Signatures by the Standard Webhooks convention.

use anyhow::Result;
use bloomlight_node::bitcoin::base64::prelude::{BASE64_STANDARD, Engine as _};
use bloomlight_node::bitcoin::hashes::{Hash, HashEngine, Hmac, HmacEngine, sha256};

use crate::failure::bad_input;

const PREFIX: &str = "whsec_";
/// The convention's minimum.
const SHORTEST_KEY: usize = 24;

pub(super) type Headers = [(&'static str, String); 3];

pub(super) struct Secret(Vec<u8>);

impl Secret {
    pub(super) fn encode(key: [u8; 32]) -> String {
        format!("{PREFIX}{}", BASE64_STANDARD.encode(key))
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        match BASE64_STANDARD.decode(text.strip_prefix(PREFIX).unwrap_or(text)) {
            Ok(key) if key.len() >= SHORTEST_KEY => Ok(Self(key)),
            _ => Err(bad_input(format!(
                "a webhook secret is {PREFIX} and then at least {SHORTEST_KEY} random bytes in \
                 base64; `openssl rand -base64 32` makes them"
            ))),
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
