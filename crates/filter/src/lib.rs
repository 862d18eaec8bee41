//! BIP37 Bloom filters and BIP158 filter matching for Bitcoin.
