//! Network names and constants.

use bitcoin::Amount;

use super::*;

#[test]
fn networks_go_by_our_names_and_those_of_core_and_bdk() {
    for (network, ours, cores) in [
        (Network::Bitcoin, "mainnet", "main"),
        (Network::Testnet, "testnet3", "test"),
        (Network::Testnet4, "testnet4", "testnet4"),
        (Network::Signet, "signet", "signet"),
        (Network::Regtest, "regtest", "regtest"),
    ] {
        assert_eq!(network_name(network), ours);
        for name in [ours, cores, &network.to_string(), &ours.to_uppercase()] {
            assert_eq!(parse_network(name), Ok(network));
        }
    }
    let message = parse_network("testnet5").unwrap_err().to_string();
    assert!(message.contains("testnet5") && message.contains("testnet4"));
}

#[test]
fn the_subsidy_halves_until_nothing_is_left() {
    let mainnet = Params::new(Network::Bitcoin);
    assert_eq!(mainnet.block_subsidy(209_999), Amount::from_int_btc(50));
    assert_eq!(mainnet.block_subsidy(840_000), Amount::from_sat(312_500_000));
    assert_eq!(regtest().block_subsidy(150), Amount::from_int_btc(25));
    assert_eq!(regtest().block_subsidy(64 * 150), Amount::ZERO);
}

#[test]
fn built_in_checkpoints_end_periods_and_the_newest_stretch_is_one_period() {
    for network in [Network::Bitcoin, Network::Testnet, Network::Testnet4, Network::Signet] {
        let params = Params::new(network);
        for Stretch { after, end } in params.stretches() {
            assert_eq!(end.height % 2016, 2015);
            assert!(end.height - after.height <= 10 * 2016);
        }
        let last = params.last_checkpoint();
        let needed: Vec<_> = Chain::in_memory(params).missing_stretches(u32::MAX).collect();
        assert_eq!(needed.len(), 1);
        assert_eq!((needed[0].after.height, needed[0].end), (last.height - 2016, last));
    }
}

#[test]
fn mainnet_transactions_are_near_cores_counts_and_never_fall() {
    // The first two are not in the table.
    for (height, count) in
        [(563_378, 383_732_546), (886_157, 1_161_875_261), (840_000, 991_032_194)]
    {
        assert!(crate::mainnet_transactions(height).abs_diff(count) < count / 15, "{height}");
    }
    assert!((0..1_000_000).chain([u32::MAX]).map(crate::mainnet_transactions).is_sorted());
}
