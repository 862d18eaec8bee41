//! Files that must be refused and left alone, and commits that must be whole.

use std::fs;
use std::path::Path;

use bitcoin::Network;
use bloomlight_wallet::{AddOptions, Store, StoreError};

use crate::rig::{address, script};

/// Spoils a wallet's file, and returns the error from opening it after checking that nothing changed.
fn refusal(spoil: impl FnOnce(&Path)) -> StoreError {
    let directory = tempfile::tempdir().unwrap();
    let open = || Store::open_or_create(directory.path(), Network::Regtest);
    let watches = [address(&script(1))];
    open().unwrap().add_watches(&watches, &AddOptions::default(), 0).unwrap();
    spoil(&directory.path().join("wallet.sqlite"));

    let files = || {
        let paths = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeMap::from_iter(
            paths.map(|path| (path.clone(), fs::read(path).unwrap())),
        )
    };
    let before = files();
    let error = open().unwrap_err();
    assert!(files() == before, "the directory was changed");
    error
}

#[test]
fn a_newer_schema_is_refused() {
    let error = refusal(|path| {
        rusqlite::Connection::open(path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    });
    assert!(matches!(error, StoreError::Newer(99)), "{error}");
}

#[test]
fn a_damaged_file_is_refused() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(0),
        |bytes| bytes[100..].fill(0xff),
        |bytes| *bytes = b"not a database".into(),
    ];
    for damage in damages {
        let error = refusal(|path| {
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        });
        assert!(matches!(error, StoreError::Damaged(_)), "{error}");
    }
}

#[test]
fn an_emptied_file_is_refused_and_its_log_kept() {
    let error = refusal(|path| {
        fs::write(path, "").unwrap();
        fs::write(path.with_extension("sqlite-wal"), "the latest commits").unwrap();
    });
    assert!(matches!(error, StoreError::Damaged(_)), "{error}");
}

#[test]
fn a_directory_holds_one_network_and_one_identity() {
    let directory = tempfile::tempdir().unwrap();
    assert!(matches!(Store::open(directory.path()), Err(StoreError::Missing(_))));
    let open = |network| Store::open_or_create(directory.path(), network);
    let identity = |store: Store| (store.instance().unwrap(), store.filter_tweak().unwrap());
    let first = identity(open(Network::Signet).unwrap());
    assert!(matches!(open(Network::Bitcoin), Err(StoreError::WrongNetwork { .. })));
    assert_eq!(identity(open(Network::Signet).unwrap()), first);
}

#[test]
fn an_upgraded_file_has_the_schema_of_a_new_one() {
    let schema = |directory: &Path| {
        Store::open_or_create(directory, Network::Regtest).unwrap();
        let db = rusqlite::Connection::open(directory.join("wallet.sqlite")).unwrap();
        let sql = "SELECT group_concat(line, char(10) ORDER BY line) FROM (
                       SELECT sql AS line FROM sqlite_schema WHERE type IN ('index', 'trigger')
                       UNION ALL
                       SELECT concat_ws(' ', t.name, c.cid, c.name, c.type, c.\"notnull\", dflt_value, pk)
                       FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table')";
        db.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let released =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/v0.1.0/data/wallet.sqlite");
    fs::copy(released, old.path().join("wallet.sqlite")).unwrap();
    assert_eq!(schema(old.path()), schema(new.path()));
}
