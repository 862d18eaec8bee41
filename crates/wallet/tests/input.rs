//! Targets and watch lists, as users give them.

use bitcoin::{Address, Network, base58};
use bloomlight_wallet::input::{
    Branch, LineError, ListError, Target, TargetError, filter_element, parse_list,
};

/// BIP84's account key, first receiving addresses and first private key.
const ZPUB: &str = "zpub6rFR7y4Q2AijBEqTUquhVz398htDFrtymD9xYYfG1m4wAcvPhXNfE3EfH1r1ADqtfSdVCToUG868RvUUkgDKf31mGDtKsAYz2oz2AGutZYs";
const XPUB: &str = "xpub6CatWdiZiodmUeTDp8LT5or8nmbKNcuyvz7WyksVFkKB4RHwCD3XyuvPEbvqAQY3rAPshWcMLoP2fMFMKHPJ4ZeZXYVUhLv1VMrjPC7PW6V";
const FIRST: &str = "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu";
const SECOND: &str = "bc1qnjg0jd8228aq7egyzacy8cys3knf9xvrerkf9g";
const WIF: &str = "KyZpNDKnfs94vbrwhJneDi77V6jF64PWPF8x5cdJb8ifgg2DUc9d";
const ZPRV: &str = "zprvAdG4iTXWBoARxkkzNpNh8r6Qag3irQB8PzEMkAFeTRXxHpbF9z4QgEvBRmfvqWvGp42t42nvgGpNgYSJA9iefm1yYNZKEm7z6qUWCroSQnE";

fn parse(text: &str) -> Result<Target, TargetError> {
    Target::parse(text, Network::Bitcoin)
}

fn canonical(text: &str) -> String {
    let canonical = parse(text).unwrap().to_string();
    assert_eq!(parse(&canonical).unwrap().to_string(), canonical);
    canonical
}

fn list(text: &str) -> Vec<(String, Option<String>)> {
    let watches = parse_list(text, Network::Bitcoin).unwrap();
    watches.into_iter().map(|watch| (watch.target.to_string(), watch.label)).collect()
}

fn labelled(target: &str, label: &str) -> (String, Option<String>) {
    (canonical(target), Some(label.to_owned()).filter(|label| !label.is_empty()))
}

#[test]
fn equivalent_spellings_are_one_target() {
    let script = parse(FIRST).unwrap().script().unwrap().to_hex_string();
    for text in [
        FIRST.to_uppercase(),
        format!("\u{feff} {FIRST}\u{200b}\r\n"),
        format!("BITCOIN:{FIRST}?amount=1"),
        format!("addr({FIRST})"),
        format!("raw({script})"),
    ] {
        assert_eq!(canonical(&text), FIRST);
    }
    for text in [format!("wpkh({XPUB}/<0;1>/*)"), format!("wpkh(\n  {ZPUB}/**\n)")] {
        assert_eq!(canonical(&text), canonical(ZPUB));
    }
    assert_eq!(
        canonical(&format!("[73C5DA0A/84h/0h/0h]{ZPUB}")),
        canonical(&format!("wpkh([73c5da0a/84'/0'/0']{XPUB}/<0;1>/*)")),
    );
    assert_eq!(canonical(&format!("{XPUB}/<0;1>/*")), XPUB);
    assert_eq!(canonical(&format!("{XPUB}/7/<0;1>/*")), format!("{XPUB}/7/<0;1>/*"));
}

#[test]
fn a_zpub_has_a_receiving_and_a_change_branch() {
    let target = parse(ZPUB).unwrap();
    let branches = target.branches();
    assert_eq!(branches.iter().map(Branch::is_change).collect::<Vec<_>>(), [false, true]);
    let stored: Branch = branches[0].to_string().parse().unwrap();
    let scripts = stored.scripts(0..2).unwrap();
    let address = |i: usize| Address::from_script(&scripts[i], Network::Bitcoin).unwrap();
    assert_eq!([address(0).to_string(), address(1).to_string()], [FIRST, SECOND]);
    assert_eq!(filter_element(&scripts[0]), Some(&scripts[0].as_bytes()[2..]));
    assert!(stored.scripts(1 << 31..u32::MAX).is_err());
}

#[test]
fn a_bare_xpub_is_never_one_guessed_type() {
    for text in [XPUB.to_owned(), format!("[73c5da0a/84h/0h/0h]{XPUB}")] {
        let target = parse(&text).unwrap();
        assert!(target.is_ambiguous());
        let lengths: Vec<_> =
            target.branches().iter().map(|b| b.scripts(0..1).unwrap()[0].len()).collect();
        assert_eq!(lengths, [22, 22, 34, 34, 23, 23, 25, 25]);
    }
    assert!(!parse(ZPUB).unwrap().is_ambiguous());
}

#[test]
fn an_unranged_branch_has_one_script() {
    let branch = parse(&format!("wpkh({XPUB}/0/1)")).unwrap().branches()[0].clone();
    assert!(!branch.is_ranged() && !branch.is_change());
    assert_eq!(
        branch.scripts(0..5).unwrap(),
        [parse(SECOND).unwrap().script().unwrap().to_owned()]
    );
    assert!(branch.scripts(1..5).unwrap().is_empty());
}

#[test]
fn refusals_name_their_cause() {
    for (text, error) in [
        (format!("wpkh({XPUB}/0h/*)"), TargetError::HardenedStep),
        (format!("wpkh({XPUB}/0/*')"), TargetError::HardenedStep),
        (format!("wpkh({XPUB}/0/*)#qqqqqqqq"), TargetError::Checksum),
        ("raw(6a0401020304)".to_owned(), TargetError::Unmatchable),
        ("raw(51)".to_owned(), TargetError::Unmatchable),
        (format!("raw(4d0902{})", "07".repeat(521)), TargetError::Unmatchable),
        (FIRST.replace("cr8", "cr9"), TargetError::Unrecognised),
    ] {
        assert_eq!(parse(&text).unwrap_err(), error, "{text}");
    }
    for text in [FIRST, ZPUB, XPUB] {
        let message = Target::parse(text, Network::Regtest).unwrap_err().to_string();
        assert!(message.contains("mainnet") && message.contains("regtest"), "{message}");
    }
}

#[test]
fn secrets_are_refused_and_never_repeated() {
    for text in [WIF, &WIF[..50], ZPRV, &ZPRV[..90], &format!("wpkh([00000000/1h]{ZPRV}/0/*)")] {
        assert_eq!(parse(text).unwrap_err(), TargetError::PrivateKey);
    }
    let words = format!("{}abuot", "Abandon ".repeat(11));
    assert_eq!(parse(&words).unwrap_err(), TargetError::SeedWords);

    let disguised = &ZPRV[4..];
    for template in ["KEY", "sh(KEY)", "wpkh(KEY)", "KEY(0)", "raw(KEY)", "wsh(multi(KEY,KEY))"] {
        let error = parse(&template.replace("KEY", disguised)).unwrap_err();
        assert!(!format!("{error} {error:?}").contains(&disguised[20..30]), "{error}");
    }
}

#[test]
fn an_address_that_starts_like_an_extended_private_key_is_taken() {
    for start in ["1Prv", "1PRV", "3Prv"] {
        let payload = base58::decode(&format!("{start:m<34}")).unwrap();
        let address = base58::encode_check(&payload[..21]);
        assert!(address.starts_with(start));
        assert_eq!(canonical(&address), address);
    }
}

#[test]
fn an_untidy_list_equals_a_clean_one() {
    let multisig = canonical(&format!("wsh(multi(1,{XPUB}/<0;1>/*,{XPUB}/<2;3>/*))"));
    let upper = FIRST.to_uppercase();
    let text = format!(
        "\u{feff}Address,Label\r\n\r\n# shop\r\n  {upper}  # no label\r\n,,\r\n\
         \"{SECOND}\";\"Smith, \"\"J\"\"\"\r{multisig},Vault #2 # cold\n{FIRST}\tTill 1,\n"
    );
    let expected = [
        labelled(FIRST, "Till 1"),
        labelled(SECOND, "Smith, \"J\""),
        labelled(&multisig, "Vault #2"),
    ];
    assert_eq!(list(&text), expected);
}

#[test]
fn a_header_says_which_column_is_which() {
    let text = format!("\"Label\",\"Address\",Paid\n\"a, (b\",{FIRST},1\n,{SECOND},0\n");
    assert_eq!(list(&text), [labelled(FIRST, "a, (b"), labelled(SECOND, "")]);
    assert_eq!(list(&format!("{FIRST},address")), [labelled(FIRST, "address")]);
}

#[test]
fn columns_may_be_typed_by_hand() {
    let multisig = format!("wsh(multi(1,{XPUB}/<0;1>/*,{XPUB}/<2;3>/*))");
    let text = format!(
        "paid, address, name\n1, {multisig}, vault\n0,  \"{FIRST}\",  \"Smith, \"\"J\"\"\"\n\
         0, {SECOND}, 5\" disk"
    );
    let expected = [
        labelled(&multisig, "vault"),
        labelled(FIRST, "Smith, \"J\""),
        labelled(SECOND, "5\" disk"),
    ];
    assert_eq!(list(&text), expected);
}

#[test]
fn a_stray_quote_does_not_swallow_the_next_row() {
    let text = format!("address,name,paid\n{FIRST},\"open,1\n{SECOND},shut\",1\n");
    let error = parse_list(&text, Network::Bitcoin).unwrap_err();
    assert_eq!(error, ListError::Line { number: 2, cause: LineError::UnclosedQuote });
}

#[test]
fn a_target_beyond_the_last_column_is_not_passed_over() {
    let error = parse_list(&format!("name,address\nrent,{FIRST},{SECOND}"), Network::Bitcoin);
    assert_eq!(error.unwrap_err(), ListError::Line { number: 2, cause: LineError::SeveralTargets });
    assert_eq!(list(&format!("name,address\nrent,{FIRST},paid")), [labelled(FIRST, "rent")]);
}

#[test]
fn a_second_column_of_addresses_is_not_passed_over() {
    let text = format!("address,name,refund\n{SECOND},a,\n{FIRST},b,{SECOND}");
    let error = parse_list(&text, Network::Bitcoin).unwrap_err().to_string();
    assert!(error.starts_with("line 3: column 3 "), "{error}");
    let same = format!("address,name,uri\n{FIRST},rent,bitcoin:{FIRST}?amount=1");
    assert_eq!(list(&same), [labelled(FIRST, "rent")]);
}

#[test]
fn a_descriptor_may_be_wrapped_anywhere() {
    let multisig = canonical(&format!("wsh(multi(1,{XPUB}/<0;1>/*,{XPUB}/<2;3>/*))"));
    let expected = [labelled(FIRST, ":("), labelled(&multisig, "vault"), labelled(SECOND, "")];
    for width in [30, 80, multisig.len() - 3] {
        let parts = multisig.as_bytes().chunks(width).map(|part| str::from_utf8(part).unwrap());
        let wrapped = Vec::from_iter(parts).join("\r\n  ");
        assert_eq!(list(&format!("{FIRST} :(\n{wrapped} vault\n{SECOND}")), expected);
    }
    let cut = parse_list(&format!("{FIRST}\n{}\n{SECOND}", &multisig[..200]), Network::Bitcoin);
    assert!(cut.unwrap_err().to_string().starts_with("line 2: invalid descriptor"));
    assert_eq!(list(&format!("bitcoin:{FIRST}?label=(a\n{SECOND} b)")).len(), 2);
}

#[test]
fn a_json_array_of_targets_is_a_list() {
    let array = format!("[\n  \"{FIRST}\",\n  \"{ZPUB}\"\n]");
    for text in [format!("{{\"addresses\": {array}}}"), array.clone()] {
        assert_eq!(list(&text), [labelled(FIRST, ""), labelled(ZPUB, "")]);
    }
    let error = parse_list(&array.replace(ZPUB, WIF), Network::Bitcoin).unwrap_err();
    assert_eq!(error.to_string(), format!("entry 2: {}", TargetError::PrivateKey));
    assert_eq!(parse_list("[ ]", Network::Bitcoin).unwrap_err(), ListError::Empty);
}

#[test]
fn a_name_and_a_colon_may_stand_before_the_target() {
    let text = format!("Smith, J: {FIRST}\nAddress: bitcoin:{SECOND}\nTill 2:  {ZPUB} (old) # x");
    let expected =
        [labelled(FIRST, "Smith, J"), labelled(SECOND, ""), labelled(ZPUB, "Till 2 (old)")];
    assert_eq!(list(&text), expected);
    assert_eq!(list(&format!("{FIRST}: due: May")), [labelled(FIRST, "due: May")]);
    for line in
        [format!("{FIRST}: {SECOND}"), format!("{FIRST}x: {SECOND}"), format!("a: {FIRST}x")]
    {
        assert!(parse_list(&line, Network::Bitcoin).is_err(), "{line}");
    }
}

#[test]
fn a_row_that_begins_like_a_comment_is_not_passed_over() {
    let error =
        parse_list(&format!("name,address\nrent,{FIRST}\n#1 till,{SECOND}"), Network::Bitcoin);
    assert_eq!(error.unwrap_err(), ListError::Line { number: 3, cause: LineError::CommentOrRow });
    assert_eq!(list(&format!("name,address\n# a, b\nrent,{FIRST}")), [labelled(FIRST, "rent")]);
}

#[test]
fn a_bad_line_is_named_by_number() {
    for (line, cause) in [
        ("nonsense".to_owned(), TargetError::Unrecognised.into()),
        (format!("{FIRST},p2wpkh:{WIF}"), TargetError::PrivateKey.into()),
        (format!("{FIRST}, {SECOND}"), LineError::SeveralTargets),
        (format!("{FIRST},\"a\",\"{SECOND}\""), LineError::SeveralTargets),
        (format!("{FIRST},\"open"), LineError::UnclosedQuote),
    ] {
        let error =
            parse_list(&format!("{FIRST}\r\n\r\n{line}\r\n"), Network::Bitcoin).unwrap_err();
        assert_eq!(error, ListError::Line { number: 3, cause });
    }
    assert_eq!(parse_list("# none\n", Network::Bitcoin).unwrap_err(), ListError::Empty);
}

#[test]
fn core_json_gives_the_next_index() {
    let entries = format!(
        r#"[{{"desc": "wpkh({XPUB}/1/*)", "timestamp": 1700000000, "next": 7, "next_index": 7}}]"#
    );
    for text in [format!("\u{feff}{{\"wallet_name\": \"\", \"descriptors\": {entries}}}"), entries]
    {
        let watches = parse_list(&text, Network::Bitcoin).unwrap();
        assert_eq!((watches.len(), watches[0].min_index), (1, 7));
        assert!(watches[0].target.branches()[0].is_change());
    }
    assert_eq!(list(&format!("[73c5da0a/84h/0h/0h]{ZPUB} savings")).len(), 1);
}

#[test]
fn a_delimiter_hint_is_skipped_and_a_title_is_explained() {
    let parse = |top| parse_list(&format!("{top}\r\n{FIRST},rent"), Network::Bitcoin);
    for top in ["sep=,", "My savings\r\n", "My savings:", "My savings\r\naddress,label"] {
        assert_eq!(parse(top).unwrap().len(), 1, "{top}");
    }
    assert!(parse("My savings").unwrap_err().to_string().contains("start it with #"));
}

#[test]
fn an_overlong_key_is_refused_unread() {
    for key in [format!("{XPUB}{}", "z".repeat(100_000)), format!("{XPUB}{}", "/0".repeat(50_000))]
    {
        for template in ["KEY", "wpkh(KEY)", "combo(KEY)", "tr(KEY,{pk(KEY),pk(KEY)})"] {
            let error = parse(&template.replace("KEY", &key)).map(drop).unwrap_err();
            assert!(error.to_string().contains("at most 1000 characters"), "{template}: {error}");
        }
    }
    assert!(parse(&format!("raw(0107{})", "51".repeat(2_000))).is_ok());
}

#[test]
fn a_list_is_read_no_further_than_its_limit_of_keys() {
    // Each has two keys on two paths.
    let descriptor = format!("wsh(multi(1,{XPUB}/<0;1>/*,{XPUB}/<2;3>/*))");
    let entries = vec![format!(r#"{{"desc":"{descriptor}"}}"#); 20_000].join(",");
    for (text, place) in [
        (format!("{descriptor}\n").repeat(20_000), "line 2501:"),
        (format!("[{entries}]"), "entry 2501:"),
    ] {
        let error = parse_list(&text, Network::Bitcoin).map(drop).unwrap_err().to_string();
        assert!(error.starts_with(place) && error.contains("10000 keys"), "{error}");
    }
}
