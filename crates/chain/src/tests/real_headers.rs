//! Headers and constants of the public networks, from the directory in `BLOOMLIGHT_TEST_DATA`.

use std::{env, fs};

use bitcoin::consensus::deserialize;
use bitcoin::consensus::encode::deserialize_hex;
use serde_json::Value;

use super::*;
use crate::rules::{Context, Hashed};

fn data() -> PathBuf {
    env::var_os("BLOOMLIGHT_TEST_DATA").expect("BLOOMLIGHT_TEST_DATA names the test data").into()
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(data().join(name)).unwrap()).unwrap()
}

fn rows(name: &str) -> Vec<Value> {
    serde_json::from_value(json(name)).unwrap()
}

fn header(hex: &Value) -> Header {
    deserialize_hex(hex.as_str().unwrap()).unwrap()
}

fn height(row: &Value) -> u32 {
    row["height"].as_u64().unwrap() as u32
}

/// Feeds the run in the file `name` to a chain. If it starts above genesis, its first eleven headers are a
/// stretch between two checkpoints and the rest is the tail.
fn follow(name: &str) -> (Chain, Vec<Header>) {
    let bytes = fs::read(data().join("headers").join(name)).unwrap();
    let mut run: Vec<Header> = bytes.chunks(80).map(|raw| deserialize(raw).unwrap()).collect();
    let parts: Vec<_> = name.trim_end_matches(".bin").split('-').collect();
    let (mut start, last): (u32, u32) = (parts[1].parse().unwrap(), parts[2].parse().unwrap());
    if start % 2016 == 1 {
        start -= 1;
        let boundaries = rows(&format!("checkpoints/{}.json", parts[0]));
        run.insert(
            0,
            header(&boundaries.iter().find(|row| height(row) == start).unwrap()["header"]),
        );
    }

    let params = Params::new(parse_network(parts[0]).unwrap());
    let (mut chain, tail) = if start == 0 {
        (Chain::in_memory(params.with_checkpoints(Vec::new())), &run[1..])
    } else {
        let (context, tail) = run.split_at(11);
        let after = BlockId { height: start - 1, hash: run[0].prev_blockhash };
        let end = BlockId { height: start + 10, hash: tail[0].prev_blockhash };
        let (_directory, path) = scratch_file();
        let mut chain = Chain::open(path, params.with_checkpoints(vec![after, end])).unwrap();
        chain.accept_stretch(&mut StretchDownload::new(Stretch { after, end }), context).unwrap();
        (chain, tail)
    };
    let mut follower = Follower::default();
    for batch in tail.chunks(FULL_BATCH) {
        assert_eq!(chain.accept(&mut follower, batch, NOW).unwrap().change, Change::Extended);
    }
    assert_eq!(chain.tip(), Some(BlockId { height: last, hash: run[run.len() - 1].block_hash() }));
    for (height, header) in (start..).zip(&run).step_by(997) {
        assert_eq!(chain.height_of(header).unwrap(), Some(height));
    }
    (chain, run)
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn every_real_run_is_accepted() {
    let files: Vec<_> = fs::read_dir(data().join("headers")).unwrap().collect();
    assert!(files.len() >= 7);
    for file in files {
        follow(file.unwrap().file_name().to_str().unwrap());
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn the_first_built_in_mainnet_stretches_are_the_real_headers() {
    let (_, headers) = follow("mainnet-0-32259.bin");
    let peer = Peer { params: Params::new(Network::Bitcoin), headers, tag: 0 };
    let mut chain = Chain::in_memory(peer.params.clone());
    for stretch in chain.missing_stretches(0).take(3) {
        assert_eq!(peer.serve_stretch(&mut chain, stretch).unwrap(), StretchProgress::Complete);
    }
    assert_eq!(chain.held_until(0), 15 * 2016);
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn every_mainnet_retarget_is_accepted() {
    let params = Params::new(Network::Bitcoin);
    let retargets = rows("checkpoints/mainnet-retargets.json");
    assert_eq!(retargets.len(), 413);
    for row in retargets {
        // Only a period's first and last headers count, so copies of the first stand for the rest.
        let mut period = vec![Hashed::new(header(&row["first_header"])); 2015];
        period.push(Hashed::new(header(&row["last_header"])));
        let mut context = Context::after(height(&row) - 2016, &period, &params).unwrap();
        context.extend(&Hashed::new(header(&row["next_header"])), NOW, &params).unwrap();
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn a_real_stale_header_is_a_weaker_fork_and_is_reorged_if_seen_first() {
    let (mut chain, run) = follow("mainnet-822528-830592.bin");
    let stale = header(&rows("other/mainnet-stale-headers.json")[0]["header"]);
    let main = &run[823_226 - 822_528..];
    let (tip, fork_height) = (chain.tip(), 823_225);

    let mut follower = Follower::default();
    let request = chain.request(&mut follower, Reach::All).unwrap();
    let start = run
        .iter()
        .take(823_226 - 822_528)
        .rposition(|next| request.locator.contains(&next.prev_blockhash));
    let reply = [&run[start.unwrap()..823_226 - 822_528], &[stale]].concat();
    assert_eq!(chain.accept(&mut follower, &reply, NOW).unwrap().change, Change::None);
    assert_eq!(chain.standing(&follower), Standing::WeakerFork { fork_height, height: 823_226 });
    assert_eq!(chain.tip(), tip);

    chain.set_aside(BlockId { height: 823_226, hash: main[0].block_hash() }).unwrap();
    chain.reconsider();
    let changes = [stale, main[0], main[1]]
        .map(|header| chain.accept(&mut follower, &[header], NOW).unwrap().change);
    assert_eq!(changes, [Change::Extended, Change::None, Change::Reorged { fork_height }]);
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn parameters_and_checkpoints_agree_with_their_sources() {
    for (name, core) in json("checkpoints/chainparams.json").as_object().unwrap() {
        let params = Params::new(parse_network(name).unwrap());
        assert_eq!(core["magic"], params.magic().to_string());
        assert_eq!(core["port"], params.port());
        assert_eq!(core["dns_seeds"], Value::from(params.dns_seeds()));
        assert_eq!(core["genesis_hash"], params.genesis().hash.to_string());
        let limit = bitcoin::Target::from_unprefixed_hex(core["pow_limit"].as_str().unwrap());
        assert_eq!(limit.unwrap().to_compact_lossy(), params.pow_limit());
        if params.network() == Network::Regtest {
            continue;
        }

        let period_ends = rows(&format!("checkpoints/{name}-period-ends.json"));
        for checkpoint in &params.checkpoints()[1..] {
            let row = &period_ends[checkpoint.height as usize / 2016];
            assert_eq!(height(row), checkpoint.height);
            assert_eq!(row["hash"], checkpoint.hash.to_string());
        }
        // Core takes its minimum chain work from the block that it assumes valid.
        let minimum_work_height = core["assume_valid_height"].as_u64().unwrap();
        assert!(u64::from(params.last_checkpoint().height) > minimum_work_height);
    }
}
