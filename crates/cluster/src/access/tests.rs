//! Tests of the rights, the plans and the key file, against a model of Proxmox.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use pvelink_api::access::{AclEntry, RoleEntry, UserEntry, UserToken};

use super::plan::{self, DesiredAccess};
use super::*;

fn ci() -> AccountName {
    "ci".parse().unwrap()
}

/// Applies a step as Proxmox would, and panics where Proxmox would refuse it.
fn perform(state: &mut AccessState, step: &AccessStep) {
    fn user<'a>(state: &'a mut AccessState, id: &str) -> &'a mut UserEntry {
        state.users.iter_mut().find(|user| user.id == id).expect("no such user")
    }
    match step.clone() {
        AccessStep::AddUser { user: id, comment } => {
            assert!(state.user(&id).is_none());
            state.users.push(UserEntry { id, comment, enabled: true, ..UserEntry::default() });
        }
        AccessStep::ModifyUser { user: id, comment } => user(state, &id).comment = comment,
        AccessStep::DeleteUser { user: id } => state.users.retain(|user| user.id != id),
        AccessStep::AddRole { role, privileges } | AccessStep::ModifyRole { role, privileges } => {
            assert_eq!(
                state.roles.iter().any(|other| other.id == role),
                matches!(step, AccessStep::ModifyRole { .. })
            );
            state.roles.retain(|other| other.id != role);
            state.roles.push(RoleEntry {
                id: role,
                privileges: privileges.split(',').map(Into::into).collect(),
            });
        }
        AccessStep::DeleteRole { role } => {
            state.roles.retain(|other| other.id != role);
            state.acls.retain(|acl| acl.role != role);
        }
        AccessStep::AddToken { user: id, token, comment } => {
            user(state, &id).tokens.push(UserToken {
                name: token,
                comment,
                ..UserToken::default()
            });
        }
        AccessStep::DeleteToken { user: id, token } => {
            user(state, &id).tokens.retain(|own| own.name != token);
        }
        AccessStep::AddAcl(acls) => {
            assert!(state.roles.iter().any(|role| role.id == acls[0].role));
            state.acls.extend(acls);
        }
        AccessStep::DeleteAcl(acls) => state.acls.retain(|acl| !acls.contains(acl)),
        AccessStep::ModifyToken { .. } => unreachable!("no plan has it"),
    }
}

/// The plan for `ci`, with a token if it has none or `rotate`.
fn plan_for(state: &AccessState, rights: &Rights, major: u32, rotate: bool) -> Vec<AccessStep> {
    plan::check_ownership(state, &ci()).unwrap();
    let kept = state.account(&ci()).map(|account| account.tokens).unwrap_or_default();
    let new = (rotate || kept.is_empty()).then(|| IssuedToken::next(&kept, 0xabc));
    let grants = rights.grants(major, &["local".to_owned()]);
    plan::grant(
        state,
        &DesiredAccess { name: &ci(), rights, grants: &grants, kept: &kept, new: new.as_ref() },
    )
}

fn set_up(state: &mut AccessState, options: &str, rotate: bool) {
    for step in plan_for(state, &options.parse().unwrap(), 9, rotate) {
        perform(state, &step);
    }
}

fn remove(state: &mut AccessState) -> Vec<String> {
    let (steps, kept) = plan::removal(state, &state.account(&ci()).unwrap());
    for step in &steps {
        perform(state, step);
    }
    kept
}

/// Everything in a state, in order.
fn contents(state: &AccessState) -> Vec<String> {
    let users = state.users.iter().map(|user| format!("{user:?}"));
    let roles = state.roles.iter().map(|role| format!("{role:?}"));
    let mut all: Vec<_> =
        users.chain(roles).chain(state.acls.iter().map(|acl| format!("{acl:?}"))).collect();
    all.sort();
    all
}

fn grants(options: &str, major: u32) -> Vec<String> {
    let show = |grant: RoleGrant| {
        let only = if grant.propagate { "" } else { " only" };
        format!("{}{only}: {}", grant.paths.join(" "), Vec::from_iter(grant.privileges).join(" "))
    };
    options
        .parse::<Rights>()
        .unwrap()
        .grants(major, &["local".to_owned()])
        .into_iter()
        .map(show)
        .collect()
}

#[test]
fn a_read_only_account_gets_the_agent_only_where_asking_it_is_harmless() {
    assert_eq!(grants("--read-only", 9), ["/: Pool.Audit SDN.Audit VM.Audit VM.GuestAgent.Audit"]);
    assert_eq!(grants("--read-only --pool lab", 8), ["/pool/lab: Pool.Audit VM.Audit"]);
    let with_agent: Rights = "--read-only --allow agent".parse().unwrap();
    assert_eq!([8, 9].map(|major| with_agent.contradiction(major).is_some()), [true, false]);
}

#[test]
fn extras_are_granted_no_wider_than_where_proxmox_checks_them() {
    assert_eq!(
        grants("--pool lab --template 9000 --allow ha --allow startup --allow delete-files", 9)
            [1..],
        [
            "/: Datastore.AllocateSpace Datastore.Audit SDN.Use",
            "/vms/9000: VM.Audit VM.Clone",
            "/ only: Sys.Audit Sys.Console Sys.Modify",
            "/storage/local: Datastore.Allocate Datastore.AllocateSpace Datastore.Audit",
        ]
    );
}

#[test]
fn leaving_options_out_never_widens_the_rights() {
    let earlier: Rights = "--read-only --pool lab".parse().unwrap();
    assert_eq!(earlier.clone().merged_with(&Rights::default()), earlier);
}

#[test]
fn a_user_or_role_that_only_shares_our_name_is_not_taken_over() {
    let user =
        UserEntry { id: "pvelink-ci@pve".into(), comment: "mine".into(), ..UserEntry::default() };
    let role = RoleEntry { id: "Link.ci.files".into(), privileges: [].into() };
    for state in [
        AccessState { users: vec![user], ..AccessState::default() },
        AccessState { roles: vec![role], ..AccessState::default() },
    ] {
        assert!(matches!(plan::check_ownership(&state, &ci()), Err(AccessError::NameTaken { .. })));
    }
}

#[test]
fn the_comments_of_a_user_and_a_token_keep_their_stored_format() {
    let of_user = "Made by pvelink setup --pool lab --template 9000 --allow delete-files";
    let of_token = "Made by pvelink setup. Kept in: exports; profile ci at host:/a_b_c_d";
    let token =
        UserToken { name: "k2-00000abc".into(), comment: of_token.into(), ..UserToken::default() };
    let (id, tokens) = ("pvelink-ci@pve".into(), vec![token]);
    let user = UserEntry { id, comment: of_user.into(), tokens, ..UserEntry::default() };
    let ServiceAccount { rights, tokens, .. } = ServiceAccount::of_user(&user).unwrap();

    assert_eq!(ServiceAccount::comment(&rights.unwrap()), of_user);
    assert_eq!((tokens[0].generation, tokens[0].comment().as_str()), (2, of_token));
    let location = IssuedToken::escape_location("profile ci at host:/a;b%c\u{fc}d");
    assert_eq!(tokens[0].locations, ["exports".to_owned(), location].into());
    let unsaved = IssuedToken::next(&tokens, 1);
    assert_eq!(unsaved.name, "k3-00000001");
    assert_eq!(unsaved.comment(), "Made by pvelink setup. Kept in: nothing yet");
}

fn by_hand(role: &str, subject: &str) -> AclEntry {
    AclEntry {
        path: "/vms/100".into(),
        role: role.into(),
        subject: subject.into(),
        propagate: true,
    }
}

#[test]
fn removal_leaves_a_role_and_a_user_that_something_else_depends_on() {
    let mut state = AccessState::default();
    set_up(&mut state, "", false);
    let theirs = vec![by_hand("Link.ci", "jo@pve"), by_hand("PVEAuditor", "pvelink-ci@pve")];
    state.acls.extend(theirs.clone());
    assert_eq!(remove(&mut state).len(), 2);
    assert_eq!((state.acls, state.roles.len(), state.users[0].tokens.len()), (theirs, 1, 0));
}

#[test]
fn a_rotation_carries_over_what_was_granted_by_hand() {
    let mut state = AccessState::default();
    set_up(&mut state, "", false);
    state.roles.push(RoleEntry { id: "Theirs".into(), privileges: [].into() });
    state.acls.push(by_hand("Theirs", "pvelink-ci@pve!k1-00000abc"));
    set_up(&mut state, "", true);
    assert!(state.acls.contains(&by_hand("Theirs", "pvelink-ci@pve!k2-00000abc")));
}

#[test]
fn only_the_accounts_own_lines_are_edited_and_added_options_stay() {
    let line = |front: &str, options: &str, key: &str, comment: &str| {
        format!(
            "{front}restrict,command=\"/var/lib/pvelink/pvelink-node --owner {options}\" ssh-ed25519 {key} {comment}"
        )
    };
    let old = line("from=\"192.0.2.1\",", "ci", "OLD", "pvelink:ci:k1-a");
    let others = [
        line("", "ci-2", "B", "pvelink:ci-2:k1-a"),
        line("# ", "ci", "C", "pvelink:ci:k1-b"),
        "ssh-ed25519 D pvelink:ci:k1-c".into(),
    ];
    let file = format!("{}\r\n{old}\r\n", others.join("\r\n"));
    let keys = BTreeMap::from([("k2-b".to_owned(), "ssh-ed25519 NEW".to_owned())]);
    let (prefix, scope) = (ci().key_prefix(), ci().scope(&"--read-only".parse().unwrap()));
    assert_eq!(
        key_file::edit(&file, &key_file::DesiredKeys { prefix, scope, keys }),
        key_file::KeyFileEdit {
            remove: vec![old],
            add: vec![line("from=\"192.0.2.1\",", "ci --read-only", "NEW", "pvelink:ci:k2-b")]
        }
    );
}

fn any_rights() -> impl Strategy<Value = Rights> {
    let options = vec![
        "--read-only",
        "--pool lab",
        "--template 9000",
        "--allow ha",
        "--allow startup",
        "--allow delete-files",
        "--allow agent",
    ];
    proptest::sample::subsequence(options, 0..=7)
        .prop_map(|options| options.join(" ").parse().unwrap())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), ..Config::default() })]

    #[test]
    fn however_runs_are_cut_short_the_next_ends_where_a_clean_one_does(
        earlier in proptest::collection::vec((any_rights(), 8..10_u32, 0..14_usize), 0..4),
        rights in any_rights(),
    ) {
        let (mut state, mut clean) = (AccessState::default(), AccessState::default());
        for (rights, major, cut) in earlier {
            for step in plan_for(&state, &rights, major, false).iter().take(cut) {
                perform(&mut state, step);
            }
        }
        set_up(&mut state, &rights.to_string(), false);
        set_up(&mut clean, &rights.to_string(), false);
        prop_assert_eq!(contents(&state), contents(&clean));
        prop_assert_eq!(plan_for(&state, &rights, 9, false), []);
        prop_assert_eq!(state.account(&ci()).unwrap().rights, Ok(rights));
    }

    #[test]
    fn a_removal_that_is_cut_short_and_run_again_leaves_nothing(rights in any_rights(), cut in 0..20_usize) {
        let mut state = AccessState::default();
        set_up(&mut state, &rights.to_string(), false);
        set_up(&mut state, &rights.to_string(), true);
        let (steps, _) = plan::removal(&state, &state.account(&ci()).unwrap());
        for step in &steps[..cut.min(steps.len() - 1)] {
            perform(&mut state, step);
        }
        prop_assert_eq!((remove(&mut state), contents(&state)), (vec![], vec![]));
    }
}
