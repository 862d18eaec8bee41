//! One of our transactions as the user sees it, and the amounts that it consists of.

use bitcoin::{Address, Amount, BlockHash, SignedAmount, Transaction, Txid};
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::{EventOutput, TxStatus};

/// One of our transactions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct HistoryEntry {
    /// Its id.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// Where it stands.
    pub status: TxStatus,
    /// The height of its block, if confirmed.
    pub height: Option<u32>,
    /// Zero unless confirmed.
    pub confirmations: u32,
    /// What it pays to the watches in question, less what it spends of theirs.
    #[serde(rename = "net_sat", with = "bitcoin::amount::serde::as_sat")]
    #[schema(value_type = i64)]
    pub net: SignedAmount,
    /// Its whole fee, whoever paid it, if the value of every input is known.
    #[serde(rename = "fee_sat")]
    #[schema(value_type = Option<u64>)]
    pub fee: Option<Amount>,
    /// The hash of its block, if confirmed.
    #[schema(value_type = Option<String>)]
    pub block_hash: Option<BlockHash>,
    /// Its block's timestamp, or else when it was seen, in Unix seconds.
    pub time: Option<u64>,
    /// When it was first seen unconfirmed, unless it was first found in a block.
    pub first_seen: Option<u64>,
    /// Its own label, or else the one that all its payments share. Change counts only if there is nothing else.
    pub label: Option<String>,
    /// Its outputs that pay the watches in question.
    pub outputs: Vec<EventOutput>,
    /// Its other outputs, if it spends from those watches.
    pub recipients: Vec<Payout>,
    /// The rival that displaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub replaced_by: Option<Txid>,
    /// Whether it was made here, and no peer has shown it.
    pub queued: bool,
    /// For a queued replacement, what stays pending in its place. Until it is taken it moves no money.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub replaces: Vec<Txid>,
    /// The label of the transaction itself.
    #[serde(skip)]
    pub(crate) own_label: Option<String>,
    /// Whether every input is a coin of the watches in question, so that they paid all outputs and the fee.
    #[serde(skip)]
    pub(crate) is_self_funded: bool,
}

/// An output that pays someone else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Payout {
    /// Its index in the transaction.
    pub vout: u32,
    /// Its address, if its script has one.
    #[schema(value_type = Option<String>)]
    pub address: Option<Address>,
    /// Its value.
    #[serde(rename = "value_sat")]
    #[schema(value_type = u64)]
    pub value: Amount,
    /// The label of its address, as a URI gives it.
    pub label: Option<String>,
    /// The label of the output, which is a URI's message.
    pub message: Option<String>,
}

/// A transaction in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct TxDetails {
    /// What history says of it.
    #[serde(flatten)]
    pub entry: HistoryEntry,
    /// What it spends. A coinbase spends nothing.
    pub inputs: Vec<TxInput>,
    /// Its size for fees, if it was seen unconfirmed or made here.
    pub vsize: Option<u32>,
    /// The transaction. One that came from a peer lacks its witnesses.
    #[serde(serialize_with = "as_hex")]
    #[schema(value_type = String)]
    pub raw: Transaction,
}

fn as_hex<S: Serializer>(transaction: &Transaction, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&bitcoin::consensus::encode::serialize_hex(transaction))
}

/// A coin that a transaction spends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct TxInput {
    /// The transaction that made it.
    #[schema(value_type = String)]
    pub txid: Txid,
    /// Its index there.
    pub vout: u32,
    /// Its address, if that transaction is stored.
    #[schema(value_type = Option<String>)]
    pub address: Option<Address>,
    /// Its value, if that transaction is stored.
    #[serde(rename = "value_sat")]
    #[schema(value_type = Option<u64>)]
    pub value: Option<Amount>,
    /// Whether it belongs to the watches in question.
    pub mine: bool,
}

/// One amount of a [`HistoryEntry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HistoryPart<'a> {
    /// What it is.
    pub kind: PartKind,
    /// What it adds to the balance.
    pub amount: SignedAmount,
    /// The index of its output, if it is one.
    pub vout: Option<u32>,
    /// The address of that output.
    pub address: Option<&'a Address>,
    /// The label of that output or its address.
    pub output_label: Option<&'a str>,
    /// The transaction's own label, or else the output's, or else the change's.
    pub label: Option<&'a str>,
}

/// What a [`HistoryPart`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    /// An output that pays us.
    Received,
    /// An output that we pay. A payment to ourselves is both.
    Sent,
    /// The fee that we pay.
    Fee,
    /// Our share, less the change, where others' inputs hide who paid which output.
    Spent,
}

impl HistoryEntry {
    /// Whether the watches in question paid [`Self::fee`], all of it.
    pub fn is_fee_ours(&self) -> bool {
        self.is_self_funded && self.fee.is_some()
    }

    /// Its amounts, which add up to `net`.
    pub fn parts(&self) -> Vec<HistoryPart<'_>> {
        let sat = |amount: Amount| amount.to_sat().cast_signed();
        let change = self.outputs.iter().find(|output| output.change);
        let change_label = change.and_then(|change| change.label.as_deref());
        let own_label = self.own_label.as_deref();
        let part = |kind, sat, vout, address, output_label| HistoryPart {
            kind,
            amount: SignedAmount::from_sat(sat),
            vout,
            address,
            output_label,
            label: own_label
                .or(output_label)
                .or(change_label.filter(|_| kind != PartKind::Received)),
        };
        let paid = self.outputs.iter().map(|output| sat(output.value)).fold(0, i64::saturating_add);
        let spends = paid != self.net.to_sat() || self.outputs.is_empty();
        let fee = self.fee.filter(|_| self.is_self_funded && spends);

        let mut parts = Vec::new();
        for output in self.outputs.iter().filter(|output| !(spends && output.change)) {
            let (vout, address, label) =
                (Some(output.vout), output.address.as_ref(), output.label.as_deref());
            parts.push(part(PartKind::Received, sat(output.value), vout, address, label));
            parts.extend(
                fee.map(|_| part(PartKind::Sent, -sat(output.value), vout, address, label)),
            );
        }
        if let Some(fee) = fee {
            parts.extend(self.recipients.iter().map(|it| {
                let label = it.label.as_deref().or(it.message.as_deref());
                part(PartKind::Sent, -sat(it.value), Some(it.vout), it.address.as_ref(), label)
            }));
            parts.push(part(PartKind::Fee, -sat(fee), None, None, None));
        } else if spends {
            let received = parts.iter().map(|it| it.amount.to_sat()).fold(0, i64::saturating_add);
            let rest = self.net.to_sat().saturating_sub(received);
            parts.push(part(PartKind::Spent, rest, None, None, None));
        }
        parts
    }

    /// The value for [`Self::label`].
    pub(crate) fn summary_label(&self) -> Option<String> {
        let ours = |change| self.outputs.iter().filter(move |it| it.change == change);
        let fallback = if ours(false).next().is_some() {
            common(ours(false).map(|output| &output.label))
        } else {
            common(self.recipients.iter().map(|recipient| &recipient.label))
                .or_else(|| common(ours(true).map(|change| &change.label)))
        };
        self.own_label.clone().or(fallback)
    }
}

fn common<'a>(mut labels: impl Iterator<Item = &'a Option<String>>) -> Option<String> {
    let first = labels.next()?;
    labels.all(|label| label == first).then(|| first.clone())?
}
