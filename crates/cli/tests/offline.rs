//! The binary's behaviour without a node.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const ADDRESS: &str = "bcrt1qw508d6qejxtdg4y5r3zarvary0c5xw7kygt080";
const MAINNET_ADDRESS: &str = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4";
/// The key of the secret 1.
const PRIVATE_KEY: &str = "cMahea7zqjxrtgAbB7LSGbcQUr1uX1ojuat9jZodMN87JcbXMTcA";

/// A home directory, with the default data directory yet to be made.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_a_watch() -> Self {
        let home = Self::new();
        home.json(&["--network", "regtest", "add", ADDRESS]);
        home
    }

    fn datadir(&self) -> PathBuf {
        self.0.path().join(".bloomlight")
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bloomlight"));
        command.env_clear().env("HOME", self.0.path()).current_dir(self.0.path()).args(arguments);
        command
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        json_of(&mut self.command(arguments))
    }

    /// Standard error of a command that must exit with `code`.
    #[track_caller]
    fn fails(&self, code: i32, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stdout.len()), (Some(code), 0), "{arguments:?}: {stderr}");
        stderr
    }
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.arg("--json"))).unwrap()
}

/// A peer that accepts connections and never speaks.
fn silent_peer() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn every_example_configuration_is_accepted() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension() == Some("toml".as_ref())).collect();
    assert!(!files.is_empty());
    for file in files {
        let example: toml::Table = fs::read_to_string(&file).unwrap().parse().unwrap();
        let status = Home::new().json(&["--config", file.to_str().unwrap(), "status"]);
        assert_eq!(status["network"].as_str(), example["network"].as_str());
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let home = Home::new();
    home.write("b.toml", "\u{feff}network = 'signet'\r\n");
    let network = |variable: &str, flags: &[&str]| {
        let mut command = home.command(&["--config", "b.toml", "status"]);
        json_of(command.env("BLOOMLIGHT_NETWORK", variable).args(flags))["network"].clone()
    };
    assert_eq!(network("", &[]), "signet");
    assert_eq!(network("testnet4", &[]), "testnet4");
    assert_eq!(network("testnet4", &["--network", "regtest"]), "regtest");
}

#[test]
fn the_file_takes_values_as_the_flags_do() {
    let home = Home::new();
    let file = "network = 'regtest'\npeer = '127.0.0.1:1, 127.0.0.1:2'\ndrop-after = 600\nfp-rate = '0.001'";
    home.write("b.toml", file);
    home.json(&["--config", "b.toml", "add", ADDRESS]);
}

#[test]
fn a_terminal_gets_numbered_words_after_the_warning_and_colour_unless_it_declines() {
    let home = Home::new();
    home.write("passphrase", "horse");
    let on_screen = |arguments: &str, variables: &[(&str, &str)]| {
        let line = format!("'{}' {arguments}", env!("CARGO_BIN_EXE_bloomlight"));
        // `script` lends the command a terminal.
        let mut script = Command::new("script");
        script.args(["-qec", &line, "/dev/null"]).current_dir(home.0.path()).env_clear();
        script.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.0.path());
        stdout_of(script.env("TERM", "xterm").envs(variables.iter().copied()))
    };
    let created = on_screen("--network regtest wallet create --passphrase-file passphrase", &[]);
    let places =
        ["Whoever has them", " 1. ", "12. ", "receive"].map(|it| created.find(it).unwrap());
    assert!(places.is_sorted(), "{created}");

    assert!(on_screen("balance", &[]).contains('\x1b'));
    let plain = on_screen("balance", &[("NO_COLOR", "1")]);
    assert!(!plain.contains('\x1b') && plain.contains("total"), "{plain}");
}

#[test]
fn with_json_a_failure_is_json_with_a_code() {
    let home = Home::with_a_watch();
    for (arguments, code) in [
        (&["--json", "balance", "--watch", "nobody"][..], "unknown_watch"),
        (&["--json", "invoice", "show", "nothing"], "unknown_invoice"),
        (&["add", MAINNET_ADDRESS, "--json"], "bad_target"),
        (&["--json", "--network", "signet", "list"], "store_wrong_network"),
        (&["--json", "verify-proof", "00"], "bad_input"),
        (&["--json", "balence"], "usage"),
    ] {
        let failure: Value = serde_json::from_str(&home.fails(2, arguments)).unwrap();
        assert!(failure["code"] == code && failure["error"].is_string(), "{failure}");
    }
}

#[test]
fn bad_input_names_its_cause_and_creates_nothing() {
    let home = Home::new();
    home.write("typo.toml", "json = true\npeeer = 'a'\n");
    home.write("list.txt", format!("{ADDRESS}\n\nnonsense\n"));
    for (arguments, cause) in [
        (&["add", MAINNET_ADDRESS][..], "mainnet address"),
        (&["add", ADDRESS, "nonsense"], "target 2"),
        (&["add", "--file", "list.txt"], "line 3"),
        (&["add", "--file", "absent.txt"], "absent.txt"),
        (&["add", ADDRESS, "--gap", "0"], "gap"),
        (&["add", ADDRESS, "--since", "01/02/2024"], "YYYY-MM-DD"),
        (&["add", ADDRESS, "--peer", "http://localhost:1"], "URL"),
        (&["add", ADDRESS, "--config", "typo.toml"], "line 2: unknown field `peeer`"),
        (&["add"], "nothing to add"),
        (&["watch", ADDRESS, "--webhook", "localhost/hook"], "whole URL"),
        (&["wait", ADDRESS, "--amount", "1"], "unit"),
        (&["wait", ADDRESS, "--since", "soon"], "--since"),
        (&["send", ADDRESS, "1btc", "--psbt", "absent/new.psbt"], "folder"),
        (&["remove", "1"], "no watch"),
    ] {
        let stderr = home.fails(2, &[&["--network", "regtest"], arguments].concat());
        assert!(stderr.contains(cause), "{arguments:?}: {stderr}");
        assert!(!home.datadir().exists(), "{arguments:?}");
    }
}

#[test]
fn the_network_is_named_once_and_never_guessed() {
    assert!(Home::new().fails(2, &["add", ADDRESS]).contains("--network"));
    let home = Home::with_a_watch();
    assert_eq!(home.json(&["status"])["network"], "regtest");
    assert!(home.fails(2, &["--network", "signet", "list"]).contains("regtest"));
}

#[test]
fn no_error_repeats_a_private_key() {
    let home = Home::with_a_watch();
    home.write("key.toml", format!("network = '{PRIVATE_KEY}'"));
    for arguments in [
        &[PRIVATE_KEY][..],
        &["add", PRIVATE_KEY],
        &["add", "--file", PRIVATE_KEY],
        &["list", PRIVATE_KEY],
        &["proof", PRIVATE_KEY],
        &["wait", PRIVATE_KEY],
        &["list", "--config", "key.toml"],
    ] {
        assert!(!home.fails(2, arguments).contains(&PRIVATE_KEY[..12]), "{arguments:?}");
    }
}

#[test]
fn a_utf16_list_is_read_and_its_label_cannot_command_the_terminal() {
    let home = Home::new();
    let list = format!("\u{feff}{ADDRESS} Zoë\x1b[2J\r\n");
    home.write("list.txt", list.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let added = home.json(&["--network", "regtest", "add", "--file", "list.txt"]);
    assert_eq!(added[0]["label"], "Zoë\x1b[2J");
    assert!(stdout_of(&mut home.command(&["list"])).contains(r"Zoë\u{1b}[2J"));
}

#[test]
fn an_unscanned_balance_says_so() {
    let output = Home::with_a_watch().command(&["balance", "--json"]).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["synced"], false);
    assert!(String::from_utf8_lossy(&output.stderr).contains("not synced"));
}

#[test]
fn an_empty_list_says_so_beside_its_empty_output() {
    let home = Home::with_a_watch();
    home.json(&["remove", ADDRESS]);
    for (command, notice) in [
        (&["list"][..], "no watches"),
        (&["invoice", "list"], "no invoices"),
        (&["coins"], "no coins"),
    ] {
        assert!(home.fails(0, command).contains(notice), "{command:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Home::new().command(&["completions", "bash"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[test]
fn without_an_answer_sync_fails_and_wait_times_out_in_json_logs() {
    let home = Home::with_a_watch();
    let (_peer, address) = silent_peer();
    assert!(home.fails(1, &["sync", "--peer", &address, "--timeout", "200ms"]).contains("200ms"));
    let logs = home.fails(124, &["wait", ADDRESS, "--timeout", "200ms", "--log-format", "json"]);
    let logs: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(logs.last().unwrap()["level"], "ERROR");
}

#[test]
fn a_scan_of_nearly_all_of_mainnet_is_announced_once() {
    let (_peer, peer) = silent_peer();
    let notices = |home: &Home, command: &[&str]| {
        let said = home.fails(1, &[command, &["--peer", &peer, "--timeout", "50ms"]].concat());
        said.lines().filter(|line| line.contains("GB") && line.contains("--since DATE")).count()
    };
    for (since, expected) in [("0", 1), ("2011-01-01", 1), ("800000", 0), ("2024-01-01", 0)] {
        let home = Home::new();
        home.json(&[
            "--network",
            "mainnet",
            "--peer",
            &peer,
            "add",
            MAINNET_ADDRESS,
            "--since",
            since,
        ]);
        assert_eq!(notices(&home, &["sync"]), expected, "{since}");
        assert_eq!(notices(&home, &["rescan", "--since", "0"]), 1);

        // The notice's advice works.
        home.json(&["remove", MAINNET_ADDRESS]);
        home.json(&["add", MAINNET_ADDRESS, "--since", "2024-01-01"]);
        assert_eq!(notices(&home, &["sync"]), 0);
    }
    assert_eq!(notices(&Home::with_a_watch(), &["sync"]), 0);
}

/// A `watch` with its API, and no peer that answers.
struct Api {
    home: Home,
    process: Child,
    address: String,
    token: String,
    _peer: TcpListener,
}

impl Api {
    fn start() -> Self {
        let home = Home::with_a_watch();
        let (peer, peer_address) = silent_peer();
        let mut command = home.command(&["watch", "--listen", "0", "--peer", &peer_address]);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| {
            Some(line.strip_prefix("listening on http://")?.split(' ').next()?.to_owned())
        });
        let token = fs::read_to_string(home.datadir().join("api.token")).unwrap().trim().to_owned();
        Self { home, process, address: address.unwrap(), token, _peer: peer }
    }

    fn request_as(&self, token: &str, request: &str, body: &str) -> (u16, Value) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = format!("{request} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n");
        write!(stream, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
    }

    fn request(&self, request: &str, body: &str) -> (u16, Value) {
        self.request_as(&self.token, request, body)
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn the_api_needs_its_token_and_answers_as_the_command_line_does() {
    let api = Api::start();
    assert_eq!(api.request_as("wrong", "GET /balance", "").0, 401);
    assert_eq!(api.request("GET /balance", ""), (200, api.home.json(&["balance"])));
    assert_eq!(api.request("GET /health", "").0, 503);
    assert_eq!(api.request("GET /history?limit=0", "").0, 400);
    assert_eq!(api.request("GET /events?after=9000000000000000", "").0, 409);
    assert_eq!(api.request("POST /watches", r#"{"target": "nonsense"}"#).0, 400);
    assert_eq!(api.request("DELETE /watches/%ff", "").0, 400);
    let relabel = json!({"target": ADDRESS, "label": "till 1"}).to_string();
    assert_eq!(api.request("POST /watches", &relabel).0, 200);
    assert_eq!(api.request("GET /watches", ""), (200, api.home.json(&["list"])));
    assert_eq!(api.request("DELETE /watches/till%201", "").0, 200);
    assert_eq!(api.request("DELETE /watches/till%201", "").0, 404);
}

#[test]
fn a_second_watch_is_refused_with_the_first_ones_process_id() {
    let api = Api::start();
    assert!(api.home.fails(1, &["watch"]).contains(&format!("process {};", api.process.id())));
}

#[test]
fn a_created_wallet_is_never_overwritten_and_its_words_restore_it() {
    let home = Home::new();
    home.write("pass", "correct horse\r\n");
    let create = ["--network", "regtest", "wallet", "create", "--passphrase-file", "pass"];
    assert!(home.fails(2, &create[..4]).contains("--passphrase-file"));
    assert!(!home.datadir().exists());
    let created = home.json(&create);
    assert!(home.fails(2, &create).contains("already holds a wallet"));
    assert_ne!(home.json(&["receive"])["address"], home.json(&["receive"])["address"]);

    let words = created["mnemonic"].as_str().unwrap();
    home.write("words", words);
    let restore = ["--network", "regtest", "--datadir", "other", "wallet", "restore"];
    let files = ["--mnemonic-file", "words", "--passphrase-file", "pass"];
    for stray in ["extra \n", " extra", "extra\n \n", "ex\ntra"] {
        home.write("extra", stray);
        let arguments = [&restore[..], &files, &["--bip39-passphrase-file", "extra"]].concat();
        assert!(home.fails(2, &arguments).contains("--ask-bip39-passphrase"));
    }
    assert_eq!(home.json(&[&restore[..], &files].concat())[0]["target"], created["descriptor"]);
    assert!(!home.fails(2, &[&restore[..], &[words]].concat()).contains(words));
}

#[test]
fn removing_a_label_shows_the_one_that_the_watch_keeps() {
    let home = Home::new();
    home.json(&["--network", "regtest", "add", ADDRESS, "--label", "cold"]);
    assert_eq!(home.json(&["label", ADDRESS, "till"])["label"], "till");
    assert_eq!(home.json(&["label", ADDRESS, ""])["label"], "cold");
    assert_eq!(home.json(&["address", ADDRESS])["label"], "cold");
}

#[test]
fn words_that_may_be_of_a_wallet_with_other_signers_do_not_restore_in_silence() {
    for (words, doubt) in [
        (
            "feed wheat tortoise comic cross better rebel crisp radio scrub garden exile",
            "two-factor",
        ),
        ("dust hammer erase equal common close illegal nest oval curtain energy input", "multisig"),
    ] {
        let home = Home::new();
        home.write("words", words);
        home.write("pass", "correct horse");
        let mut restore = home.command(&["--network", "regtest", "wallet", "restore"]);
        let output = restore
            .args(["--mnemonic-file", "words", "--passphrase-file", "pass"])
            .output()
            .unwrap();
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && warnings.contains(doubt), "{warnings}");
    }
}

#[test]
fn an_interrupted_restore_is_finished_by_its_own_words_and_no_others() {
    let [home, donor] = [(); 2].map(|()| Home::new());
    let [old, new] = [&home, &donor].map(|home| {
        home.write("pass", "correct horse");
        home.json(&["--network", "regtest", "wallet", "create", "--passphrase-file", "pass"])
    });
    // As an interruption leaves it: the new seed is on disk, but the accounts are the old one's.
    let [seed_file, new_seed] = [&home, &donor].map(|home| home.datadir().join("wallet.seed"));
    fs::copy(&new_seed, &seed_file).unwrap();

    let restore = ["wallet", "restore", "--mnemonic-file", "words", "--passphrase-file", "pass"];
    home.write("words", old["mnemonic"].as_str().unwrap());
    assert!(home.fails(2, &restore).contains("already holds a wallet"));
    home.write("words", new["mnemonic"].as_str().unwrap());
    assert_eq!(home.json(&restore)[0]["target"], new["descriptor"]);
    assert_eq!(fs::read(seed_file).unwrap(), fs::read(new_seed).unwrap());
}

#[test]
fn an_empty_variable_of_a_subcommand_counts_as_unset() {
    let home = Home::with_a_watch();
    let mut create = home.command(&["wallet", "create"]);
    let output = create.env("BLOOMLIGHT_PASSPHRASE_FILE", "").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("no terminal"), "{output:?}");
}

#[test]
fn a_remembered_compact_mode_refuses_what_needs_the_mempool() {
    let home = Home::with_a_watch();
    let (_peer, address) = silent_peer();
    home.json(&["add", ADDRESS, "--scan", "compact", "--peer", &address]);
    for command in [&["sync", "--mempool"][..], &["wait", ADDRESS, "--confirmations", "0"]] {
        assert!(home.fails(2, &[command, &["--timeout", "1s"]].concat()).contains("--scan auto"));
    }
}

#[test]
fn an_event_id_from_the_future_is_pointed_out() {
    let output =
        Home::with_a_watch().command(&["events", "--after", "9000000000000000"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("ahead of this data directory"));
}

#[test]
fn sending_without_a_terminal_needs_yes() {
    assert!(Home::with_a_watch().fails(2, &["send", ADDRESS, "1btc"]).contains("--yes"));
}

#[test]
fn a_payment_is_planned_even_with_nobody_to_dial() {
    let home = Home::new();
    home.write("passphrase", "secret");
    home.json(&["--network", "mainnet", "wallet", "create", "--passphrase-file", "passphrase"]);
    let said =
        home.fails(1, &["send", MAINNET_ADDRESS, "1000sat", "--fee-rate", "2", "--psbt", "-"]);
    assert!(said.contains("no peer to ask") && said.contains("not fully scanned"), "{said}");
}
