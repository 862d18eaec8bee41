//! Finding a `bitcoind` to run, and fetching one when the machine has none.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use bitcoin::hashes::{Hash, sha256};

const CORE_VERSION: &str = "31.1";
const CORE_SITE: &str = "https://bitcoincore.org/bin";

/// Where the program lies within a fetched installation.
const PROGRAM: &str = "bin/bitcoind";

/// Debian's build needs a newer C library than the system may have, so it runs through the loader
/// that was unpacked with it.
const DEBIAN_LAUNCHER: &str = r#"#!/bin/sh
usr=$(dirname "$0")/../usr
for loader in "$usr"/lib/*-linux-gnu*/ld-linux*.so.*; do
    exec "$loader" --library-path "${loader%/*}" "$usr/bin/bitcoind" "$@"
done
"#;

/// The node to test against: `BITCOIND_EXE`, else the one on `PATH`, else a cached download.
pub(super) fn bitcoind() -> &'static Path {
    static FOUND: LazyLock<Result<PathBuf>> = LazyLock::new(locate);
    FOUND.as_ref().unwrap_or_else(|error| {
        panic!("no bitcoind: {error:#}\nInstall one on PATH, or name it in BITCOIND_EXE.")
    })
}

fn locate() -> Result<PathBuf> {
    if let Some(named) = env::var_os("BITCOIND_EXE") {
        return Ok(named.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let mut candidates = env::split_paths(&path).map(|dir| dir.join("bitcoind"));
    if let Some(installed) = candidates.find(|program| program.is_file()) {
        return Ok(installed);
    }
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home directory to keep a download in")?
        .join("bloomlight");
    let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
    if system.lines().any(|line| line == "ID=debian") {
        return cached(&cache.join("bitcoind-debian"), unpack_debian_package);
    }
    let (platform, sha256) = core_release()?;
    let url =
        format!("{CORE_SITE}/bitcoin-core-{CORE_VERSION}/bitcoin-{CORE_VERSION}-{platform}.tar.gz");
    cached(&cache.join(format!("bitcoind-{CORE_VERSION}")), |dir| unpack_release(&url, sha256, dir))
}

/// This platform's name among Core's releases, and the hash in the release's `SHA256SUMS`.
fn core_release() -> Result<(&'static str, &'static str)> {
    Ok(match (env::consts::OS, env::consts::ARCH) {
        ("linux", "x86_64") => {
            ("x86_64-linux-gnu", "b80d9c3e04da78fb6f0569685673418cf686fadba9042d926d13fb87ff503f9e")
        }
        ("linux", "aarch64") => (
            "aarch64-linux-gnu",
            "dcf1873f2208ba4f962f3398d47e154c39c0084be8f4553e05c940d0ace3d004",
        ),
        ("macos", "x86_64") => (
            "x86_64-apple-darwin",
            "bc506958d0f387c1ea770bdc7c7192a505fa645ff62cabcc7761fa7eb89e867e",
        ),
        ("macos", "aarch64") => (
            "arm64-apple-darwin",
            "16a097c09fbd7eb78b240ce1dae123663ea2e5e377cfd6a951e71e227e23cf2f",
        ),
        (os, arch) => bail!("no release of Bitcoin Core is pinned for {os} on {arch}"),
    })
}

/// The program in `home`, which `install` fills the first time. Racing processes take turns, and
/// `home` appears only once it is complete.
fn cached(home: &Path, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = home.parent().context("the cache has no parent directory")?;
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let turn = File::create(cache.join("lock"))?;
    turn.lock()?;
    if !home.exists() {
        eprintln!("Fetching bitcoind into {}", home.display());
        let staging = tempfile::tempdir_in(cache)?;
        install(staging.path())?;
        fs::rename(staging.path(), home)?;
    }
    Ok(home.join(PROGRAM))
}

fn unpack_release(url: &str, pinned: &str, into: &Path) -> Result<()> {
    let archive = tempfile::NamedTempFile::new_in(into)?;
    run(Command::new("curl").args(["-fsSL", url, "-o"]).arg(archive.path()))?;
    let found = sha256::Hash::hash(&fs::read(&archive)?).to_string();
    ensure!(found == pinned, "{url} has the SHA-256 {found}, not the pinned {pinned}");
    run(Command::new("tar")
        .args(["--strip-components=1", "-xzf"])
        .arg(archive.path())
        .current_dir(into))?;
    Ok(())
}

/// Unpacks Bitcoin Knots and its libraries from Debian's signed archive. Apt is given a state of
/// its own, so this needs no root and leaves the system as it is.
fn unpack_debian_package(into: &Path) -> Result<()> {
    let scratch = tempfile::tempdir_in(into)?;
    let [sources, status, lists, debs] =
        ["debian.sources", "status", "lists", "debs"].map(|name| scratch.path().join(name));
    fs::write(
        &sources,
        format!(
            "Types: deb\nURIs: {}\nSuites: trixie trixie-backports\nComponents: main\n\
             Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n",
            debian_mirror()?
        ),
    )?;
    File::create(&status)?;
    fs::create_dir_all(lists.join("partial"))?;
    fs::create_dir_all(debs.join("partial"))?;
    let settings = [
        ("Dir::Etc::SourceList", Path::new("/dev/null")),
        ("Dir::Etc::SourceParts", scratch.path()),
        ("Dir::State::Status", &status),
        ("Dir::State::Lists", &lists),
        ("Dir::Cache", scratch.path()),
        ("Dir::Cache::Archives", &debs),
    ]
    .map(|(name, path)| format!("--option={name}={}", path.display()));
    let apt = |args: &[&str]| run(Command::new("apt-get").args(&settings).args(args));

    apt(&["update", "--error-on=any"])?;
    // The second package stands in for the whole of systemd, which the first would otherwise pull.
    let packages = ["bitcoin-knots", "systemd-standalone-sysusers"];
    apt(
        &[&["install", "-y", "--download-only", "--no-install-recommends"], &packages[..]].concat()
    )?;
    for entry in fs::read_dir(&debs)? {
        let deb = entry?.path();
        if deb.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(deb).arg(into))?;
        }
    }
    Ok(write_program(into, DEBIAN_LAUNCHER)?)
}

/// The Debian mirror that this machine is set up to use.
fn debian_mirror() -> Result<String> {
    let query = ["indextargets", "--no-release-info", "--format=$(REPO_URI)", "Component: main"];
    let repositories = run(Command::new("apt-get").args(query))?;
    let mirror = repositories.lines().find(|uri| uri.ends_with("/debian/"));
    Ok(mirror.context("apt's sources name no Debian mirror")?.to_owned())
}

fn write_program(home: &Path, text: &str) -> io::Result<()> {
    let program = home.join(PROGRAM);
    fs::create_dir_all(home.join("bin"))?;
    fs::write(&program, text)?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {complaint}");
    Ok(String::from_utf8(output.stdout)?)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// Serves a release archive on loopback, once, and returns its URL and hash.
    fn serve_release_once() -> (String, String) {
        let dir = tempfile::tempdir().unwrap();
        write_program(&dir.path().join("bitcoin-0.0"), "a node").unwrap();
        run(Command::new("tar").args(["-czf", "release", "bitcoin-0.0"]).current_dir(&dir))
            .unwrap();
        let archive = fs::read(dir.path().join("release")).unwrap();
        let hash = sha256::Hash::hash(&archive).to_string();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/release.tar.gz", listener.local_addr().unwrap());
        thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", archive.len()).unwrap();
            client.write_all(&archive).unwrap();
        });
        (url, hash)
    }

    #[test]
    fn racing_tests_share_one_download() {
        let (url, hash) = serve_release_once();
        let cache = tempfile::tempdir().unwrap();
        let home = cache.path().join("node");
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let program = cached(&home, |dir| unpack_release(&url, &hash, dir)).unwrap();
                    assert_eq!(fs::read_to_string(program).unwrap(), "a node");
                });
            }
        });
    }

    #[test]
    fn a_download_with_another_hash_is_refused_and_not_kept() {
        let (url, hash) = serve_release_once();
        let cache = tempfile::tempdir().unwrap();
        let home = cache.path().join("node");
        let error = cached(&home, |dir| unpack_release(&url, &"0".repeat(64), dir)).unwrap_err();
        assert!(error.to_string().contains(&hash), "{error}");
        let left: Vec<_> = fs::read_dir(&cache).unwrap().map(|e| e.unwrap().file_name()).collect();
        assert_eq!(left, ["lock"]);
    }
}
