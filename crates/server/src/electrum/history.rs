//! A script's name and history, in the protocol's forms.

use std::fmt::Write as _;

use bloomlight_node::bitcoin::Script;
use bloomlight_node::bitcoin::hashes::{Hash as _, sha256, sha256d};
use bloomlight_node::wallet::{Place, Placed, ScriptOutput};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A script's single SHA-256, in a type that is written backwards as a txid is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct ScriptHash(sha256d::Hash);

impl ScriptHash {
    pub(super) fn of(script: &Script) -> Self {
        Self(sha256d::Hash::from_byte_array(sha256::Hash::hash(script.as_bytes()).to_byte_array()))
    }
}

/// The hash of a history, by which a client tells whether it has that already.
pub(super) type Digest = Option<sha256::Hash>;

/// All that the network has of one script.
pub(super) struct History(pub(super) Vec<ScriptOutput>);

impl History {
    pub(super) fn digest(&self) -> Digest {
        let mut text = String::new();
        for Placed { txid, place } in self.transactions() {
            write!(text, "{txid}:{}:", height(place)).expect("a string takes any text");
        }
        (!text.is_empty()).then(|| sha256::Hash::hash(text.as_bytes()))
    }

    pub(super) fn entries(&self) -> Value {
        self.transactions().into_iter().map(entry).collect()
    }

    pub(super) fn mempool_entries(&self) -> Value {
        self.transactions().into_iter().filter(|it| !is_confirmed(it)).map(entry).collect()
    }

    pub(super) fn balance(&self) -> Value {
        let sum = |is_counted: fn(&ScriptOutput) -> bool| -> i64 {
            let counted = self.0.iter().filter(|output| is_counted(output));
            counted.map(|it| it.value.to_sat().cast_signed()).fold(0, i64::saturating_add)
        };
        let confirmed =
            sum(|it| is_confirmed(&it.funding) && !it.spend.as_ref().is_some_and(is_confirmed));
        let unconfirmed = sum(|it| it.spend.is_none()).saturating_sub(confirmed);
        json!({"confirmed": confirmed, "unconfirmed": unconfirmed})
    }

    pub(super) fn unspent(&self) -> Value {
        let mut unspent = Vec::from_iter(self.0.iter().filter(|it| it.spend.is_none()));
        unspent.sort_by_key(|it| (order(&it.funding), it.vout));
        let entry = |&ScriptOutput { funding: Placed { txid, place }, vout, value, .. }| json!({"tx_hash": txid, "tx_pos": vout, "height": height(place).max(0), "value": value.to_sat()});
        unspent.into_iter().map(entry).collect()
    }

    fn transactions(&self) -> Vec<Placed> {
        let touching = self.0.iter().flat_map(|output| [Some(output.funding), output.spend]);
        let mut transactions = Vec::from_iter(touching.flatten());
        transactions.sort_by_cached_key(order);
        transactions.dedup();
        transactions
    }
}

fn is_confirmed(transaction: &Placed) -> bool {
    matches!(transaction.place, Place::Block { .. })
}

/// The chain's order, then those whose parents are confirmed, then the others; ties go by the id as written.
fn order(&Placed { txid, place }: &Placed) -> (Place, [u8; 32]) {
    let mut written = txid.to_byte_array();
    written.reverse();
    match place {
        Place::Block { .. } => (place, written),
        Place::Mempool { has_pending_parent, .. } => {
            (Place::Mempool { has_pending_parent, fee: None }, written)
        }
    }
}

fn height(place: Place) -> i64 {
    match place {
        Place::Block { height, .. } => height.into(),
        Place::Mempool { has_pending_parent, .. } => -i64::from(has_pending_parent),
    }
}

fn entry(Placed { txid, place }: Placed) -> Value {
    let mut entry = json!({"tx_hash": txid, "height": height(place)});
    if let Place::Mempool { fee, .. } = place {
        // Electrum hangs up on an entry without a fee, so zero stands for one that we cannot know.
        entry["fee"] = fee.unwrap_or_default().to_sat().into();
    }
    entry
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::{Amount, ScriptBuf};

    use super::*;

    #[test]
    fn the_genesis_address_has_the_specified_script_hash() {
        let script =
            ScriptBuf::from_hex("76a91462e907b15cbf27d5425399ebf6f0fb50ebb88f1888ac").unwrap();
        let specified = "8b01df4e368ea28f8dc0423bcf7a4923e3a12d307c875e47a0cfbf90b5c39161";
        assert_eq!(json!(ScriptHash::of(&script)), specified);
    }

    /// The specification's example would also pass in the order of the bytes, which is the reverse.
    #[test]
    fn pending_transactions_are_ordered_by_their_ids_as_written() {
        let ids = [format!("{:0<63}2", 1), format!("{:0<63}1", 2)];
        let place = Place::Mempool { has_pending_parent: false, fee: None };
        let [first, second] = ids.map(|id| Placed { txid: id.parse().unwrap(), place });
        assert!(order(&first) < order(&second));
    }

    /// The ids, heights and status are those of the specification's example.
    #[test]
    fn a_history_in_any_order_has_the_specified_status() {
        let block = |height, position| Place::Block { height, position };
        let mempool = |has_pending_parent, sat| Place::Mempool {
            has_pending_parent,
            fee: Some(Amount::from_sat(sat)),
        };
        let transactions = [
            (
                "bb4c8ab438c13b89ca80d1d5bee25b0b6b7f55673f4d801998ba97db161d9e85",
                mempool(true, 200),
            ),
            (
                "e02a1dadfa83b996b24175df807b271ea5d02937ef5b35c195fac1e1bdc3198f",
                mempool(false, 100),
            ),
            ("770f2d4371b3fabb902dd9a103e2dd005fcd3971181078fca4a2a1d6ff127b30", block(2473, 2)),
            (
                "80b19848aed792565ab7c5a79b7c2a00fbf985741579396ebe0ab6098e607311",
                mempool(false, 200),
            ),
            ("9c42f84b2fcdaff676ba25d9d4941741cc0d1a01cce0c23fdc4c0b2afa38431c", block(2473, 1)),
            ("a6c9c361bd0bc536d6a22648efbf8f9b200e425ef6c3a7a9669dc444c532a347", block(2472, 1)),
        ]
        .map(|(txid, place)| Placed { txid: txid.parse().unwrap(), place });
        let spend = Some(transactions[0]);
        let output = |funding| ScriptOutput { funding, vout: 0, value: Amount::ONE_SAT, spend };
        let digest = History(transactions[1..].iter().copied().map(output).collect()).digest();
        assert_eq!(
            json!(digest),
            "78e96c6562cafa71c115503b9411fdfdc595a45031e2ab76ff75162fe1b0590d"
        );
        assert_eq!(History(Vec::new()).digest(), None);
    }
}
