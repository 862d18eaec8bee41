//! Which of our transactions a query selects, and in what order.

use bitcoin::Txid;

use super::entries::{EntryReader, StoredRow};
use super::scope::WITH_MINE;
use super::sql::{Sql, Wire, clamped, json_array};
use crate::input::Period;
use crate::{HistoryEntry, Page, Result, Scope, Store, StoreError, TxDetails};

/// Up to this many outputs, a scope's transactions are gathered and sorted. Beyond, a page is
/// found sooner by walking down the whole history.
const FEW_OUTPUTS: u32 = 2_000;

/// Entries of the history, each read from the store when it is asked for.
pub type Entries<'a> = &'a mut dyn Iterator<Item = Result<HistoryEntry>>;

pub(crate) fn read<T>(
    store: &Store,
    scope: &Scope,
    period: Period,
    page: Page,
    read: impl FnOnce(Entries<'_>) -> T,
) -> Result<T> {
    store.snapshot(|| {
        let reader = EntryReader::new(store, scope)?;
        // The replacements that wait for the network are newer than anything recorded.
        let mut offers = Vec::from_iter(reader.offers()?.into_iter().map(|offer| offer.entry));
        let place = offers.iter().position(|entry| Some(entry.txid) == page.after);
        offers.drain(..page.after.map_or(0, |_| place.map_or(offers.len(), |it| it + 1)));
        offers.retain(|_| period.to.is_none());
        let (place, position, id) = match page.after.filter(|_| place.is_none()) {
            None => (i64::MAX, 0, 0),
            Some(txid) => {
                let sql = "SELECT place, position, id FROM transactions WHERE txid = ?";
                let found = store.first(sql, [Wire(txid)], |row| row.try_into())?;
                found.ok_or(StoreError::UnknownCursor)?
            }
        };

        let (prelude, condition, watches) = selecting(store, scope)?;
        let mut statement = store.connection().prepare_cached(&format!(
            "{prelude} {} WHERE t.time BETWEEN ?5 AND ?6 AND {condition} AND (t.place, t.position, t.id) < (?2, ?3, ?4)
             ORDER BY t.place DESC, t.position DESC, t.id DESC",
            StoredRow::SELECT
        ))?;
        let [from, to] = [period.from.unwrap_or(0), period.to.unwrap_or(u64::MAX)].map(clamped);
        let rows = statement.query_map((watches, place, position, id, from, to), StoredRow::read)?;
        let recorded = rows.map(|row| reader.entry(row?));
        Ok(read(&mut offers.into_iter().map(Ok).chain(recorded).take(page.size())))
    })
}

/// A query's opening and its condition on `t` for the transactions of `scope`, with the value for `?1`.
fn selecting(store: &Store, scope: &Scope) -> Result<(&'static str, &'static str, Option<String>)> {
    let Scope::Watches(watches) = scope else {
        return Ok(("", "affects_wallet AND ?1 IS NULL", None));
    };
    let watches = json_array(watches);
    let count = "SELECT count(*) FROM (SELECT 1 FROM json_each(?) w CROSS JOIN scripts s ON s.watch = w.value
                     CROSS JOIN outputs o ON o.script = s.script LIMIT ?)";
    Ok(if store.value::<u32>(count, (&watches, FEW_OUTPUTS))? < FEW_OUTPUTS {
        let gathered = "t.id IN (SELECT tx FROM mine UNION ALL SELECT i.spender FROM mine o
                            CROSS JOIN transactions p ON p.id = o.tx
                            CROSS JOIN inputs i ON i.txid = p.txid AND i.vout = o.vout)";
        (WITH_MINE, gathered, Some(watches))
    } else {
        let walked = "(EXISTS (SELECT 1 FROM outputs o CROSS JOIN scripts s ON s.script = o.script
                           WHERE o.tx = t.id AND +s.watch IN (SELECT value FROM json_each(?1)))
                       OR EXISTS (SELECT 1 FROM inputs i CROSS JOIN transactions p ON p.txid = i.txid
                           CROSS JOIN outputs o ON o.tx = p.id AND o.vout = i.vout
                           CROSS JOIN scripts s ON s.script = o.script
                           WHERE i.spender = t.id AND +s.watch IN (SELECT value FROM json_each(?1))))";
        ("", walked, Some(watches))
    })
}

/// The transaction in full, if it pays `scope` or spends from it.
pub(crate) fn details(store: &Store, scope: &Scope, txid: Txid) -> Result<Option<TxDetails>> {
    store.snapshot(|| {
        let reader = EntryReader::new(store, scope)?;
        if let Some(offer) = reader.offers()?.into_iter().find(|offer| offer.entry.txid == txid) {
            return Ok(Some(offer));
        }
        let sql = [StoredRow::SELECT, " WHERE t.txid = ?"].concat();
        let row = store.first(&sql, [Wire(txid)], StoredRow::read)?;
        let details = row.map(|row| reader.details(row)).transpose()?;
        Ok(details.filter(|it| !it.entry.outputs.is_empty() || it.inputs.iter().any(|it| it.mine)))
    })
}
