//! `pvelink setup`.

use pvelink_tests::{Run, lab};

use super::{KINDS, PROXMOX, cases, report};
use crate::access::{generations, records, without_variables};

#[test]
fn setup_ends_with_one_token_and_one_key_whose_secrets_are_saved() {
    lab(&["--guests", "1"], |lab| {
        PROXMOX.switch("hurry");
        let (before, setup) = (records(lab), || lab.pvelink(&["setup"]));
        let check = || {
            let (tokens, keys) = generations(lab);
            assert!(tokens.len() == 1 && tokens == keys, "{}", records(lab));
            // It logs in with the saved token, and asks for addresses with the saved key.
            without_variables(lab.pvelink(&["doctor"])).succeeds();
            lab.pvelink(&["setup", "--remove", "--yes"]).succeeds();
            assert_eq!(records(lab), before);
        };
        let steps = PROXMOX.steps(setup());
        check();
        // Over SSH, and with a token, there is no ticket.
        let kinds: Vec<_> = KINDS.into_iter().filter(|kind| *kind != "expired-ticket").collect();
        let hits = cases(&steps, &kinds).into_iter().map(|(kind, step)| {
            let was_hit = PROXMOX.suffer(kind, step, setup);
            check();
            was_hit
        });
        report("setup", &steps, &hits.collect::<Vec<_>>());
    });
}
