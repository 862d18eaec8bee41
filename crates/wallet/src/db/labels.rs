//! The table of labels and freezes.

use bitcoin::consensus::{deserialize, serialize};
use bitcoin::{Address, OutPoint, Script, Txid};
use rusqlite::Row;
use rusqlite::types::FromSqlError;

use super::sql::{Json, Sql};
use crate::input::{LabelRecord, Subject};
use crate::{Page, Result, Store};

/// A subquery for the label of a script, a txid, or a txid and an index, each given as SQL.
macro_rules! label_of {
    (addr $script:literal) => {
        label_of!("'addr'", $script, "0")
    };
    (tx $txid:literal) => {
        label_of!("'tx'", $txid, "0")
    };
    (output $txid:literal, $vout:literal) => {
        label_of!("'output'", $txid, $vout)
    };
    ($kind:literal, $ref:literal, $vout:literal) => {
        concat!(
            "(SELECT l.label FROM labels l WHERE l.kind = ",
            $kind,
            " AND l.ref = ",
            $ref,
            " AND l.vout = ",
            $vout,
            " AND l.label IS NOT NULL ORDER BY l.origin)"
        )
    };
}
pub(super) use label_of;

/// A subquery for whether output `o` of transaction `t` is frozen.
macro_rules! is_output_frozen {
    () => {
        "EXISTS (SELECT 1 FROM labels l
                 WHERE l.kind = 'output' AND l.ref = t.txid AND l.vout = o.vout AND NOT l.spendable)"
    };
}
pub(super) use is_output_frozen;

/// A subject as it is stored: the columns `kind`, `ref` and `vout`.
pub(crate) struct Key(String, Vec<u8>, u32);

impl Key {
    pub(crate) fn of(subject: &Subject) -> Self {
        let (reference, vout) = match subject {
            Subject::Transaction(txid) => (serialize(txid), 0),
            Subject::Coin(coin) => (serialize(&coin.txid), coin.vout),
            Subject::Address(address) => return Self::of_script(&address.script_pubkey()),
            Subject::Other { reference, .. } => (reference.clone().into_bytes(), 0),
        };
        Self(subject.kind().to_owned(), reference, vout)
    }

    pub(crate) fn of_script(script: &Script) -> Self {
        Self("addr".to_owned(), script.to_bytes(), 0)
    }

    pub(crate) fn of_transaction(txid: Txid) -> Self {
        Self::of(&Subject::Transaction(txid))
    }

    pub(crate) fn of_coin(txid: Txid, vout: u32) -> Self {
        Self::of(&Subject::Coin(OutPoint { txid, vout }))
    }
}

pub(crate) fn get(store: &Store, Key(kind, reference, vout): &Key) -> Result<Option<String>> {
    store.value(concat!("SELECT ", label_of!("?1", "?2", "?3")), (kind, reference, vout))
}

/// The label of the watch that consists of this one script.
pub(crate) fn of_lone_watch(store: &Store, script: &Script) -> Result<Option<String>> {
    let sql = "SELECT (SELECT w.label FROM scripts s CROSS JOIN watches w ON w.id = s.watch
                       WHERE s.script = ? AND s.branch IS NULL AND w.label IS NOT NULL)";
    store.value(sql, [script.as_bytes()])
}

/// Sets or removes the label, under every origin.
pub(crate) fn set(store: &Store, key: &Key, label: Option<&str>) -> Result<()> {
    set_column(store, key, "label", label)
}

/// Freezes or frees a coin, and returns whether it was frozen.
pub(crate) fn set_frozen(store: &Store, key: &Key, is_frozen: bool) -> Result<bool> {
    let was_frozen = self::is_frozen(store, key)?;
    set_column(store, key, "spendable", is_frozen.then_some(false))?;
    Ok(was_frozen)
}

pub(crate) fn is_frozen(store: &Store, Key(kind, reference, vout): &Key) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT 1 FROM labels WHERE (kind, ref, vout) = (?, ?, ?) AND NOT spendable)";
    store.value(sql, (kind, reference, vout))
}

fn set_column(
    store: &Store,
    Key(kind, reference, vout): &Key,
    column: &str,
    value: impl rusqlite::ToSql,
) -> Result<()> {
    let row = (kind, reference, vout, &value);
    let update = format!("UPDATE labels SET {column} = ?4 WHERE (kind, ref, vout) = (?1, ?2, ?3)");
    if !store.changes_any(&update, row)? {
        store.run(
            &format!("INSERT INTO labels (kind, ref, vout, {column}) VALUES (?, ?, ?, ?)"),
            row,
        )?;
    }
    let prune = "DELETE FROM labels
                 WHERE (kind, ref, vout) = (?, ?, ?) AND coalesce(label, spendable, rest) IS NULL";
    store.run(prune, (kind, reference, vout))
}

/// Stores a record over what its subject has. Fields that it leaves out stay as they are.
pub(crate) fn merge(store: &Store, record: &LabelRecord) -> Result<()> {
    let Key(kind, reference, vout) = &Key::of(&record.subject);
    let origin = record.origin.as_deref().unwrap_or_default();
    // A label made here has no origin, and comes back from another wallet with one.
    let adopt = "UPDATE OR REPLACE labels SET origin = ?4 WHERE (kind, ref, vout) = (?1, ?2, ?3) AND origin = ''";
    store.run(adopt, (kind, reference, vout, origin))?;
    // A coin is frozen or not, whichever account says so.
    let agree = "UPDATE labels SET spendable = ?4 WHERE (kind, ref, vout) = (?1, ?2, ?3) AND spendable != ?4";
    store.run(agree, (kind, reference, vout, record.spendable))?;
    let upsert = "INSERT INTO labels VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET
                      label = coalesce(?5, label), spendable = coalesce(?6, spendable),
                      rest = coalesce(json_patch(rest, ?7), ?7, rest)";
    let rest = (!record.rest.is_empty()).then_some(Json(&record.rest));
    store.run(upsert, (kind, reference, vout, origin, &record.label, record.spendable, rest))
}

/// An address that is watched under a label has that, unless it has its own.
pub(crate) fn records(store: &Store, page: &Page<Subject>) -> Result<Vec<LabelRecord>> {
    // Of a subject's records, the one that is shown comes last, so that it wins in any wallet.
    let sql = concat!(
        "SELECT * FROM (SELECT * FROM labels UNION ALL
         SELECT 'addr', s.script, 0, '', w.label, NULL, NULL
         FROM watches w CROSS JOIN scripts s ON s.watch = w.id AND s.branch IS NULL
         WHERE w.label IS NOT NULL AND ",
        label_of!(addr "s.script"),
        " IS NULL)
         WHERE ?1 IS NULL OR (kind, ref, vout) > (?1, ?2, ?3)
         ORDER BY 1, 2, 3, 4 DESC"
    );
    let read = |row: &Row<'_>| {
        let Some(subject) = read_subject(row, store)? else { return Ok(None) };
        let origin = Some(row.get::<_, String>(3)?).filter(|origin| !origin.is_empty());
        let Json(rest) = row.get::<_, Option<_>>(6)?.unwrap_or_default();
        Ok(Some(LabelRecord { subject, origin, label: row.get(4)?, spendable: row.get(5)?, rest }))
    };
    let start = match page.after.as_ref().map(Key::of) {
        Some(Key(kind, reference, vout)) => (Some(kind), reference, vout),
        None => Default::default(),
    };
    let mut statement = store.connection().prepare_cached(sql)?;
    let mut records: Vec<LabelRecord> = Vec::new();
    for record in statement.query_map(start, read)?.filter_map(Result::transpose) {
        let record = record?;
        let is_new_subject = records.last().is_none_or(|last| last.subject != record.subject);
        if is_new_subject && records.len() >= page.size() {
            break;
        }
        records.push(record);
    }
    Ok(records)
}

/// None for a watched script that has no address.
fn read_subject(row: &Row<'_>, store: &Store) -> rusqlite::Result<Option<Subject>> {
    let (kind, bytes): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
    let txid = || deserialize(&bytes).map_err(FromSqlError::other);
    Ok(match kind.as_str() {
        "tx" => Some(Subject::Transaction(txid()?)),
        "output" => Some(Subject::Coin(OutPoint { txid: txid()?, vout: row.get(2)? })),
        "addr" => Address::from_script(Script::from_bytes(&bytes), store.network())
            .ok()
            .map(Subject::Address),
        _ => Some(Subject::Other { kind, reference: String::from_utf8_lossy(&bytes).into() }),
    })
}
