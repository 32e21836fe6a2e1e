//! Tests `pvesh`, `pveum` and `pvesm`. The expected text is what the real tools print.

use pvelink_lab_api::PveRelease::Nine;

use crate::client::TestPve;

fn outcome(pve: &TestPve, line: &str) -> (u8, String, String) {
    let output = pve.api.run(&line.split(' ').collect::<Vec<_>>());
    (output.code, output.stdout, output.stderr)
}

#[test]
fn options_take_one_dash_or_two_and_any_unique_prefix() {
    let pve = TestPve::start(Nine);
    pve.run("pveum role add Read -priv VM.Audit --privs=Sys.Audit");
    pve.run("pveum role mod Read --append --privs Pool.Audit");
    pve.run("pveum useradd ann@pve --Comment a:ü --enable no");
    pve.run("pveum user token add ann@pve tf --privsep");
    pve.run("pveum aclmod / -user ann@pve -token ann@pve!tf -role Read");
    let expected = "user:ann@pve:0:0::::a%3A%C3%BC::\ntoken:ann@pve!tf:0:1::\n\
        user:root@pam:1:0::::::\ntoken:root@pam!lab:0:0::\n\n\npool:lab::::\n\n\
        role:Read:Pool.Audit,Sys.Audit,VM.Audit:\n\nacl:1:/:ann@pve,ann@pve!tf:Read:\n";
    assert_eq!(pve.read("user.cfg"), expected);
}

#[test]
fn failures_are_plain_text_with_perls_exit_codes() {
    let usage = "pveum user add <userid> [OPTIONS]\n";
    let cases = [
        ("pvesh get /nope", 1, "No 'get' handler defined for '/nope'\n".into()),
        (
            "pvesh delete /access/roles/No --output-format json",
            255,
            "delete role failed: role 'No' does not exist\n".into(),
        ),
        (
            "pveum user add root@pam",
            2,
            "create user failed: user 'root@pam' already exists\n".into(),
        ),
        ("pveum user add", 255, format!("400 not enough arguments\n{usage}")),
        (
            "pveum user add a@pve --output-format json",
            255,
            format!("Unknown option: output-format\n400 unable to parse option\n{usage}"),
        ),
        (
            "pveum user add a@pve --e 1",
            255,
            format!(
                "Option e is ambiguous (email, enable, expire)\n400 unable to parse option\n{usage}"
            ),
        ),
        (
            "pveum user add norealm",
            255,
            format!(
                "400 Parameter verification failed.\n\
             userid: invalid format - value 'norealm' does not look like a valid user name\n\n{usage}"
            ),
        ),
    ];
    let pve = TestPve::start(Nine);
    for (line, code, stderr) in cases {
        assert_eq!(outcome(&pve, line), (code, String::new(), stderr), "{line}");
    }
}

#[test]
fn pvesh_prints_bare_data_and_nothing_for_no_result() {
    let pve = TestPve::start(Nine);
    assert_eq!(pve.run("pvesh create /pools --poolid web --output-format json"), "");
    assert_eq!(
        pve.run("pvesh get /pools --output-format json"),
        "[{\"poolid\":\"lab\"},{\"poolid\":\"web\"}]\n"
    );
    assert_eq!(pve.run("pvesh get /cluster/nextid"), "100\n");
}

#[test]
fn a_grant_to_a_removed_token_warns_until_the_next_write() {
    let pve = TestPve::start(Nine);
    pve.run("pveum acl modify / --roles PVEAuditor --tokens root@pam!lab");
    pve.run("pveum user token remove root@pam lab");
    let warning = "user config - ignore invalid acl token 'root@pam!lab'\n";
    assert_eq!(
        outcome(&pve, "pveum acl list --output-format json"),
        (0, "[]\n".into(), warning.into())
    );
    assert_eq!(outcome(&pve, "pveum pool add one").2, warning);
    assert_eq!(outcome(&pve, "pveum pool add two").2, "");
}

#[test]
fn a_list_is_a_table() {
    let table = "\
┌─────────┬─────────┬────────┬─────────┐
│ tokenid │ comment │ expire │ privsep │
╞═════════╪═════════╪════════╪═════════╡
│ lab     │         │      0 │ 0       │
└─────────┴─────────┴────────┴─────────┘
";
    assert_eq!(TestPve::start(Nine).run("pveum user token list root@pam"), table);
}

#[test]
fn pvesm_sets_only_the_content_that_a_storage_can_hold() {
    let pve = TestPve::start(Nine);
    assert_eq!(pve.run("pvesm set local --content snippets,iso"), "");
    pve.run("pvesm set local-lvm --content images,snippets");
    let content =
        |id: &str| pve.get(&format!("/nodes/pve/storage?storage={id}"))[0]["content"].clone();
    assert_eq!([content("local"), content("local-lvm")], ["iso,snippets", "images"]);
}

#[test]
fn writes_from_many_callers_at_once_are_all_kept() {
    let pve = &TestPve::start(Nine);
    std::thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || pve.add_token(&format!("root@pam t{number}")));
        }
    });
    assert_eq!(pve.get("/access/users/root@pam/token").as_array().unwrap().len(), 9);
    assert_eq!(pve.read("priv/token.cfg").lines().count(), 9);
}
