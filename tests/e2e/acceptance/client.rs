//! The API client against a whole Proxmox.

use std::time::Duration;

use pvelink_api::http::Server;
use pvelink_api::{Agent, Call, Cause, Client, Credentials, Error, Token, Trust};
use pvelink_model::{GuestKind, Status};
use serde_json::Value;

use super::site::{on_proxmox, run_no_agent};

#[test]
fn a_node_is_trusted_by_the_fingerprint_that_it_lists_and_by_no_other() {
    on_proxmox(|site| {
        let version = |trust| {
            let server = Server { origin: site.settings.servers[0].origin.clone(), trust };
            site.wait(Client::new(vec![server], site.api.credentials().clone()).version())
        };
        let listed =
            site.wait(site.api.nodes()).unwrap().into_iter().filter_map(|node| node.fingerprint);
        assert_eq!(version(listed.map(Trust::Fingerprint).collect()).unwrap().major(), site.major);
        let other = Trust::Fingerprint("00".repeat(32).parse().unwrap());
        assert!(matches!(version(vec![other]), Err(Error::Unreachable(_))));
    });
}

#[test]
fn a_password_login_writes_and_renews_its_ticket() {
    on_proxmox(|site| {
        let password = format!("p&ss wörd+{}", site.name);
        let user = site.user(&password);
        let log_in = |password: &str| {
            site.client(Credentials::Password {
                user: user.parse().unwrap(),
                password: password.into(),
                otp: None,
            })
        };
        let client = log_in(&password);
        let path = format!("/access/users/{user}/token/own");
        site.wait(client.call::<Value>(Call::post(&path))).unwrap();
        site.wait(client.renew_ticket()).unwrap();
        site.wait(client.call::<()>(Call::delete(&path))).unwrap();
        assert!(matches!(site.wait(log_in("wrong").version()), Err(Error::NotAccepted(_))));
    });
}

#[test]
fn each_kind_of_refusal_is_told_apart() {
    on_proxmox(|site| {
        let user = site.user(&site.name);
        let token = site.token(&user, "none");
        let vmid = site.make_vm(&site.api, |vmid| site.create(vmid)).unwrap();
        let free = site.wait(site.api.next_vmid()).unwrap();
        let config = || Call::put(site.vm_path(vmid, "/config"));
        for (call, cause) in [
            (Call::get(site.vm_path(free, "/config")), Cause::Missing),
            (Call::get(format!("/access/users/{user}/token/other")), Cause::Missing),
            (Call::post("/access/users").with("userid", &user), Cause::Exists),
            (Call::post(format!("/access/users/{user}/token/none")), Cause::Exists),
            (site.create(vmid), Cause::Exists),
            (config().with("name", "new_vm"), Cause::BadParameter),
            (config().with("cores", 2).with("digest", "0".repeat(40)), Cause::Changed),
            (config().with("args", "-S"), Cause::Denied),
        ] {
            let error = site.run(&site.api, call).unwrap_err();
            assert_eq!(error.cause(), Some(cause), "{error}");
        }

        let powerless = site.client(Credentials::Token(token.clone()));
        let Err(Error::Refused(refusal)) =
            site.wait(powerless.current_config(&site.node, GuestKind::Qemu, vmid))
        else {
            panic!("not refused")
        };
        assert_eq!(refusal.missing_privilege(), Some((&*format!("/vms/{vmid}"), "VM.Audit")));
        assert_eq!(
            site.wait(powerless.agent_interfaces(&site.node, vmid)).unwrap(),
            Agent::Refused
        );
        assert_eq!(site.wait(powerless.guests()).unwrap(), []);
        assert_eq!(site.wait(powerless.ipam_allocations()).unwrap(), []);
        assert!(site.wait(powerless.permissions()).unwrap().is_empty());

        let wrong = site.client(Credentials::Token(Token { secret: "0000".into(), ..token }));
        assert!(matches!(site.wait(wrong.version()), Err(Error::NotAccepted(_))));
    });
}

#[test]
fn a_vm_is_listed_as_it_is_from_its_first_moment() {
    on_proxmox(|site| {
        let pool = site.pool();
        let vmid = site
            .make_vm(&site.api, |vmid| site.create(vmid).with("pool", pool).with("tags", "a,b"))
            .unwrap();
        let listed = || {
            site.wait(site.api.guests())
                .unwrap()
                .into_iter()
                .find(|listed| listed.guest.vmid == vmid)
                .unwrap()
        };
        let agent = || site.wait(site.api.agent_interfaces(&site.node, vmid)).unwrap();
        let change = |key, value| {
            site.run(&site.api, Call::put(site.vm_path(vmid, "/config")).with(key, value)).unwrap()
        };

        let new = listed();
        assert_eq!(
            (new.guest.name.as_deref(), new.guest.pool, new.status),
            (Some(pool), pool.parse().ok(), Status::Stopped)
        );
        assert_eq!(new.guest.tags, ["a", "b"]);
        assert_eq!(agent(), Agent::NotConfigured);
        change("agent", "1");
        run_no_agent(vmid);
        assert_eq!(agent(), Agent::NotRunning);

        site.run(&site.api, Call::post(site.vm_path(vmid, "/status/start"))).unwrap();
        assert_eq!((listed().status, agent()), (Status::Running, Agent::NoAnswer));
        change("memory", "128");
        let running =
            site.wait(site.api.current_config(&site.node, GuestKind::Qemu, vmid)).unwrap();
        assert_eq!([&running["memory"], &running["kvm"]], ["64", "0"]);
    });
}

#[test]
fn a_task_that_fails_after_its_200_is_an_error() {
    on_proxmox(|site| {
        let vmid = site.make_vm(&site.api, |vmid| site.create(vmid)).unwrap();
        let resize =
            Call::put(site.vm_path(vmid, "/resize")).with("disk", "scsi0").with("size", "2G");
        let Err(Error::Task(failure)) = site.run(&site.api, resize) else {
            panic!("no failed task")
        };
        assert_eq!(
            (failure.upid.kind(), failure.message.as_str()),
            ("resize", "disk 'scsi0' does not exist")
        );
    });
}

#[test]
fn connections_that_proxmox_closes_cause_no_error() {
    on_proxmox(|site| {
        // It closes one after 100 requests, and one that has been idle for 5 s.
        for round in 0..112 {
            if round == 110 {
                std::thread::sleep(Duration::from_millis(5500));
            }
            assert_eq!(site.wait(site.api.version()).unwrap().major(), site.major);
        }
    });
}
