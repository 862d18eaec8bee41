//! Descriptors and extended public keys, expanded into branches.

use bitcoin::{Network, NetworkKind, base58};
use bloomlight_chain::network_name;
use miniscript::{Descriptor, DescriptorPublicKey, MiniscriptKey};

use super::address::ANY_TEST_NETWORK;
use super::level::Level;
use super::secret::is_boundary;
use super::sorted::SortedLeaves;
use super::spelling::{self, KeyText, RECEIVE_AND_CHANGE};
use super::target::MAX_KEY_LENGTH;
use super::{Branch, TargetError};

/// The most paths in one `<a;b;...>` step. Wallets use two.
const MAX_PATHS: usize = 16;

/// A single-key descriptor, with `KEY` where the key goes.
type Template = &'static str;
const PK: Template = "pk(KEY)";
const PKH: Template = "pkh(KEY)";
const SH_WPKH: Template = "sh(wpkh(KEY))";
const WPKH: Template = "wpkh(KEY)";
const TR: Template = "tr(KEY)";

/// The branches of a target, and the canonical text that yields them.
#[derive(Debug, Clone)]
pub(super) struct Expansion {
    pub(super) text: String,
    pub(super) branches: Vec<Branch>,
    /// Whether the script type is unknown, so that the branches cover each.
    pub(super) is_ambiguous: bool,
}

/// The two things that a descriptor can mean if its extended keys have no path after them.
pub(super) struct Readings {
    pub(super) wallet: String,
    pub(super) one_address: String,
}

impl Expansion {
    /// Both readings, if it has such keys. The standard says one address, but exports mean the wallet.
    pub(super) fn readings(&self) -> Option<Readings> {
        // The key, if a wallet's addresses could lie below it.
        let pathless = |text: KeyText<'_>| {
            let key = text.path.is_empty().then(|| text.join().parse().ok())??;
            match (Level::of(&key)?, key) {
                (Level::Address, _) => None,
                (level, DescriptorPublicKey::XPub(key)) => Some((level, key.xkey.public_key)),
                _ => None,
            }
        };
        let is_ranged = self.branches.iter().any(Branch::is_ranged);
        if is_ranged || spelling::keys(&self.text).all(|key| pathless(key).is_none()) {
            return None;
        }
        let wallet = spelling::map_keys(&self.text, |text| match pathless(text) {
            Some((level, _)) => KeyText { path: path_below(level), ..text }.join(),
            None => text.join(),
        });
        let one_address = spelling::map_keys(&self.text, |text| match pathless(text) {
            Some((_, key)) => format!("{}{key}", text.origin),
            None => text.join(),
        });
        Some(Readings { wallet, one_address })
    }
}

fn path_below(level: Level) -> &'static str {
    if level == Level::Branch { "/*" } else { RECEIVE_AND_CHANGE }
}

/// Expands a descriptor whose checksum has been removed.
pub(super) fn from_descriptor(text: &str, network: Network) -> Result<Expansion, TargetError> {
    let text = standardise(text)?;
    if text.contains("musig(") {
        return Err(TargetError::Unsupported("musig()"));
    }
    if text.starts_with("sp(") {
        return Err(TargetError::Unsupported("sp(), for silent payments,"));
    }
    if text.starts_with("sortedmulti(") {
        return Err(TargetError::Unsupported("sortedmulti() outside sh() or wsh()"));
    }
    let (descriptor, sorted) = SortedLeaves::parse(&text)?;
    let text = sorted.display(&descriptor);
    Ok(Expansion {
        text,
        branches: split_paths(descriptor, &sorted, network)?,
        is_ambiguous: false,
    })
}

/// Expands the argument of BIP384's `combo()`.
pub(super) fn from_combo(key: &str, network: Network) -> Result<Expansion, TargetError> {
    let key = parse_key(key)?;
    let templates: &[_] =
        if key.is_uncompressed() { &[PK, PKH] } else { &[PK, PKH, WPKH, SH_WPKH] };
    let branches = branches_of(templates, &key, network)?;
    Ok(Expansion { text: format!("combo({key})"), branches, is_ambiguous: false })
}

/// Expands an extended public key with an optional origin and path; `None` if `text` is not one.
pub(super) fn from_extended_key(
    text: &str,
    network: Network,
) -> Option<Result<Expansion, TargetError>> {
    let key = text.rsplit(']').next()?;
    let template = match key.get(..4)? {
        "xpub" | "tpub" => None,
        "ypub" | "upub" => Some(SH_WPKH),
        "zpub" | "vpub" => Some(WPKH),
        "Ypub" | "Upub" | "Zpub" | "Vpub" => return Some(Err(TargetError::CosignerKey)),
        _ => return None,
    };
    Some(with_path(text).and_then(|key| match template {
        Some(template) => from_template(template, &key, network),
        None => every_script_type(&key, network),
    }))
}

/// Parses a single-key wallet's extended key. If it has no path, it gets the one that its level calls for.
fn with_path(text: &str) -> Result<DescriptorPublicKey, TargetError> {
    let key = parse_key(text)?;
    let has_path = text.rsplit(']').next().is_some_and(|key| key.contains('/'));
    match Level::of(&key) {
        Some(Level::Cosigner) => Err(TargetError::CosignerKey),
        _ if has_path => Ok(key),
        Some(level @ (Level::Master | Level::Account | Level::Branch)) => {
            parse_key(&[text, path_below(level)].concat())
        }
        _ => Err(TargetError::NotAnAccount),
    }
}

/// Watches all four single-key script types. Even an origin such as `84h` only suggests one, and a
/// wrong guess would hide payments.
fn every_script_type(
    key: &DescriptorPublicKey,
    network: Network,
) -> Result<Expansion, TargetError> {
    let branches = branches_of(&[WPKH, TR, SH_WPKH, PKH], key, network)?;
    let mut text = key.to_string();
    if let Some(bare) = text.strip_suffix(RECEIVE_AND_CHANGE)
        && key.derivation_paths().iter().all(|path| path.len() == 1)
        && matches!(Level::of(key), Some(Level::Master | Level::Account))
    {
        text.truncate(bare.len());
    }
    Ok(Expansion { text, branches, is_ambiguous: true })
}

fn parse_key(text: &str) -> Result<DescriptorPublicKey, TargetError> {
    standardise(text)?.parse().map_err(|error| TargetError::Key(TargetError::explain(&error)))
}

fn from_template(
    template: Template,
    key: &DescriptorPublicKey,
    network: Network,
) -> Result<Expansion, TargetError> {
    from_descriptor(&template.replace("KEY", &key.to_string()), network)
}

fn branches_of(
    templates: &[Template],
    key: &DescriptorPublicKey,
    network: Network,
) -> Result<Vec<Branch>, TargetError> {
    let mut branches = Vec::new();
    for template in templates {
        branches.extend(from_template(template, key, network)?.branches);
    }
    Ok(branches)
}

/// One branch for each path of `descriptor`.
fn split_paths(
    descriptor: Descriptor<DescriptorPublicKey>,
    sorted: &SortedLeaves,
    network: Network,
) -> Result<Vec<Branch>, TargetError> {
    let mut paths = None;
    for key in descriptor.iter_pk() {
        if let Some(kind) = key.xkey_network().filter(|kind| *kind != NetworkKind::from(network)) {
            let found = if kind.is_mainnet() { "mainnet" } else { ANY_TEST_NETWORK };
            return Err(TargetError::KeyNetwork { found, expected: network_name(network) });
        }
        let count = key.derivation_paths().len();
        if key.is_multipath() && (count > MAX_PATHS || *paths.get_or_insert(count) != count) {
            return Err(TargetError::Descriptor(format!(
                "each <a;b> step must list the same number of paths, at most {MAX_PATHS}"
            )));
        }
    }
    let singles = descriptor.into_single_descriptors().map_err(TargetError::descriptor)?;
    let is_pair = singles.len() == 2;
    (0..)
        .zip(singles)
        .map(|(i, single)| Branch::new(single, sorted.clone(), is_pair.then_some(i == 1)))
        .collect()
}

/// Rewrites SLIP-132 keys, BIP388's `/**` and Specter's `/{0,1}/*` into the standard forms.
/// Refuses an overlong key.
fn standardise(text: &str) -> Result<String, TargetError> {
    if text.split(['(', ')', '{', '}', ',']).any(|key| key.len() > MAX_KEY_LENGTH) {
        return Err(TargetError::KeyTooLong);
    }
    let text = super::rewrite_tokens(text, is_boundary, slip132_to_bip32);
    Ok(text.replace("/**", RECEIVE_AND_CHANGE).replace("/{0,1}/*", RECEIVE_AND_CHANGE))
}

fn slip132_to_bip32(key: &str) -> Option<String> {
    const ENCODED_LENGTH: usize = 111;
    if key.len() != ENCODED_LENGTH {
        return None;
    }
    let mut bytes = base58::decode_check(key).ok()?;
    let version = bytes.first_chunk_mut::<4>()?;
    *version = match u32::from_be_bytes(*version) {
        // ypub, zpub, Ypub and Zpub become xpub.
        0x049d_7cb2 | 0x04b2_4746 | 0x0295_b43f | 0x02aa_7ed3 => 0x0488_b21e_u32.to_be_bytes(),
        // upub, vpub, Upub and Vpub become tpub.
        0x044a_5262 | 0x045f_1cf6 | 0x0242_89ef | 0x0257_5483 => 0x0435_87cf_u32.to_be_bytes(),
        _ => return None,
    };
    Some(base58::encode_check(&bytes))
}
