//! Short forms for cached statements, and Bitcoin values as columns.

use bitcoin::consensus::{self, Decodable, Encodable};
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{OptionalExtension, Params, Row};

use super::{Store, StoreError};

/// A value stored as its consensus encoding.
pub(crate) struct Wire<T>(pub(crate) T);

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
pub(crate) struct Json<T>(pub(crate) T);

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
pub(crate) fn json_array(numbers: &[impl serde::Serialize]) -> String {
    serde_json::to_string(numbers).expect("numbers are plain data")
}

/// Reads the Bitcoin values in a row.
pub(crate) trait Columns {
    fn wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<T>;
    fn optional_wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<Option<T>>;
    fn script(&self, column: usize) -> rusqlite::Result<bitcoin::ScriptBuf>;
    fn unsigned(&self, column: usize) -> rusqlite::Result<u64>;
}

impl Columns for Row<'_> {
    fn wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<T> {
        self.get(column).map(|Wire(value)| value)
    }

    fn optional_wire<T: Decodable>(&self, column: usize) -> rusqlite::Result<Option<T>> {
        Ok(self.get::<_, Option<Wire<T>>>(column)?.map(|Wire(value)| value))
    }

    fn script(&self, column: usize) -> rusqlite::Result<bitcoin::ScriptBuf> {
        self.get(column).map(bitcoin::ScriptBuf::from_bytes)
    }

    fn unsigned(&self, column: usize) -> rusqlite::Result<u64> {
        self.get(column).map(i64::cast_unsigned)
    }
}

impl Store {
    /// Runs a statement and returns the number of rows that it changed.
    pub(crate) fn run(&self, sql: &str, params: impl Params) -> Result<usize, StoreError> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    /// Runs an `INSERT` and returns the new row's id.
    pub(crate) fn insert(&self, sql: &str, params: impl Params) -> Result<i64, StoreError> {
        Ok(self.db.prepare_cached(sql)?.insert(params)?)
    }

    /// The single value of a query that always has a row.
    pub(crate) fn value<T: FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<T, StoreError> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }

    pub(crate) fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub(crate) fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}

/// Declares a row id of one table, so that it cannot be taken for another's.
macro_rules! row_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub(crate) i64);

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
