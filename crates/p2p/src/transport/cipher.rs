//! BIP324's key schedule, and its two forward-secure ciphers: one for lengths and one for packets.
//!
//! These rest on `ring` rather than on the `bip324` crate, whose cipher is eight times slower and
//! would bound a scan. The tests use that crate as the other end.

use bitcoin::p2p::Magic;
use chacha20::ChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, Tag, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Prk, Salt};

use crate::Error;

pub(super) const LENGTH_BYTES: usize = 3;
pub(super) const TAG_BYTES: usize = 16;
const TERMINATOR_BYTES: usize = 16;
const KEY_BYTES: usize = 32;
/// The packets after which both ciphers take new keys.
const EPOCH_PACKETS: usize = 224;

type Key = [u8; KEY_BYTES];

/// What an initiator derives from the secret that it shares with the responder.
pub(super) struct SessionKeys(Prk);

impl SessionKeys {
    pub(super) fn new(shared_secret: &[u8; 32], magic: Magic) -> Self {
        let salt = [&b"bitcoin_v2_shared_secret"[..], &magic.to_bytes()].concat();
        Self(Salt::new(HKDF_SHA256, &salt).extract(shared_secret))
    }

    pub(super) fn sending(&self) -> Cipher {
        Cipher::new(&self.expand("initiator_L"), &self.expand("initiator_P"), 0)
    }

    pub(super) fn receiving(&self) -> Cipher {
        Cipher::new(&self.expand("responder_L"), &self.expand("responder_P"), 0)
    }

    /// What ends our garbage, and what ends theirs.
    pub(super) fn terminators(&self) -> [[u8; TERMINATOR_BYTES]; 2] {
        let both = self.expand("garbage_terminators");
        let halves = both.as_chunks().0;
        [halves[0], halves[1]]
    }

    fn expand(&self, label: &str) -> Key {
        let mut key = Key::default();
        let info = [label.as_bytes()];
        let expanded = self.0.expand(&info, HKDF_SHA256).and_then(|bytes| bytes.fill(&mut key));
        expanded.expect("a key is as long as a hash");
        key
    }
}

/// One direction of a session. It moves on with each packet that it seals or opens.
pub(crate) struct Cipher {
    /// This epoch's masks for lengths, and then the next epoch's key for them.
    length_stream: Box<[u8; EPOCH_PACKETS * LENGTH_BYTES + KEY_BYTES]>,
    packet_key: Box<LessSafeKey>,
    epoch: u64,
    packet: usize,
}

impl Cipher {
    fn new(length_key: &Key, packet_key: &Key, epoch: u64) -> Self {
        let mut length_stream = Box::new([0; _]);
        ChaCha20::new(length_key.into(), &nonce(0, epoch).into())
            .apply_keystream(&mut length_stream[..]);
        let packet_key = UnboundKey::new(&CHACHA20_POLY1305, packet_key).expect("32 bytes");
        Self { length_stream, packet_key: Box::new(LessSafeKey::new(packet_key)), epoch, packet: 0 }
    }

    /// Encrypts or decrypts the next packet's length.
    pub(super) fn mask(&self, length: [u8; LENGTH_BYTES]) -> [u8; LENGTH_BYTES] {
        let mask = &self.length_stream[self.packet * LENGTH_BYTES..];
        std::array::from_fn(|index| length[index] ^ mask[index])
    }

    /// Encrypts a packet in place, and returns its tag.
    pub(super) fn seal(&mut self, plaintext: &mut [u8], associated: &[u8]) -> Tag {
        let tag = self.encrypt(self.packet as u32, plaintext, associated);
        self.advance();
        tag
    }

    /// Decrypts a packet that ends with its tag, in place.
    pub(super) fn open<'a>(
        &mut self,
        packet: &'a mut [u8],
        associated: &[u8],
    ) -> Result<&'a [u8], Error> {
        let nonce = Nonce::assume_unique_for_key(nonce(self.packet as u32, self.epoch));
        let plaintext = self.packet_key.open_in_place(nonce, Aad::from(associated), packet);
        self.advance();
        Ok(plaintext.map_err(|_| Error::Corrupted)?)
    }

    fn encrypt(&self, counter: u32, bytes: &mut [u8], associated: &[u8]) -> Tag {
        let nonce = Nonce::assume_unique_for_key(nonce(counter, self.epoch));
        let tag = self.packet_key.seal_in_place_separate_tag(nonce, Aad::from(associated), bytes);
        tag.expect("a packet is far below the cipher's limit")
    }

    fn advance(&mut self) {
        self.packet += 1;
        if self.packet == EPOCH_PACKETS {
            let mut packet_key = Key::default();
            let _tag = self.encrypt(u32::MAX, &mut packet_key, &[]);
            let length_key = self.length_stream.last_chunk().expect("the stream ends with a key");
            *self = Self::new(length_key, &packet_key, self.epoch + 1);
        }
    }
}

fn nonce(counter: u32, epoch: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..4].copy_from_slice(&counter.to_le_bytes());
    nonce[4..].copy_from_slice(&epoch.to_le_bytes());
    nonce
}
