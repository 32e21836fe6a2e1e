//! Checks the files in `lab/networks` for mistakes that can be found without a VM.

use std::collections::BTreeMap;

use pvelink_networks::case::NetworkCase;

#[test]
fn every_expectation_has_exactly_one_outcome() {
    for file in NetworkCase::files().unwrap() {
        let case = NetworkCase::load(&file).unwrap();
        let expectations: Vec<_> = case.guests.iter().flat_map(|guest| &guest.expect).collect();
        assert!(!expectations.is_empty(), "{} expects nothing", file.display());
        for expect in expectations {
            let given =
                [expect.address.is_some(), expect.conflict.is_some(), expect.problem.is_some()];
            let count = given.into_iter().filter(|is_given| *is_given).count();
            assert_eq!(count, 1, "{}: give one of address, conflict and problem", file.display());
        }
    }
}

/// The first word of a file's name is its kind of network.
#[test]
fn the_sample_has_a_case_of_every_kind() {
    let mut is_sampled = BTreeMap::new();
    for file in NetworkCase::files().unwrap() {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let kind = name.split('-').next().unwrap().to_owned();
        *is_sampled.entry(kind).or_insert(false) |= NetworkCase::load(&file).unwrap().sample;
    }
    is_sampled.retain(|_, is_sampled| !*is_sampled);
    assert!(is_sampled.is_empty(), "no case has `sample = true`: {:?}", is_sampled.keys());
}
