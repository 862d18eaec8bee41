//! Rewrites a PSBT of version 2 (BIP370) as version 0, which is all that `bitcoin` reads.
//!
//! Version 2 spreads the unsigned transaction over the maps. Every other field is the same.

use std::collections::BTreeMap;

use bitcoin::consensus::encode::{Decodable, deserialize, serialize};
use bitcoin::{OutPoint, ScriptBuf, Sequence, Transaction, TxIn, TxOut, VarInt, absolute};

use super::PsbtError;
use super::read::{MAGIC, damaged};

const GLOBAL_UNSIGNED_TX: u8 = 0x00;
const GLOBAL_TX_VERSION: u8 = 0x02;
const GLOBAL_FALLBACK_LOCK_TIME: u8 = 0x03;
const GLOBAL_INPUT_COUNT: u8 = 0x04;
const GLOBAL_OUTPUT_COUNT: u8 = 0x05;
const GLOBAL_MODIFIABLE: u8 = 0x06;
const GLOBAL_VERSION: u8 = 0xfb;
const IN_PREVIOUS_TXID: u8 = 0x0e;
const IN_OUTPUT_INDEX: u8 = 0x0f;
const IN_SEQUENCE: u8 = 0x10;
const IN_REQUIRED_TIME: u8 = 0x11;
const IN_REQUIRED_HEIGHT: u8 = 0x12;
const OUT_AMOUNT: u8 = 0x03;
const OUT_SCRIPT: u8 = 0x04;

/// The same PSBT as version 0, or None if it is that already. `psbt` starts with the magic.
pub(super) fn to_version_0(psbt: &[u8]) -> Result<Option<Vec<u8>>, PsbtError> {
    let rest = &mut &psbt[MAGIC.len()..];
    let mut global = Map::read(rest)?;
    match global.take::<u32>(GLOBAL_VERSION)? {
        None | Some(0) => return Ok(None),
        Some(2) => {}
        Some(_) => return Err(PsbtError::PsbtUnsupported("a PSBT version other than 0 and 2")),
    }
    let (mut maps, mut input, mut output, mut required) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..global.require::<VarInt>(GLOBAL_INPUT_COUNT)?.0 {
        let mut map = Map::read(rest)?;
        let previous_output =
            OutPoint::new(map.require(IN_PREVIOUS_TXID)?, map.require(IN_OUTPUT_INDEX)?);
        let sequence = map.take(IN_SEQUENCE)?.unwrap_or(Sequence::MAX);
        input.push(TxIn { previous_output, sequence, ..TxIn::default() });
        required.push((map.take(IN_REQUIRED_HEIGHT)?, map.take(IN_REQUIRED_TIME)?));
        map.write(&mut maps);
    }
    for _ in 0..global.require::<VarInt>(GLOBAL_OUTPUT_COUNT)?.0 {
        let mut map = Map::read(rest)?;
        let script = map.0.remove(&[OUT_SCRIPT][..]).ok_or(PsbtError::PsbtUnsupported(
            "an output without a script, as of a silent payment,",
        ))?;
        output.push(TxOut {
            value: map.require(OUT_AMOUNT)?,
            script_pubkey: ScriptBuf::from_bytes(script),
        });
        map.write(&mut maps);
    }
    let lock_time = lock_time(required, global.take(GLOBAL_FALLBACK_LOCK_TIME)?)?;
    let transaction =
        Transaction { version: global.require(GLOBAL_TX_VERSION)?, lock_time, input, output };
    global.take::<u8>(GLOBAL_MODIFIABLE)?;
    if global.0.insert(vec![GLOBAL_UNSIGNED_TX], serialize(&transaction)).is_some() {
        return Err(damaged("it mixes versions 0 and 2"));
    }
    let mut older = MAGIC.to_vec();
    global.write(&mut older);
    Ok(Some([older, maps].concat()))
}

/// The lock time that suits the height or the time which each input requires. A height is preferred.
fn lock_time(
    mut required: Vec<(Option<u32>, Option<u32>)>,
    fallback: Option<u32>,
) -> Result<absolute::LockTime, PsbtError> {
    required.retain(|either| *either != (None, None));
    let heights: Option<Vec<_>> = required.iter().map(|(height, _)| *height).collect();
    let all = heights.or_else(|| required.iter().map(|(_, time)| *time).collect());
    let all =
        all.ok_or_else(|| damaged("its inputs need both a height and a time as lock time"))?;
    Ok(absolute::LockTime::from_consensus(all.into_iter().max().or(fallback).unwrap_or(0)))
}

/// The fields of the whole PSBT, of an input or of an output.
struct Map(BTreeMap<Vec<u8>, Vec<u8>>);

impl Map {
    fn read(rest: &mut &[u8]) -> Result<Self, PsbtError> {
        let mut next =
            || Vec::<u8>::consensus_decode(rest).map_err(|_| damaged("a field is incomplete"));
        let mut fields = BTreeMap::new();
        loop {
            let key = next()?;
            if key.is_empty() {
                return Ok(Self(fields));
            }
            if fields.insert(key, next()?).is_some() {
                return Err(damaged("it has a field twice"));
            }
        }
    }

    fn take<T: Decodable>(&mut self, key: u8) -> Result<Option<T>, PsbtError> {
        self.0.remove(&[key][..]).map(|value| deserialize(&value).map_err(damaged)).transpose()
    }

    fn require<T: Decodable>(&mut self, key: u8) -> Result<T, PsbtError> {
        self.take(key)?.ok_or_else(|| damaged("it lacks a field that version 2 requires"))
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.0.iter().flat_map(<[_; 2]>::from).flat_map(serialize));
        out.push(0);
    }
}
