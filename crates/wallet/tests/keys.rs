//! Seed words, accounts and the seed file.

use std::fs;

use bitcoin::{Address, Network};
use bloomlight_wallet::keys::{
    AccountKind, Seed, SeedFile, SeedFileError, SeedFormat, SeedWords, WordsError,
};

fn words() -> String {
    format!("{}about", "abandon ".repeat(11))
}

fn seed(bip39_passphrase: &str) -> Seed {
    SeedWords::parse(&words()).unwrap().to_seed(bip39_passphrase)
}

#[test]
fn accounts_give_the_published_addresses() {
    use AccountKind::{Bip44, Bip49, Bip84, Bip86};
    use Network::{Bitcoin, Testnet};
    for (kind, network, branch, index, expected) in [
        (Bip84, Bitcoin, 0, 0, "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu"),
        (Bip84, Bitcoin, 0, 1, "bc1qnjg0jd8228aq7egyzacy8cys3knf9xvrerkf9g"),
        (Bip84, Bitcoin, 1, 0, "bc1q8c6fshw2dlwun7ekn9qwf37cu2rn755upcp6el"),
        (Bip86, Bitcoin, 0, 0, "bc1p5cyxnuxmeuwuvkwfem96lqzszd02n6xdcjrs20cac6yqjjwudpxqkedrcr"),
        (Bip86, Bitcoin, 0, 1, "bc1p4qhjn9zdvkux4e44uhx8tc55attvtyu358kutcqkudyccelu0was9fqzwh"),
        (Bip86, Bitcoin, 1, 0, "bc1p3qkhfews2uk44qtvauqyr2ttdsw7svhkl9nkm9s9c3x4ax5h60wqwruhk7"),
        (Bip49, Testnet, 0, 0, "2Mww8dCYPUpKHofjgcXcBCEGmniw9CoaiD2"),
        (Bip44, Bitcoin, 0, 0, "1LqBGSKuX5yYUonjxT5qGfpUsXKYYWeabA"),
    ] {
        let account = seed("").account(kind, network).unwrap();
        let scripts = account.branches()[branch].scripts(index..index + 1).unwrap();
        assert_eq!(Address::from_script(&scripts[0], network).unwrap().to_string(), expected);
    }
}

#[test]
fn the_bip39_passphrase_gives_the_published_master_key() {
    let master: bitcoin::bip32::Xpriv = "xprv9s21ZrQH143K3h3fDYiay8mocZ3afhfULfb5GX8kCBdno77K4HiA15Tg23wpbeF1pLfs1c5SPmYHrEpTuuRhxMwvKDwqdKiGJS9XFKzUsAF".parse().unwrap();
    let fingerprint = master.fingerprint(&bitcoin::secp256k1::Secp256k1::new());
    let account = seed("TREZOR").account(AccountKind::Bip84, Network::Bitcoin).unwrap();
    assert!(account.to_string().starts_with(&format!("wpkh([{fingerprint}/84'/0'/0']")));
    assert_eq!(seed("caf\u{e9}"), seed("cafe\u{301}"));
}

#[test]
fn words_are_read_as_people_write_them_down() {
    let fresh = SeedWords::generate().unwrap();
    let lines: Vec<_> = (1..)
        .zip(fresh.reveal())
        .map(|(n, word)| format!("{n}. {}", word.to_uppercase()))
        .collect();
    let read = SeedWords::parse(&format!("\u{feff}{}", lines.join(",\r\n"))).unwrap();
    assert_eq!(read.to_seed(""), fresh.to_seed(""));
    assert_ne!(SeedWords::generate().unwrap().to_seed(""), fresh.to_seed(""));
    assert_eq!(format!("{read:?} {:?}", read.to_seed("")), "SeedWords { .. } Seed { .. }");

    for (text, error) in [
        ("abandon ".repeat(11), WordsError::Count(11)),
        (words().replace("about", "abuot"), WordsError::UnknownWord(12)),
        ("abandon ".repeat(12), WordsError::Checksum),
    ] {
        assert_eq!(SeedWords::parse(&text).unwrap_err(), error);
    }
}

#[test]
fn the_seed_file_is_private_and_never_overwritten() {
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::in_directory(directory.path());
    assert!(matches!(file.unlock("secret"), Err(SeedFileError::Missing(_))));
    assert!(matches!(file.create(&seed(""), ""), Err(SeedFileError::EmptyPassphrase)));
    file.create(&seed(""), "secret").unwrap();

    assert!(matches!(file.create(&seed("other"), "secret"), Err(SeedFileError::Exists(_))));
    assert!(matches!(file.unlock("Secret"), Err(SeedFileError::WrongPassphrase)));
    assert_eq!(file.unlock("secret").unwrap(), seed(""));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(fs::metadata(file.path()).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_changed_seed_file_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::in_directory(directory.path());
    file.create(&seed(""), "secret").unwrap();
    let sound = fs::read(file.path()).unwrap();
    let unlock_after = |change: fn(&mut Vec<u8>)| {
        let mut bytes = sound.clone();
        change(&mut bytes);
        fs::write(file.path(), bytes).unwrap();
        file.unlock("secret").unwrap_err()
    };
    assert!(matches!(unlock_after(|b| b[15] = 3), SeedFileError::Version(3)));
    assert!(matches!(unlock_after(|b| b[19] = 0xff), SeedFileError::Damaged(_)), "terabytes");
    assert!(matches!(unlock_after(|b| b.truncate(100)), SeedFileError::Damaged(_)));
    assert!(matches!(unlock_after(|b| b[100] ^= 1), SeedFileError::WrongPassphrase));
}

#[test]
fn a_new_passphrase_keeps_the_seed_and_its_words() {
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::in_directory(directory.path());
    file.create(&seed("extra"), "old").unwrap();
    let before = fs::read(file.path()).unwrap();
    assert!(matches!(file.change_passphrase("wrong", "new"), Err(SeedFileError::WrongPassphrase)));
    assert!(matches!(file.change_passphrase("old", ""), Err(SeedFileError::EmptyPassphrase)));
    assert_eq!(fs::read(file.path()).unwrap(), before);

    file.change_passphrase("old", "new").unwrap();
    assert!(matches!(file.unlock("old"), Err(SeedFileError::WrongPassphrase)));
    let kept = file.unlock("new").unwrap();
    assert_eq!(kept, seed("extra"));
    let backup = kept.backup().unwrap();
    assert_eq!((backup.reveal(), backup.needs_passphrase()), (&*words(), true));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

/// Valid in Electrum's segwit format, and by chance in BIP39's too.
const TWOFOLD: &str = "dust hammer erase equal common close illegal nest oval curtain energy input";

fn read(text: &str) -> Result<String, WordsError> {
    SeedWords::parse(text).map(|words| Vec::from_iter(words.reveal()).join(" "))
}

#[test]
fn numbered_words_are_read_by_their_numbers() {
    // Read across two columns, these pass the checksum as well.
    let phrase = "casual outdoor spoil outer quick palm bulb cycle traffic grab spring evolve";
    let words = Vec::from_iter(phrase.split(' '));
    let two_columns = |cell: fn(usize, &str) -> String| {
        let row = |i: usize| format!("{}  {}\n", cell(i + 1, words[i]), cell(i + 7, words[i + 6]));
        String::from_iter((0..6).map(row))
    };
    let numbered = two_columns(|n, word| format!("{n:2}. {word}"));
    for text in [
        numbered.clone(),
        numbered.replace('\n', " "),
        format!("Seed words:\n# in the safe since 2019\n{numbered}"),
        two_columns(|n, word| format!("#{n:02}:{word},")),
        two_columns(|n, word| format!("{word} ({})", n - 1)),
        format!("1-6 {}\n7-12 {}", words[..6].join(" "), words[6..].join(" ")),
        words.join("\n"),
    ] {
        assert_eq!(read(&text).as_deref(), Ok(phrase), "{text}");
    }
    for (text, error) in [
        (two_columns(|_, word| word.to_owned()), WordsError::Columns),
        (numbered.replace("11.", "10."), WordsError::Numbering),
        (numbered.replace("11.", ""), WordsError::Numbering),
        (format!("{phrase}{}", " ".repeat(10_000)), WordsError::TooLong),
    ] {
        assert_eq!(read(&text), Err(error), "{text}");
    }
}

#[test]
fn words_may_be_in_any_language_shortened_or_without_accents() {
    use bip39::{Language, Mnemonic};
    use unicode_normalization::UnicodeNormalization;

    for &language in Language::ALL {
        let entropy: [u8; 32] = std::array::from_fn(|i| (i * 37 + 11) as u8);
        let mnemonic = Mnemonic::from_entropy_in(language, &entropy).unwrap();
        let phrase = Vec::from_iter(mnemonic.words()).join(" ");
        let mut spellings = vec![phrase.nfc().collect(), phrase.replace(' ', "\u{3000}")];
        if phrase.starts_with(|c: char| c.is_ascii()) {
            let plain = String::from_iter(phrase.chars().filter(char::is_ascii));
            let short = plain.split(' ').map(|word| word[..word.len().min(4)].to_uppercase());
            spellings.extend([Vec::from_iter(short).join(" "), plain]);
        } else if matches!(language, Language::SimplifiedChinese | Language::TraditionalChinese) {
            spellings.push(phrase.replace(' ', ""));
        }
        for text in spellings {
            assert_eq!(read(&text), Ok(phrase.clone()), "{text}");
        }
        let (seed, secp) = (SeedWords::parse(&phrase).unwrap().to_seed(""), Default::default());
        let master = bitcoin::bip32::Xpriv::new_master(Network::Bitcoin, &mnemonic.to_seed(""));
        let fingerprint = master.unwrap().fingerprint::<bitcoin::secp256k1::All>(&secp).to_string();
        let account = seed.account(AccountKind::Bip84, Network::Bitcoin).unwrap();
        assert!(account.to_string().contains(&fingerprint));
    }
    assert_eq!(read(&words().replacen("abandon", "aba", 1)), Err(WordsError::UnknownWord(1)));
}

#[test]
fn electrums_seeds_give_its_published_addresses() {
    let words = "bitter grass shiver impose acquire brush forget axis eager alone wine silver";
    let seed = SeedWords::parse(words).unwrap().to_seed("");
    assert_eq!(seed.kinds(), [AccountKind::ElectrumSegwit]);
    assert!(seed.account(AccountKind::Bip84, Network::Bitcoin).is_err());
    let account = seed.account(AccountKind::ElectrumSegwit, Network::Bitcoin).unwrap();
    let script = &account.branches()[0].scripts(0..1).unwrap()[0];
    let address = Address::from_script(script, Network::Bitcoin).unwrap();
    assert_eq!(address.to_string(), "bc1q3g5tmkmlvxryhh843v4dz026avatc0zzr6h3af");

    let words = "cycle rocket west magnet parrot shuffle foot correct salt library feed song";
    let words = SeedWords::parse(words).unwrap();
    let account = words.to_seed("").account(AccountKind::ElectrumLegacy, Network::Bitcoin).unwrap();
    assert!(account.to_string().contains("]xpub661MyMwAqRbcFWohJWt7PHsFEJfZAvw9ZxwQoDa4SoMgsDDM1T7WK3u9E4edkC4ugRnZ8E4xDZRpk8Rnts3Nbt97dPwT52CwBdDWroaZf8U/<0;1>/*"));
    assert_eq!(words.to_seed(" Caf\u{e9}  au lait"), words.to_seed("cafe au lait"));
    assert_ne!(words.to_seed("cafe au lait"), words.to_seed("cafeaulait"));
}

#[test]
fn seeds_of_other_formats_are_called_unsupported() {
    let two_factor = "autumn boil soft basic coconut enrich potato toy decline fame edit cute";
    for text in [two_factor, &"academic agency ".repeat(10)] {
        assert!(matches!(read(text), Err(WordsError::Unsupported(_))), "{text}");
    }
}

#[test]
fn the_seed_file_keeps_the_keys_of_each_format_that_the_words_pass() {
    let directory = tempfile::tempdir().unwrap();
    let file = SeedFile::at(directory.path().join("copy"));
    let seed = SeedWords::parse(TWOFOLD).unwrap().to_seed("extra");
    file.create(&seed, "secret").unwrap();
    let kept = file.unlock("secret").unwrap();
    assert_eq!(kept.formats(), [SeedFormat::ElectrumSegwit, SeedFormat::Bip39]);
    assert_eq!((kept.backup().unwrap().reveal(), &kept), (TWOFOLD, &seed));
}
