//! Reproducible regtest keys of every standard address type, and their signatures.

use std::sync::LazyLock;

use bitcoin::bip32::{ChildNumber, Xpriv, Xpub};
use bitcoin::hashes::{Hash, sha256};
use bitcoin::key::{Keypair, TapTweak};
use bitcoin::opcodes::all::OP_CHECKSIG;
use bitcoin::script::{Builder, PushBytesBuf};
use bitcoin::secp256k1::{All, Message, Secp256k1};
use bitcoin::sighash::{Prevouts, SighashCache};
use bitcoin::{
    Address, CompressedPublicKey, EcdsaSighashType, Network, ScriptBuf, TapSighashType,
    Transaction, TxOut, Witness, ecdsa,
};

static SECP: LazyLock<Secp256k1<All>> = LazyLock::new(Secp256k1::new);

/// Anything that can be paid.
pub trait Payee {
    /// The output script that pays it.
    fn script(&self) -> ScriptBuf;

    /// Its regtest address.
    fn address(&self) -> String {
        let address = Address::from_script(&self.script(), Network::Regtest);
        address.expect("a script with an address form").to_string()
    }
}

impl Payee for ScriptBuf {
    fn script(&self) -> ScriptBuf {
        self.clone()
    }
}

/// An address type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Pay to public key hash.
    P2pkh,
    /// P2WPKH nested in pay to script hash.
    P2shP2wpkh,
    /// Pay to witness public key hash.
    P2wpkh,
    /// Pay to witness script hash, of a script that checks one signature.
    P2wsh,
    /// Taproot, spent by its key path.
    P2tr,
}

impl Kind {
    /// Every address type.
    pub const ALL: [Self; 5] =
        [Self::P2pkh, Self::P2shP2wpkh, Self::P2wpkh, Self::P2wsh, Self::P2tr];

    /// The descriptor of this type for a key expression.
    pub fn descriptor(self, key: &str) -> String {
        match self {
            Self::P2pkh => format!("pkh({key})"),
            Self::P2shP2wpkh => format!("sh(wpkh({key}))"),
            Self::P2wpkh => format!("wpkh({key})"),
            Self::P2wsh => format!("wsh(pk({key}))"),
            Self::P2tr => format!("tr({key})"),
        }
    }
}

/// One address and the secret that spends from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    kind: Kind,
    pair: Keypair,
}

impl Key {
    /// The key that `kind` and `seed` always give.
    pub fn new(kind: Kind, seed: u64) -> Self {
        Self::named(kind, &format!("{kind:?} {seed}"))
    }

    /// Shorthand for a P2WPKH key.
    pub fn segwit(seed: u64) -> Self {
        Self::new(Kind::P2wpkh, seed)
    }

    /// A key that stands for everyone else, and that no test watches.
    pub fn stranger() -> Self {
        Self::named(Kind::P2wpkh, "stranger")
    }

    pub(crate) fn named(kind: Kind, name: &str) -> Self {
        let secret = sha256::Hash::hash(name.as_bytes());
        let pair = Keypair::from_seckey_slice(&SECP, secret.as_ref()).expect("a valid secret");
        Self { kind, pair }
    }

    /// Signs input `index` of `tx`, whose inputs spend `spent`.
    pub(crate) fn sign(&self, tx: &mut Transaction, index: usize, spent: &[&TxOut]) {
        const ALL: EcdsaSighashType = EcdsaSighashType::All;
        const IN_RANGE: &str = "an input of the transaction";
        let value = spent[index].value;
        let mut hashes = SighashCache::new(&*tx);
        let mut script_sig = Builder::new();
        let witness = match self.kind {
            Kind::P2pkh => {
                let hash = hashes.legacy_signature_hash(index, &self.script(), ALL.to_u32());
                script_sig = script_sig
                    .push_slice(self.ecdsa(hash.expect(IN_RANGE)).serialize())
                    .push_key(&self.public().into());
                Witness::new()
            }
            Kind::P2wpkh | Kind::P2shP2wpkh => {
                let program = self.key_hash_program();
                let hash = hashes.p2wpkh_signature_hash(index, &program, value, ALL);
                if self.kind == Kind::P2shP2wpkh {
                    let redeem_script = PushBytesBuf::try_from(program.into_bytes());
                    script_sig = script_sig.push_slice(redeem_script.expect("a short script"));
                }
                Witness::p2wpkh(&self.ecdsa(hash.expect(IN_RANGE)), &self.public().0)
            }
            Kind::P2wsh => {
                let script = self.witness_script();
                let hash = hashes.p2wsh_signature_hash(index, &script, value, ALL);
                let signature = self.ecdsa(hash.expect(IN_RANGE));
                Witness::from_slice(&[signature.to_vec(), script.into_bytes()])
            }
            Kind::P2tr => {
                let spent = Prevouts::All(spent);
                let hash =
                    hashes.taproot_key_spend_signature_hash(index, &spent, TapSighashType::Default);
                let pair = self.pair.tap_tweak(&SECP, None).to_keypair();
                let signature = SECP.sign_schnorr_no_aux_rand(&hash.expect(IN_RANGE).into(), &pair);
                Witness::from_slice(&[signature.serialize()])
            }
        };
        tx.input[index].script_sig = script_sig.into_script();
        tx.input[index].witness = witness;
    }

    fn ecdsa(&self, hash: impl Into<Message>) -> ecdsa::Signature {
        ecdsa::Signature::sighash_all(SECP.sign_ecdsa(&hash.into(), &self.pair.secret_key()))
    }

    fn public(&self) -> CompressedPublicKey {
        CompressedPublicKey(self.pair.public_key())
    }

    fn key_hash_program(&self) -> ScriptBuf {
        ScriptBuf::new_p2wpkh(&self.public().wpubkey_hash())
    }

    fn witness_script(&self) -> ScriptBuf {
        Builder::new().push_key(&self.public().into()).push_opcode(OP_CHECKSIG).into_script()
    }
}

impl Payee for Key {
    fn script(&self) -> ScriptBuf {
        match self.kind {
            Kind::P2pkh => ScriptBuf::new_p2pkh(&self.public().pubkey_hash()),
            Kind::P2shP2wpkh => self.key_hash_program().to_p2sh(),
            Kind::P2wpkh => self.key_hash_program(),
            Kind::P2wsh => self.witness_script().to_p2wsh(),
            Kind::P2tr => ScriptBuf::new_p2tr(&SECP, self.pair.x_only_public_key().0, None),
        }
    }
}

/// An extended key, with a receive branch (0) and a change branch (1).
#[derive(Clone, Copy, Debug)]
pub struct Account(Xpriv);

impl Account {
    /// The account that `seed` always gives.
    pub fn new(seed: u64) -> Self {
        let seed = sha256::Hash::hash(&seed.to_le_bytes());
        Self(Xpriv::new_master(Network::Regtest, seed.as_ref()).expect("a valid seed"))
    }

    /// The extended private key.
    pub fn tprv(&self) -> Xpriv {
        self.0
    }

    /// The extended public key.
    pub fn tpub(&self) -> Xpub {
        Xpub::from_priv(&SECP, &self.0)
    }

    /// The descriptor of both branches.
    pub fn descriptor(&self, kind: Kind) -> String {
        kind.descriptor(&format!("{}/<0;1>/*", self.tpub()))
    }

    /// The key at `branch/index`.
    pub fn key(&self, kind: Kind, branch: u32, index: u32) -> Key {
        let path = [branch, index].map(ChildNumber::from);
        let child = self.0.derive_priv(&SECP, &path).expect("a valid child");
        Key { kind, pair: child.to_keypair(&SECP) }
    }
}
