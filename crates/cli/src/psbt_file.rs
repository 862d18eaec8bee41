//! The PSBTs that users name, and those that they ask for.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use bloomlight_node::Error;
use bloomlight_node::bitcoin::Psbt;
use bloomlight_node::wallet::spend::{is_encoded_psbt, read_psbt};

use crate::files;

/// Reads each argument, which is a file, `-` or the encoded PSBT itself.
pub(crate) fn read_all(arguments: &[PathBuf]) -> Result<Vec<Psbt>> {
    arguments.iter().map(|argument| read(argument)).collect()
}

fn read(argument: &Path) -> Result<Psbt> {
    if let Some(text) = argument.to_str().filter(|text| is_encoded_psbt(text) && !argument.exists())
    {
        return Ok(read_psbt(text.as_bytes()).map_err(Error::Spend)?);
    }
    let bytes = files::read_bytes(argument)?;
    // PowerShell's `>` writes UTF-16.
    let text =
        encoding_rs::Encoding::for_bom(&bytes).map(|(encoding, _)| encoding.decode(&bytes).0);
    let psbt = read_psbt(text.as_ref().map_or(&bytes, |text| text.as_bytes()));
    psbt.map_err(Error::Spend).with_context(|| files::name(argument))
}

/// Creates the file `path`. For `-` it does nothing, and the PSBT is printed with the result instead.
pub(crate) fn save(path: &Path, psbt: &Psbt) -> io::Result<()> {
    if path == "-" { Ok(()) } else { files::write_whole(path, &psbt.serialize()) }
}
