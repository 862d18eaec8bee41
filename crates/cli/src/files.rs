//! Reading the files that users name, and keeping generated secrets.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context as _, Result};

use crate::failure::bad_input;

/// Several times the longest watch list that a store can hold.
const MAX_BYTES: u64 = 128 << 20;

/// What to call `path` in a message.
pub(crate) fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// The contents of `path`, or of standard input if it is `-`.
pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    let mut read = |source: &mut dyn Read| source.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let length = if path == "-" {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    match length {
        Err(error) => Err(bad_input(format!("cannot read {}: {error}", name(path)))),
        Ok(length) if length as u64 > MAX_BYTES => {
            Err(bad_input(format!("{} is larger than {} MiB", name(path), MAX_BYTES >> 20)))
        }
        Ok(_) => Ok(bytes),
    }
}

/// As [`read_bytes`], for UTF-8 or whatever a byte-order mark declares.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = zeroize::Zeroizing::new(read_bytes(path)?);
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(bad_input(format!("{} is not UTF-8 text; save it as UTF-8", name(path)))),
    }
}

/// The secret in `path`. If there is none, `generate` makes one, which only its owner can read.
pub(crate) fn secret(path: &Path, generate: impl FnOnce([u8; 32]) -> String) -> Result<String> {
    if !path.exists() {
        write_whole(path, format!("{}\n", generate(rand::random())).as_bytes())
            .with_context(|| format!("cannot create {}", path.display()))?;
    }
    Ok(read_text(path)?.trim().to_owned())
}

/// Fails unless `path` is `-`, or a file that [`write_whole`] could create.
pub(crate) fn check_new(path: &Path) -> Result<()> {
    if path != "-" && path.exists() {
        return Err(bad_input(format!("{} exists; name a new file", path.display())));
    }
    if !path.with_file_name(".").is_dir() {
        return Err(bad_input(format!("the folder of {} does not exist", path.display())));
    }
    Ok(())
}

/// Creates `path` for its owner alone, whole or not at all.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name("."))?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    Ok(())
}
