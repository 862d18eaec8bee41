//! What other wallets hand over: keys of every level, exports and tables.

use bitcoin::bip32::{DerivationPath, Xpriv, Xpub};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Address, Network};
use bloomlight_wallet::input::{
    AddressError, LineError, ListError, NewWatch, Target, TargetError, parse_list,
};
use bloomlight_wallet::{AddOptions, Caveat, Store, Watch};

const NETWORK: Network = Network::Regtest;
const ACCOUNT: &str = "84h/1h/0h";
const MULTISIG: &str = "48h/1h/0h/2h";

/// The fingerprint of a `signer`, and its key at `path`.
fn derive(signer: u8, path: &str) -> (String, Xpub) {
    let (secp, path) = (Secp256k1::new(), path.parse::<DerivationPath>().unwrap());
    let master = Xpriv::new_master(NETWORK, &[signer; 32]).unwrap();
    let key = Xpub::from_priv(&secp, &master.derive_priv(&secp, &path).unwrap());
    (master.fingerprint(&secp).to_string(), key)
}

fn bare(path: &str) -> String {
    derive(1, path).1.to_string()
}

fn with_origin(signer: u8, path: &str) -> String {
    let (fingerprint, key) = derive(signer, path);
    format!("[{fingerprint}/{path}]{key}")
}

/// The P2WPKH address at `path`, derived without any descriptor.
fn address(path: &str) -> String {
    Address::p2wpkh(&derive(1, path).1.to_pub(), NETWORK).to_string()
}

fn parse(text: &str) -> Result<Target, TargetError> {
    Target::parse(text, NETWORK)
}

fn canonical(text: &str) -> String {
    let canonical = parse(text).unwrap().to_string();
    assert_eq!(parse(&canonical).unwrap().to_string(), canonical);
    canonical
}

fn firsts(target: &Target) -> Vec<String> {
    let scripts = target.branches().iter().flat_map(|branch| branch.scripts(0..1).unwrap());
    scripts.map(|script| Address::from_script(&script, NETWORK).unwrap().to_string()).collect()
}

/// Each target of a list, and its label after a space.
fn read(text: &str) -> Result<Vec<String>, ListError> {
    let line = |it: NewWatch| format!("{} {}", it.target, it.label.unwrap_or_default());
    Ok(parse_list(text, NETWORK)?.into_iter().map(line).collect())
}

/// Adds a list, and returns all watches.
fn add(store: &Store, list: &str) -> Vec<Watch> {
    let options = AddOptions { gap: Some(5), ..AddOptions::default() };
    store.add_watches(&parse_list(list, NETWORK).unwrap(), &options, 0).unwrap();
    store.watches().unwrap()
}

fn is_watched(store: &Store, path: &str) -> bool {
    store.is_watched(parse(&address(path)).unwrap().script().unwrap()).unwrap()
}

#[test]
fn a_descriptor_without_a_path_is_refused_with_both_spellings() {
    let descriptor = format!("wpkh({})", with_origin(1, ACCOUNT));
    let Err(TargetError::NoPath { wallet, one_address }) = parse(&descriptor) else { panic!() };
    let both = [address("84h/1h/0h/0/0"), address("84h/1h/0h/1/0")];
    assert_eq!(firsts(&parse(&wallet).unwrap()), both);
    assert_eq!(firsts(&parse(&one_address).unwrap()), [address(ACCOUNT)]);
    for template in ["combo(KEY)", "tr(KEY)", "wsh(sortedmulti(1,KEY))"] {
        let refusal = parse(&template.replace("KEY", &bare(ACCOUNT)));
        assert!(matches!(refusal, Err(TargetError::NoPath { .. })), "{template}");
    }
    assert!(parse(&format!("wpkh({})", bare("84h/1h/0h/0/7"))).is_ok(), "the key of one address");

    // An export says which is meant.
    for inner in [descriptor.clone(), descriptor.replace(')', "/0/*)")] {
        let specter = format!(r#"{{"label": "shop", "blockheight": 9, "descriptor": "{inner}"}}"#);
        assert_eq!(read(&specter), Ok(vec![format!("{} shop", canonical(&wallet))]));
    }
    let core = format!(r#"[{{"desc": "{descriptor}"}}]"#);
    assert_eq!(read(&core), Ok(vec![format!("{} ", canonical(&one_address))]));
}

#[test]
fn an_extended_key_is_read_by_its_level() {
    for (path, first, is_change) in [
        ("84h/1h/0h/0", "84h/1h/0h/0/0", false),
        ("84h/1h/0h/1", "84h/1h/0h/1/0", true),
        (ACCOUNT, "84h/1h/0h/0/0", false),
        ("0h", "0h/0/0", false),
    ] {
        let target = parse(&canonical(&bare(path))).unwrap();
        assert_eq!(
            (&*firsts(&target)[0], target.branches()[0].is_change()),
            (&*address(first), is_change)
        );
    }
    for (text, error) in [
        (bare(MULTISIG), TargetError::CosignerKey),
        (bare("45h"), TargetError::CosignerKey),
        (with_origin(1, "87h/1h/0h") + "/<0;1>/*", TargetError::CosignerKey),
        (bare("84h/1h"), TargetError::NotAnAccount),
        (bare("84h/1h/0h/0/3"), TargetError::NotAnAccount),
    ] {
        assert_eq!(parse(&text).unwrap_err(), error);
    }
    let spelled_out = bare("84h/1h") + "/<0;1>/*";
    assert_eq!(canonical(&spelled_out), spelled_out);
}

#[test]
fn the_branches_of_an_account_are_one_watch() {
    let key = with_origin(1, ACCOUNT);
    let [receiving, change, both] = ["0", "1", "<0;1>"].map(|step| format!("wpkh({key}/{step}/*)"));
    for (first, caveat, rest) in [
        (&receiving, Some(Caveat::NoChange), change.clone()),
        (&change, Some(Caveat::OnlyChange), format!("{both}\n{receiving}")),
        (&both, None, format!("{receiving}\n{change}")),
    ] {
        let store = Store::in_memory(NETWORK, 0).unwrap();
        assert_eq!(store.caveat(&add(&store, first)[0]).unwrap(), caveat);
        let [watch] = &add(&store, &rest)[..] else { panic!("several watches") };
        assert_eq!((&watch.target, store.caveat(watch).unwrap()), (&canonical(&both), None));
        assert!(is_watched(&store, "84h/1h/0h/0/4") && is_watched(&store, "84h/1h/0h/1/4"));
        assert_eq!(store.find_watch(&receiving).unwrap(), watch.id);
    }

    let store = Store::in_memory(NETWORK, 0).unwrap();
    let apart = add(&store, &format!("{receiving} shop\n{change} bar\n{}", bare("m")));
    let caveats = Vec::from_iter(apart.iter().map(|watch| store.caveat(watch).unwrap()));
    assert_eq!(caveats, [None, None, Some(Caveat::MasterKey)]);
}

#[test]
fn keys_whose_wallet_lies_further_down_have_a_caveat() {
    let mut vpub = bitcoin::base58::decode_check(&bare("m")).unwrap();
    vpub[..4].copy_from_slice(&0x045f_1cf6_u32.to_be_bytes());
    for (target, caveat) in [
        (format!("wpkh({}/*)", with_origin(1, ACCOUNT)), Some(Caveat::NoBranch)),
        (two_of_three("wsh(SCRIPT)", "/*"), Some(Caveat::NoBranch)),
        (bitcoin::base58::encode_check(&vpub), Some(Caveat::MasterKey)),
        (format!("wpkh({}/*)", bare("84h/1h/0h/0")), Some(Caveat::NoChange)),
        (format!("wsh(or_i(pk({0}/0/*),pk({0}/2/*)))", bare(ACCOUNT)), Some(Caveat::NoChange)),
        (format!("wsh(or_i(pk({0}/1/*),pk({0}/3/*)))", bare(ACCOUNT)), Some(Caveat::OnlyChange)),
        (format!("pkh({}/<0;1>/*)", bare("m")), None),
        (format!("wpkh({}/7/<0;1>/*)", bare("m")), None),
    ] {
        let store = Store::in_memory(NETWORK, 0).unwrap();
        assert_eq!(store.caveat(&add(&store, &target)[0]).unwrap(), caveat, "{target}");
    }
}

#[test]
fn specters_change_and_indexes_are_watched() {
    let key = with_origin(1, ACCOUNT);
    for (change, watches) in [(1, 1), (7, 2)] {
        let export = format!(
            r#"{{"name": "shop", "recv_descriptor": "wpkh({key}/0/*)", "address_index": 40,
                "change_descriptor": "wpkh({key}/{change}/*)", "change_index": 20}}"#
        );
        let store = Store::in_memory(NETWORK, 0).unwrap();
        assert_eq!(add(&store, &export).len(), watches);
        assert!(is_watched(&store, "84h/1h/0h/0/40"));
        assert!(is_watched(&store, &format!("84h/1h/0h/{change}/20")));
    }
    let [braces, standard] = ["{0,1}", "<0;1>"].map(|step| format!("wpkh({key}/{step}/*)"));
    assert_eq!(canonical(&braces), canonical(&standard));
}

#[test]
fn cores_range_and_next_index_hold_for_their_own_branch() {
    let (store, key) = (Store::in_memory(NETWORK, 0).unwrap(), with_origin(1, ACCOUNT));
    let export = |range: &str| {
        format!(
            r#"[{{"desc": "wpkh({key}/0/*)", "range": {range}}}, {{"desc": "wpkh({key}/1/*)", "next_index": 1}}]"#
        )
    };
    assert_eq!(add(&store, &export("[0, 60]")).len(), 1);
    assert!(is_watched(&store, "84h/1h/0h/0/60") && !is_watched(&store, "84h/1h/0h/1/60"));
    assert!(!is_watched(&store, "84h/1h/0h/0/120"));
    add(&store, &export("120"));
    assert!(is_watched(&store, "84h/1h/0h/0/120"));

    let endless = parse_list(&export("4294967295"), NETWORK).unwrap();
    assert!(store.add_watches(&endless, &AddOptions::default(), 0).is_err());
}

#[test]
fn an_origin_that_is_added_later_mends_the_watch() {
    let store = Store::in_memory(NETWORK, 0).unwrap();
    let [plain, full] =
        [bare(ACCOUNT), with_origin(1, ACCOUNT)].map(|key| format!("wpkh({key}/<0;1>/*)"));
    add(&store, &format!("{plain} savings\n{}", bare(ACCOUNT)));
    let placeholder = plain.replace('(', "([00000000/84h/1h/0h]");
    for again in [&full, &plain, &placeholder] {
        let watches = add(&store, again);
        let targets = Vec::from_iter(watches.iter().map(|watch| watch.target.clone()));
        assert_eq!(targets, [canonical(&full), canonical(&with_origin(1, ACCOUNT))]);
        assert_eq!(watches[0].label.as_deref(), Some("savings"));
    }
}

/// A 2-of-3 in `template`, with `path` after each key.
fn two_of_three(template: &str, path: &str) -> String {
    let keys = [1, 2, 3].map(|signer| with_origin(signer, MULTISIG) + path);
    template.replace("SCRIPT", &format!("sortedmulti(2,{})", keys.join(",")))
}

#[test]
fn a_bsms_record_is_checked_against_its_first_address() {
    let wallet = parse(&two_of_three("wsh(SCRIPT)", "/<0;1>/*")).unwrap();
    let [first, other] = &firsts(&wallet)[..] else { panic!() };
    for (path, paths) in
        [("/**", "/0/*,/1/*"), ("/0/*", "No path restrictions"), ("/*", "No path restrictions")]
    {
        let start = format!("BSMS 1.0\r\n{}\r\n{paths}\r\n", two_of_three("wsh(SCRIPT)", path));
        assert_eq!(read(&format!("{start}{first}")), Ok(vec![format!("{wallet} ")]));
        assert_eq!(read(&format!("{start}{other}")), Err(ListError::FirstAddress));
        assert_eq!(read(&start), Err(ListError::Incomplete("its first address")));
    }
    for (path, paths, meant) in [
        ("/*", "/0/*,/1/*", "/<0;1>/*"),
        ("/**", "/3/0/*, /3/1/*", "/3/<0;1>/*"),
        ("/*", "No path restrictions", "/*"),
    ] {
        let wallet = parse(&two_of_three("wsh(SCRIPT)", meant)).unwrap();
        let (template, first) = (two_of_three("wsh(SCRIPT)", path), &firsts(&wallet)[0]);
        let record = format!("BSMS 1.0\n{template}\n{paths}\n{first}");
        assert_eq!(read(&record), Ok(vec![format!("{wallet} ")]), "{paths}");
    }
    let one_address = address(ACCOUNT);
    let record = format!("BSMS 1.0\nwpkh({})\nNo path restrictions\n{one_address}", bare(ACCOUNT));
    assert_eq!(firsts(&parse_list(&record, NETWORK).unwrap()[0].target), [one_address]);

    let key_record = format!("BSMS 1.0\n00\n{}\nsigner 1\nH8DY", with_origin(1, MULTISIG));
    assert_eq!(
        read(&key_record),
        Err(ListError::Line { number: 2, cause: TargetError::CosignerKey.into() })
    );
}

#[test]
fn a_multisig_setup_file_is_read_whole_or_not_at_all() {
    let keys = [1, 2, 3].map(|signer| derive(signer, MULTISIG));
    let keys = keys.map(|(fingerprint, key)| format!("{}: {key}\n", fingerprint.to_uppercase()));
    let setup = format!(
        "# made by a signer\nName: vault #2\nPolicy: 2 of 3\nFormat: P2WSH\nDerivation: m/48'/1'/0'/2'\n\n{}",
        keys.concat()
    );
    for (text, template) in [
        (setup.clone(), "wsh(SCRIPT)"),
        (setup.replace("2 of 3", "2/3").replace("Derivation", "# derivation"), "wsh(SCRIPT)"),
        (setup.replace("P2WSH", "p2wsh-p2sh"), "sh(wsh(SCRIPT))"),
    ] {
        let wallet = canonical(&two_of_three(template, "/<0;1>/*"));
        assert_eq!(read(&text), Ok(vec![format!("{wallet} vault #2")]));
    }
    for lost in [&keys[2], "Policy: 2 of 3\n", "Format: P2WSH\n"] {
        assert!(matches!(read(&setup.replace(lost, "")), Err(ListError::Incomplete(_))), "{lost}");
    }
    assert!(matches!(read(&setup.replace("P2WSH", "P2TR")), Err(ListError::Unsupported(_))));
    assert!(matches!(read(&format!("{setup}Sorted: no")), Err(ListError::Line { number: 10, .. })));
    assert_eq!(read(&format!("{setup}{}", "\n".repeat(16 << 20))), Err(ListError::TooLarge));
}

#[test]
fn coldcards_json_is_checked_against_its_first_address() {
    let (fingerprint, key) = derive(1, ACCOUNT);
    let export = |first| {
        format!(
            r#"{{"xfp": "{fingerprint}", "bip48_2": {{}}, "bip84": {{"deriv": "m/84'/1'/0'", "xpub": "{key}", "first": "{}"}}}}"#,
            address(first)
        )
    };
    let wallet = canonical(&format!("wpkh({}/<0;1>/*)", with_origin(1, ACCOUNT)));
    assert_eq!(read(&export("84h/1h/0h/0/0")), Ok(vec![format!("{wallet} ")]));
    assert_eq!(read(&export("84h/1h/1h/0/0")), Err(ListError::FirstAddress));
}

#[test]
fn a_table_is_read_whatever_its_headings_and_titles() {
    let [a, b] = ["0", "1"].map(address);
    let expected = Ok(vec![format!("{a} rent,\nMay"), format!("{b} ")]);
    for table in [
        "Index,Payment Address,Derivation,Label\n0,<a>,m/84'/1'/0'/0/0,\"rent,\nMay\"\n1,<b>,m/84'/1'/0'/0/1,\n",
        "Our tills;;\r\nAs of 3 May;;\r\n\r\nName;Address;BTC\r\n\"rent,\r\nMay\";<a>;0,5\r\n;<b>;1\r\n;;\r\nTotal;;1,5",
        "Our tills\naddress,label\n<a>,\"rent,\nMay\"\n<b>",
        "#\tAddress\tWallet\tCustomer name\n1\t3 Elm St\t<a>\t\"rent,\nMay\"\n2\t\t<b>",
        "Bezeichnung;Adresse\n\"rent,\nMay\";<a>\nBezeichnung;Adresse\n;<b>",
        "\"rent,\nMay\",<a>\n,<b>",
        "address,customer\n<a>,\"rent,\nMay\"\naddress,customer\n<b>,\nTotal,2",
        "address|label\n<a>|\"rent,\nMay\"\n<b>|",
    ] {
        assert_eq!(read(&table.replace("<a>", &a).replace("<b>", &b)), expected, "{table}");
    }
    for (table, label) in [
        ("address,label\n<a>,Unit # 5", "Unit # 5"),
        ("address,customer\n<a>,;x;", ";x;"),
        ("| Address | Label |\n|:---|---|\n| <a> | rent |", "rent"),
        // These are no CSV, but plain lists under a header.
        ("address,label\n<a>,Smith, J", "Smith, J"),
        ("address,label\n<a> rent # May", "rent"),
    ] {
        assert_eq!(read(&table.replace("<a>", &a)), Ok(vec![format!("{a} {label}")]), "{table}");
    }
    let unrecognised = LineError::from(TargetError::Unrecognised);
    for (table, number, cause) in [
        ("Tills\n\nname,address\n\"x\ny\",<a>\n\nz,<b>x", 7, unrecognised.clone()),
        ("name,address\nx,n/a\ny,<a>", 2, unrecognised.clone()),
        ("address,refund,name\n<a>x,<b>,x", 2, unrecognised.clone()),
        ("<a>x,<b>", 1, unrecognised.clone()),
        ("bcrt1qcut\n\n<a>", 1, unrecognised),
        ("name,first,second\nx,<a>,<b>", 2, LineError::SeveralTargets),
        ("address,label\n<a>,\"x\n<b>,y\"", 2, LineError::UnclosedQuote),
        ("address|label|paid\n<a>|\"x|1\n<b>|y\"|1", 2, LineError::UnclosedQuote),
    ] {
        let refusal = read(&table.replace("<a>", &a).replace("<b>", &b));
        assert_eq!(refusal, Err(ListError::Line { number, cause }), "{table}");
    }
}

#[test]
fn sorted_taproot_multisig_is_the_same_in_any_order() {
    let [a, b, c] = [1, 2, 3].map(|signer| with_origin(signer, MULTISIG) + "/0/*");
    let scripts = |tree: String| {
        let target = parse(&canonical(&format!("tr({}/9/*,{tree})", bare("m")))).unwrap();
        target.branches()[0].scripts(0..8).unwrap()
    };
    let tree = |name, keys| format!("{{multi_a(1,{b},{a}),{{{name}(2,{keys}),pk({c})}}}}");
    let (forth, back) = (format!("{a},{b}"), format!("{b},{a}"));
    let sorted = scripts(tree("sortedmulti_a", &forth));
    assert_eq!(sorted, scripts(tree("sortedmulti_a", &back)));
    let (forth, back) = (scripts(tree("multi_a", &forth)), scripts(tree("multi_a", &back)));
    assert!((0..8).all(|i| sorted[i] == forth[i] || sorted[i] == back[i]));
    assert!(sorted != forth && sorted != back);
}

#[test]
fn seed_words_of_any_spelling_are_told_to_be_no_target() {
    for words in ["ábaco ".repeat(11) + "abierto", "ABAN ".repeat(11) + "ABOU"] {
        assert_eq!(parse(&words).unwrap_err(), TargetError::SeedWords);
        assert_eq!(read(&words.replace(' ', "\n")), Err(TargetError::SeedWords.into()));
    }
}

#[test]
fn what_is_not_supported_is_called_so() {
    let key = bare(ACCOUNT);
    for text in [
        format!("tr(musig({key},{key})/<0;1>/*)"),
        format!("sp({key})"),
        "bitcoin:?lno=lno1qq".to_owned(),
        "tsp1qqgste7k9hx0qftg6qmwlkqtwuy6cycyavzmzj85c6qdfhjdpdjtd".to_owned(),
        r#"{"wallet_type": "standard"}"#.to_owned(),
        "{\"type\": \"tx\"}\n{\"type\": \"addr\"}\n".to_owned(),
        "UR:CRYPTO-OUTPUT/TAADMWTAADDLOSAOWKAXHDCLAX".to_owned(),
    ] {
        let message = read(&text).unwrap_err().to_string();
        assert!(message.contains("not supported") && !message.contains("valid"), "{message}");
    }
    assert!(matches!(parse("LNBC1"), Err(TargetError::Address(AddressError::Unsupported(_)))));
}
