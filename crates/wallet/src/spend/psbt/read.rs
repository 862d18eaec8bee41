//! Reading PSBTs in the forms that signers hand back, and merging copies of one.

use std::borrow::Cow;
use std::mem;

use bitcoin::base64::Engine;
use bitcoin::base64::alphabet::STANDARD;
use bitcoin::base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bitcoin::consensus::encode::deserialize;
use bitcoin::hex::FromHex;
use bitcoin::{Psbt, Transaction};
use serde::Deserialize;

use super::{PsbtError, version_2};
use crate::input::trim;
use crate::spend::SpendError;
use crate::spend::signed::check_outline;

/// The most that is read as one PSBT, in any encoding.
pub const MAX_PSBT_BYTES: usize = 32 << 20;

pub(super) const MAGIC: &[u8] = b"psbt\xff";
const MAGIC_IN_BASE64: &str = "cHNidP";
/// The magic and the start of a global map, which is too long to turn up by chance.
const START_IN_BASE64: &str = "cHNidP8B";
/// A double click selects base64 without its padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads a PSBT of version 0 or 2, or a raw transaction as the PSBT that would give it.
///
/// It may be binary, base64 or hex, or the field `psbt` or `hex` of a JSON object. Copies that
/// follow each other in base64 are combined.
pub fn read_psbt(bytes: &[u8]) -> Result<Psbt, SpendError> {
    if bytes.len() > MAX_PSBT_BYTES {
        return Err(PsbtError::PsbtTooLarge.into());
    }
    let text = str::from_utf8(bytes).map_or("", trim);
    match text.strip_prefix(START_IN_BASE64) {
        Some(rest) => {
            let copies = rest
                .split(START_IN_BASE64)
                .map(|copy| read_one([START_IN_BASE64, copy].concat().as_bytes()));
            combine_psbts(copies.collect::<Result<Vec<_>, _>>()?)
        }
        None => read_one(bytes),
    }
}

fn read_one(bytes: &[u8]) -> Result<Psbt, SpendError> {
    let bytes = to_binary(bytes)?;
    let psbt = if bytes.starts_with(MAGIC) {
        let older = version_2::to_version_0(&bytes)?;
        Psbt::deserialize(older.as_deref().unwrap_or(&bytes)).map_err(damaged)?
    } else {
        from_transaction(deserialize(&bytes).map_err(|_| SpendError::Undecodable)?)?
    };
    check_outline(&psbt.unsigned_tx)?;
    check_coins(&psbt)?;
    Ok(psbt)
}

/// Whether `text` is meant as a PSBT or a transaction, rather than as the name of one.
pub fn is_encoded_psbt(text: &str) -> bool {
    /// Any signed transaction is longer in hex, and few paths are as long without a dot or a dash.
    const LONG: usize = 120;
    let text = trim(text);
    let is_digit =
        |it: u8| it.is_ascii_alphanumeric() || it.is_ascii_whitespace() || b"+/=".contains(&it);
    text.starts_with(MAGIC_IN_BASE64) || text.len() > LONG && text.bytes().all(is_digit)
}

/// One PSBT with all that these copies of it hold.
pub fn combine_psbts(copies: impl IntoIterator<Item = Psbt>) -> Result<Psbt, SpendError> {
    let mut copies = copies.into_iter();
    let mut all = copies.next().ok_or(SpendError::Undecodable)?;
    for copy in copies {
        if copy.unsigned_tx != all.unsigned_tx {
            let (first, other) = (all.unsigned_tx.compute_txid(), copy.unsigned_tx.compute_txid());
            return Err(PsbtError::DifferentTransactions(first, other).into());
        }
        // `Psbt::combine` panics on some pairs of origins, and drops previous transactions.
        all.xpub.extend(copy.xpub);
        all.proprietary.extend(copy.proprietary);
        all.unknown.extend(copy.unknown);
        for (input, mut other) in all.inputs.iter_mut().zip(copy.inputs) {
            input.witness_utxo = input.witness_utxo.take().or(other.witness_utxo.take());
            input.sighash_type = input.sighash_type.or(other.sighash_type);
            input.combine(other);
        }
        all.outputs.iter_mut().zip(copy.outputs).for_each(|(output, other)| output.combine(other));
    }
    check_coins(&all)?;
    Ok(all)
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> PsbtError {
    PsbtError::PsbtDamaged(cause.to_string())
}

fn to_binary(bytes: &[u8]) -> Result<Cow<'_, [u8]>, PsbtError> {
    #[derive(Deserialize)]
    struct Answer {
        psbt: Option<String>,
        hex: Option<String>,
    }
    let Ok(text) = str::from_utf8(bytes).map(trim) else { return Ok(bytes.into()) };
    let field = serde_json::from_str(text).ok().and_then(|it: Answer| it.psbt.or(it.hex));
    // Mail and terminals wrap long lines.
    let text: String =
        field.as_deref().unwrap_or(text).trim_matches(['"', '\'']).split_whitespace().collect();
    if text.starts_with(MAGIC_IN_BASE64) {
        BASE64.decode(text).map(Cow::Owned).map_err(|_| damaged("it is not whole base64"))
    } else if ["ur:", "UR:", "B$"].iter().any(|start| text.starts_with(start)) {
        Err(PsbtError::PsbtUnsupported("the text of an animated QR code (UR or BBQr)"))
    } else {
        Ok(Vec::from_hex(&text).map_or(bytes.into(), Cow::Owned))
    }
}

fn from_transaction(mut transaction: Transaction) -> Result<Psbt, PsbtError> {
    let signatures: Vec<_> = transaction
        .input
        .iter_mut()
        .map(|it| (mem::take(&mut it.script_sig), mem::take(&mut it.witness)))
        .collect();
    let mut psbt = Psbt::from_unsigned_tx(transaction).map_err(damaged)?;
    for (input, (script_sig, witness)) in psbt.inputs.iter_mut().zip(signatures) {
        input.final_script_sig = Some(script_sig).filter(|it| !it.is_empty());
        input.final_script_witness = Some(witness).filter(|it| !it.is_empty());
    }
    Ok(psbt)
}

/// Makes sure that each previous transaction is the one spent from, and agrees with what else is said of the coin.
pub(in crate::spend) fn check_coins(psbt: &Psbt) -> Result<(), PsbtError> {
    for (input, spending) in psbt.inputs.iter().zip(&psbt.unsigned_tx.input) {
        let (Some(previous), coin) = (&input.non_witness_utxo, spending.previous_output) else {
            continue;
        };
        let proved = previous
            .output
            .get(coin.vout as usize)
            .filter(|_| previous.compute_txid() == coin.txid);
        if proved.is_none()
            || input.witness_utxo.as_ref().is_some_and(|claimed| Some(claimed) != proved)
        {
            return Err(PsbtError::FalseAmount(coin));
        }
    }
    Ok(())
}
