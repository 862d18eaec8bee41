//! The versions of the protocol.

use serde::Deserialize;

/// Those that we speak, lowest first. There never was a 1.5.
const SPOKEN: [Version; 4] = [Version("1.4"), Version("1.4.1"), Version("1.4.2"), Version("1.6")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version(pub(super) &'static str);

/// What a client speaks.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Offer {
    Only(String),
    Between(String, String),
}

impl Version {
    pub(super) const LOWEST: Self = SPOKEN[0];
    pub(super) const HIGHEST: Self = SPOKEN[SPOKEN.len() - 1];

    /// The highest that both speak.
    pub(super) fn agree(offer: &Offer) -> Option<Self> {
        let (Offer::Only(lowest @ highest) | Offer::Between(lowest, highest)) = offer;
        let range = Some(numbers(lowest)?)..=Some(numbers(highest)?);
        SPOKEN.into_iter().rfind(|version| range.contains(&numbers(version.0)))
    }

    /// Whether headers come as a list, rather than as one string.
    pub(super) fn lists_headers(self) -> bool {
        numbers(self.0) >= numbers("1.6")
    }
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_common_version_is_chosen() {
        let agreed = |offer| Version::agree(&serde_json::from_str(offer).unwrap()).map(|it| it.0);
        assert_eq!(agreed(r#""1.4""#), Some("1.4"));
        assert_eq!(agreed(r#"["1.3", "1.4.2"]"#), Some("1.4.2"));
        assert_eq!(agreed(r#"["1.4", "1.5"]"#), Some("1.4.2"));
        assert_eq!(agreed(r#"["1.4", "1.10"]"#), Some("1.6"));
        for offer in [r#"["1.1", "1.2"]"#, r#""1.7""#, r#"["1.6", "1.4"]"#, r#""new""#] {
            assert_eq!(agreed(offer), None, "{offer}");
        }
    }
}
