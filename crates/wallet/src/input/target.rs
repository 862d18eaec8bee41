//! What a watch follows: one fixed script, or the branches of a descriptor or key.

use std::error::Error;
use std::fmt;

use bitcoin::constants::MAX_SCRIPT_ELEMENT_SIZE;
use bitcoin::key::TweakedPublicKey;
use bitcoin::script::Instruction;
use bitcoin::{Address, Network, PublicKey, Script, ScriptBuf, XOnlyPublicKey};
use miniscript::descriptor::checksum::{self, verify_checksum};

use super::address::{AddressError, parse_address};
use super::descriptor::{self, Expansion, Readings};
use super::secret::{redact, refuse_secrets};
use super::{Branch, PaymentUri, UriError, spelling, uri};
use crate::keys::SeedWords;

/// Several times a 999-key taproot multisig; it bounds the work that one target can cause.
const MAX_LENGTH: usize = 500_000;
/// Several times any key with its origin and path. Base58 takes quadratic time to decode.
pub(super) const MAX_KEY_LENGTH: usize = 1_000;
/// The keys in one list. Each costs far more time and memory than an address does.
const MAX_KEYS: usize = 10_000;

/// Something to watch. Equivalent spellings display as one text, which parses again.
#[derive(Debug, Clone)]
pub struct Target {
    scripts: Scripts,
    label: Option<String>,
}

#[derive(Debug, Clone)]
enum Scripts {
    Fixed(ScriptBuf, Network),
    Derived(Expansion),
}

/// What a descriptor is taken to mean, which depends on where it comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Nothing says, so one that could mean two things is refused.
    Unknown,
    /// Exactly what the standard says, as in Bitcoin Core.
    Literal,
    /// A whole wallet, even if it shows no path or only the receiving branch.
    Wallet,
}

/// Why a target was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    /// The text holds what looks like a private key.
    #[error(
        "this holds a private key, which watching never needs; give the address, the extended \
         public key or the public descriptor instead"
    )]
    PrivateKey,
    /// The text holds what look like BIP39 words.
    #[error(
        "these look like seed words, which watching never needs; give the extended public key \
         instead, or restore a wallet from them"
    )]
    SeedWords,
    /// The text is none of the accepted forms.
    #[error(
        "not a valid address, bitcoin: URI, descriptor or extended public key; check it for a \
         wrong or missing character"
    )]
    Unrecognised,
    /// The text is longer than any real target.
    #[error("a target has at most {MAX_LENGTH} characters; give one address or descriptor")]
    TooLong,
    /// A key is longer than any real one.
    #[error(
        "a key, with its origin and path, has at most {MAX_KEY_LENGTH} characters; copy it again \
         from the wallet"
    )]
    KeyTooLong,
    /// The targets so far have too many keys.
    #[error(
        "at most {MAX_KEYS} keys can be added at once, counting each path and script type; add \
         the rest separately, or as addresses"
    )]
    TooManyKeys,
    /// An address is invalid or of another network.
    #[error(transparent)]
    Address(#[from] AddressError),
    /// A `bitcoin:` URI is invalid.
    #[error(transparent)]
    Uri(#[from] UriError),
    /// An extended key belongs to another network.
    #[error("this is a {found} key, but the network is {expected}; use a {expected} key")]
    KeyNetwork {
        /// The networks that the key could belong to.
        found: &'static str,
        /// The network in use.
        expected: &'static str,
    },
    /// A key or its path is malformed.
    #[error("invalid public key ({0}); copy it again from the wallet")]
    Key(String),
    /// A key whose prefix, depth or origin marks it for multisig came without the other signers.
    #[error("this is one signer's key of a multisig wallet; give the wallet's whole descriptor")]
    CosignerKey,
    /// An extended key without a path is at a depth where wallets have no account.
    #[error(
        "by its depth this is no account's key, so the path to its addresses is unknown; export the \
         account's key or descriptor, or write the path after the key, as in KEY/<0;1>/* or KEY/*"
    )]
    NotAnAccount,
    /// A descriptor's extended keys have no path after them. It was read, and so holds no secret.
    #[error(
        "no path follows the extended key, so this could mean a wallet or one address; for the wallet \
         give \"{wallet}\", and for the one address \"{one_address}\""
    )]
    NoPath {
        /// The descriptor of the addresses below the keys.
        wallet: String,
        /// The descriptor of the keys' own address.
        one_address: String,
    },
    /// The descriptor does not match its checksum.
    #[error("the descriptor's checksum is wrong, so it was cut or changed; copy it again")]
    Checksum,
    /// The descriptor is malformed.
    #[error("invalid descriptor ({0}); export it again from the wallet")]
    Descriptor(String),
    /// The descriptor is valid but uses something that cannot be derived here.
    #[error("{0} is not supported; watch the scripts it derives, as addresses or raw(), instead")]
    Unsupported(&'static str),
    /// A hardened step follows a public key.
    #[error(
        "a hardened step cannot follow a public key; export the key at the last hardened step, \
         as in [fingerprint/84h/0h/0h]xpub.../0/*"
    )]
    HardenedStep,
    /// The script has no [`filter_element`].
    #[error(
        "the script is OP_RETURN or has no push of 1 to {MAX_SCRIPT_ELEMENT_SIZE} bytes, so a Bloom \
         filter cannot find payments to it; watch an address instead"
    )]
    Unmatchable,
}

impl TargetError {
    pub(super) fn descriptor(error: impl Error) -> Self {
        Self::Descriptor(Self::explain(&error))
    }

    /// The root cause of a parser's error, made safe to show.
    pub(super) fn explain(error: &dyn Error) -> String {
        error.source().map_or_else(|| redact(&error.to_string()), Self::explain)
    }
}

impl Target {
    /// Parses an address, a `bitcoin:` URI, a descriptor or an extended public key of `network`.
    pub fn parse(text: &str, network: Network) -> Result<Self, TargetError> {
        Self::parse_as(text, network, Meaning::Unknown)
    }

    fn parse_as(text: &str, network: Network, meaning: Meaning) -> Result<Self, TargetError> {
        let target = Self::parse_literally(text, network)?;
        let Scripts::Derived(expansion) = &target.scripts else { return Ok(target) };
        let meant = match (expansion.readings(), meaning) {
            (Some(Readings { wallet, one_address }), Meaning::Unknown) => {
                return Err(TargetError::NoPath { wallet, one_address });
            }
            (Some(readings), Meaning::Literal) => readings.one_address,
            (Some(readings), Meaning::Wallet) => readings.wallet,
            (None, Meaning::Wallet) => spelling::whole(&expansion.text),
            (None, _) => return Ok(target),
        };
        Self::parse_literally(&meant, network)
    }

    fn parse_literally(text: &str, network: Network) -> Result<Self, TargetError> {
        let text = super::trim(text);
        if text.len() > MAX_LENGTH {
            return Err(TargetError::TooLong);
        }
        refuse_secrets(text)?;

        let mut label = None;
        let scripts = if uri::strip_scheme(text).is_some() {
            let uri = PaymentUri::parse(text, network)?;
            label = uri.label;
            fixed(uri.address.script_pubkey(), network)?
        } else if text.contains('(') {
            parse_descriptor(text, network)?
        } else if let Some(expansion) = descriptor::from_extended_key(text, network) {
            Scripts::Derived(expansion?)
        } else {
            match parse_address(text, network) {
                Err(AddressError::Invalid)
                    if text.contains(' ') && SeedWords::parse(text).is_ok() =>
                {
                    return Err(TargetError::SeedWords);
                }
                Err(AddressError::Invalid) => return Err(TargetError::Unrecognised),
                address => fixed(address?.script_pubkey(), network)?,
            }
        };
        Ok(Self { scripts, label })
    }

    /// The label that came with a URI.
    pub(super) fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// Whether this is a key of unknown script type, so that all four single-key types are watched.
    pub fn is_ambiguous(&self) -> bool {
        matches!(&self.scripts, Scripts::Derived(expansion) if expansion.is_ambiguous)
    }

    /// The script of an address or a `raw()` descriptor.
    pub fn script(&self) -> Option<&Script> {
        match &self.scripts {
            Scripts::Fixed(script, _) => Some(script),
            Scripts::Derived(_) => None,
        }
    }

    /// One branch per path and script type; none if there is a [`script`](Self::script).
    pub fn branches(&self) -> &[Branch] {
        match &self.scripts {
            Scripts::Fixed(..) => &[],
            Scripts::Derived(expansion) => &expansion.branches,
        }
    }
}

/// Parses the targets of one list, and refuses to go on once they have too many keys.
#[derive(Debug)]
pub struct TargetReader {
    network: Network,
    keys: usize,
}

impl TargetReader {
    /// Starts on a list for `network`.
    pub fn new(network: Network) -> Self {
        Self { network, keys: 0 }
    }

    /// As [`Target::parse`], for the list's next target.
    pub fn parse(&mut self, text: &str) -> Result<Target, TargetError> {
        self.parse_as(text, Meaning::Unknown)
    }

    pub(super) fn network(&self) -> Network {
        self.network
    }

    pub(super) fn parse_as(&mut self, text: &str, meaning: Meaning) -> Result<Target, TargetError> {
        let target = Target::parse_as(text, self.network, meaning)?;
        self.keys += target.branches().iter().flat_map(|it| it.descriptor().iter_pk()).count();
        if self.keys > MAX_KEYS { Err(TargetError::TooManyKeys) } else { Ok(target) }
    }
}

fn parse_descriptor(text: &str, network: Network) -> Result<Scripts, TargetError> {
    // Descriptors copied from documents come wrapped and indented.
    let text: String = text.split_whitespace().collect();
    let body = verify_checksum(&text).map_err(|error| match error {
        checksum::Error::InvalidCharacter { .. } => TargetError::descriptor(error),
        _ => TargetError::Checksum,
    })?;
    match body.strip_suffix(')').and_then(|call| call.split_once('(')) {
        Some(("addr", address)) => fixed(parse_address(address, network)?.script_pubkey(), network),
        Some(("raw", hex)) => {
            fixed(ScriptBuf::from_hex(hex).map_err(TargetError::descriptor)?, network)
        }
        Some(("rawtr", key)) => {
            let key = key
                .parse::<XOnlyPublicKey>()
                .or_else(|_| key.parse::<PublicKey>().map(XOnlyPublicKey::from))
                .map_err(|_| TargetError::Unsupported("rawtr() of anything but a key in hex"))?;
            let output_key = TweakedPublicKey::dangerous_assume_tweaked(key);
            fixed(ScriptBuf::new_p2tr_tweaked(output_key), network)
        }
        Some(("combo", key)) => descriptor::from_combo(key, network).map(Scripts::Derived),
        _ => descriptor::from_descriptor(body, network).map(Scripts::Derived),
    }
}

fn fixed(script: ScriptBuf, network: Network) -> Result<Scripts, TargetError> {
    filter_element(&script).ok_or(TargetError::Unmatchable)?;
    Ok(Scripts::Fixed(script, network))
}

/// The one element that makes a Bloom filter match payments to `script`.
///
/// BIP37 tests each push of an output script. Of those that a filter accepts, the longest is the
/// least likely to occur in other people's scripts.
pub fn filter_element(script: &Script) -> Option<&[u8]> {
    if script.is_op_return() {
        return None;
    }
    script
        .instructions()
        .map_while(Result::ok)
        .filter_map(|instruction| match instruction {
            Instruction::PushBytes(push) => Some(push.as_bytes()),
            Instruction::Op(_) => None,
        })
        .filter(|push| (1..=MAX_SCRIPT_ELEMENT_SIZE).contains(&push.len()))
        .reduce(|longest, push| if push.len() > longest.len() { push } else { longest })
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scripts {
            Scripts::Fixed(script, network) => match Address::from_script(script, *network) {
                Ok(address) => write!(f, "{address}"),
                Err(_) => write!(f, "raw({script:x})"),
            },
            Scripts::Derived(expansion) => f.write_str(&expansion.text),
        }
    }
}
