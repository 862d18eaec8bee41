//! Short forms for cached statements, and Bitcoin values as columns.

use bitcoin::consensus::{Decodable, Encodable};
use bitcoin::{Amount, OutPoint, ScriptBuf, consensus};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::{Result, TxStatus};

/// A value stored as its consensus encoding.
pub(super) struct Wire<T>(pub(super) T);

impl<T: Encodable> ToSql for Wire<T> {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        target.assign_transient_blob(consensus::serialize(&self.0))
    }
}

impl<T: Decodable> FromSql for Wire<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        consensus::deserialize(value.as_blob()?).map(Wire).map_err(FromSqlError::other)
    }
}

/// A value stored as JSON, so that it can gain fields.
#[derive(Default)]
pub(super) struct Json<T>(pub(super) T);

impl<T: serde::Serialize> ToSql for Json<T> {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0);
        text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(target)
    }
}

impl<T: serde::de::DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(FromSqlError::other)
    }
}

/// A list of numbers as one parameter, for `json_each`.
pub(super) fn json_array(numbers: &[impl serde::Serialize]) -> String {
    serde_json::to_string(numbers).expect("numbers are plain data")
}

/// A bound for a comparison. SQLite's integers are signed.
pub(super) fn clamped(bound: u64) -> i64 {
    bound.try_into().unwrap_or(i64::MAX)
}

/// Reads the Bitcoin values in a row.
pub(super) trait Columns {
    fn wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<T>;
    fn optional_wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<Option<T>>;
    fn script(&self, column: usize) -> rusqlite::Result<ScriptBuf>;
    fn unsigned(&self, column: usize) -> rusqlite::Result<u64>;
    fn amount(&self, column: usize) -> rusqlite::Result<Amount>;
    /// A txid, and the index in the next column.
    fn outpoint(&self, column: usize) -> rusqlite::Result<OutPoint>;
}

impl Columns for Row<'_> {
    fn wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<T> {
        self.get(column).map(|Wire(value)| value)
    }

    fn optional_wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<_, Option<Wire<T>>>(column)?.map(|Wire(value)| value))
    }

    fn script(&self, column: usize) -> rusqlite::Result<ScriptBuf> {
        self.get(column).map(ScriptBuf::from_bytes)
    }

    fn unsigned(&self, column: usize) -> rusqlite::Result<u64> {
        self.get(column).map(i64::cast_unsigned)
    }

    fn amount(&self, column: usize) -> rusqlite::Result<Amount> {
        self.unsigned(column).map(Amount::from_sat)
    }

    fn outpoint(&self, column: usize) -> rusqlite::Result<OutPoint> {
        Ok(OutPoint { txid: self.wire(column)?, vout: self.get(column + 1)? })
    }
}

/// Runs cached statements. Only `db` can name this trait, so no other module can run SQL.
pub(super) trait Sql {
    fn connection(&self) -> &Connection;

    fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        self.changes_any(sql, params).map(drop)
    }

    /// Runs a statement and returns whether it changed a row.
    fn changes_any(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.connection().prepare_cached(sql)?.execute(params)? > 0)
    }

    /// Runs an `INSERT` and returns the new row's id.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.connection().prepare_cached(sql)?.insert(params)?)
    }

    /// The single value of a query that always has a row.
    fn value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        Ok(self.connection().prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }

    /// The first column of every row.
    fn values<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params, |row| row.get(0))
    }

    fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection().prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection().prepare_cached(sql)?;
        Ok(statement.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}

/// Declares a row id of one table, so that it cannot be taken for another's.
macro_rules! row_id {
    ($(#[$doc:meta])* $visibility:vis $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $visibility struct $name(pub(crate) i64);

        impl rusqlite::ToSql for $name {
            fn to_sql(&self, target: rusqlite::types::Assign) -> rusqlite::Result<()> {
                self.0.to_sql(target)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
                value.as_i64().map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}
pub(crate) use row_id;

impl ToSql for TxStatus {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        self.name().to_sql(target)
    }
}

impl FromSql for TxStatus {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(|_| FromSqlError::InvalidType)
    }
}
