//! Peers' addresses as people type them.

use bloomlight_p2p::{AddressError, PeerAddress};

/// The example in Tor's address specification.
const ONION: &str = "pg6mmjiyjmcrsslvykfwnntlaru7p5svn6y2ymmju6nubxndf4pscryd.onion";

#[test]
fn each_usual_form_parses_and_prints_back() {
    let cases = [
        ("127.0.0.1", "127.0.0.1:8333"),
        (" 127.0.0.1:1\n", "127.0.0.1:1"),
        ("::1", "[::1]:8333"),
        ("[::1]", "[::1]:8333"),
        ("[::1]:18444", "[::1]:18444"),
        ("[::ffff:127.0.0.1]:5", "127.0.0.1:5"),
        ("Node.Example.:65535", "node.example:65535"),
        ("btc_node-1", "btc_node-1:8333"),
        (&ONION.to_uppercase(), &format!("{ONION}:8333")),
    ];
    for (text, canonical) in cases {
        let address = PeerAddress::parse(text, 8333).unwrap();
        assert_eq!(address.to_string(), canonical);
        assert_eq!(canonical.parse(), Ok(address));
    }
}

#[test]
fn each_mistake_is_named() {
    let cases = [
        ("", AddressError::MissingHost),
        (":8333", AddressError::MissingHost),
        ("http://user:secret@127.0.0.1:8332/", AddressError::Url),
        ("node:", AddressError::InvalidPort),
        ("node:0", AddressError::InvalidPort),
        ("node:65536", AddressError::InvalidPort),
        ("8333", AddressError::InvalidHost),
        ("127.0.0.256", AddressError::InvalidHost),
        ("[::1", AddressError::InvalidHost),
        ("two words", AddressError::InvalidHost),
        ("expyuzz4wqqyqhjn.onion", AddressError::InvalidOnion),
        (&ONION.replace("pg6", "pg7"), AddressError::InvalidOnion),
    ];
    for (text, error) in cases {
        assert_eq!(PeerAddress::parse(text, 8333), Err(error), "{text}");
    }
    assert_eq!("127.0.0.1".parse::<PeerAddress>(), Err(AddressError::MissingPort));
}
