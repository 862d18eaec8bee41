//! Finding the `bloomlight` binary, which Cargo does not build for another package's tests.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// `BLOOMLIGHT_EXE`, else the binary of this checkout, brought up to date once per process.
pub(super) fn path() -> &'static Path {
    static FOUND: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        env::var_os("BLOOMLIGHT_EXE").map_or_else(build, |named| Ok(named.into()))
    });
    FOUND.as_ref().unwrap_or_else(|error| panic!("cannot build bloomlight: {error:#}"))
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // Selecting the whole workspace resolves features as its test run does, so less is rebuilt.
    cargo
        .args([
            "build",
            "--workspace",
            "--bin=bloomlight",
            "--message-format=json-render-diagnostics",
        ])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    // Cargo describes this package to us in variables that some build scripts would take for a change.
    super::clear_variables(&mut cargo, "CARGO_PKG_");
    super::clear_variables(&mut cargo, "CARGO_MANIFEST_");
    let output = cargo.output().context("cannot run cargo")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .context("cargo named no executable")
}
