//! Tests the API client against a complete Proxmox.

use std::time::Duration;

use pvelink_api::http::HttpServer;
use pvelink_api::{
    AgentReply, ApiCall, ApiError, ApiToken, Client, Credentials, RefusalCause, TlsTrust,
};
use pvelink_model::{GuestKind, GuestStatus};
use serde_json::Value;

use super::test_cluster::{disable_lab_agent, on_proxmox};

#[test]
fn a_node_is_trusted_only_with_the_fingerprint_that_it_lists() {
    on_proxmox(|cluster| {
        let version = |trust| {
            let server = HttpServer { trust, ..cluster.settings.servers[0].clone() };
            cluster.block_on(Client::new(vec![server], cluster.api.credentials().clone()).version())
        };
        let listed = cluster
            .block_on(cluster.api.nodes())
            .unwrap()
            .into_iter()
            .filter_map(|node| node.fingerprint);
        assert_eq!(
            version(listed.map(TlsTrust::Fingerprint).collect()).unwrap().major(),
            cluster.major
        );
        let other = TlsTrust::Fingerprint("00".repeat(32).parse().unwrap());
        assert!(matches!(version(vec![other]), Err(ApiError::Unreachable(_))));
    });
}

#[test]
fn a_password_login_writes_and_renews_its_ticket() {
    on_proxmox(|cluster| {
        let password = format!("p&ss wörd+{}", cluster.name);
        let user = cluster.create_user(&password);
        let log_in = |password: &str| {
            cluster.client(Credentials::Password {
                user: user.parse().unwrap(),
                password: password.into(),
                otp: None,
            })
        };
        let client = log_in(&password);
        let path = format!("/access/users/{user}/token/own");
        cluster.block_on(client.call::<Value>(ApiCall::post(&path))).unwrap();
        cluster.block_on(client.renew_ticket()).unwrap();
        cluster.block_on(client.call::<()>(ApiCall::delete(&path))).unwrap();
        assert!(matches!(
            cluster.block_on(log_in("wrong").version()),
            Err(ApiError::NotAccepted(_))
        ));
    });
}

#[test]
fn each_kind_of_api_error_gets_its_own_cause() {
    on_proxmox(|cluster| {
        let user = cluster.create_user(&cluster.name);
        let token = cluster.create_token(&user, "none");
        let vmid = cluster.make_vm(&cluster.api, |vmid| cluster.create_vm_call(vmid)).unwrap();
        let free = cluster.block_on(cluster.api.next_vmid()).unwrap();
        let config = || ApiCall::put(cluster.vm_path(vmid, "/config"));
        for (call, cause) in [
            (ApiCall::get(cluster.vm_path(free, "/config")), RefusalCause::Missing),
            (ApiCall::get(format!("/access/users/{user}/token/other")), RefusalCause::Missing),
            (ApiCall::post("/access/users").with("userid", &user), RefusalCause::Exists),
            (ApiCall::post(format!("/access/users/{user}/token/none")), RefusalCause::Exists),
            (cluster.create_vm_call(vmid), RefusalCause::Exists),
            (config().with("name", "new_vm"), RefusalCause::BadParameter),
            (config().with("cores", 2).with("digest", "0".repeat(40)), RefusalCause::Changed),
            (config().with("args", "-S"), RefusalCause::Denied),
        ] {
            let error = cluster.run(&cluster.api, call).unwrap_err();
            assert_eq!(error.cause(), Some(cause), "{error}");
        }

        let unprivileged = cluster.client(Credentials::Token(token.clone()));
        let Err(ApiError::Refused(refusal)) =
            cluster.block_on(unprivileged.current_config(&cluster.node, GuestKind::Qemu, vmid))
        else {
            panic!("not refused")
        };
        assert_eq!(refusal.missing_privilege(), Some((&*format!("/vms/{vmid}"), "VM.Audit")));
        assert_eq!(
            cluster.block_on(unprivileged.agent_interfaces(&cluster.node, vmid)).unwrap(),
            AgentReply::Refused
        );
        assert_eq!(cluster.block_on(unprivileged.guests()).unwrap(), []);
        assert_eq!(cluster.block_on(unprivileged.ipam_allocations()).unwrap(), []);
        assert!(cluster.block_on(unprivileged.permissions()).unwrap().is_empty());

        let wrong = cluster.client(Credentials::Token(ApiToken { secret: "0000".into(), ..token }));
        assert!(matches!(cluster.block_on(wrong.version()), Err(ApiError::NotAccepted(_))));
    });
}

#[test]
fn a_new_vm_is_listed_at_once_with_its_current_status() {
    on_proxmox(|cluster| {
        let pool = cluster.create_pool();
        let vmid = cluster
            .make_vm(&cluster.api, |vmid| {
                cluster.create_vm_call(vmid).with("pool", pool).with("tags", "a,b")
            })
            .unwrap();
        let listed = || {
            cluster
                .block_on(cluster.api.guests())
                .unwrap()
                .into_iter()
                .find(|listed| listed.guest.vmid == vmid)
                .unwrap()
        };
        let agent = || cluster.block_on(cluster.api.agent_interfaces(&cluster.node, vmid)).unwrap();
        let change = |key, value| {
            cluster
                .run(&cluster.api, ApiCall::put(cluster.vm_path(vmid, "/config")).with(key, value))
                .unwrap()
        };

        let new = listed();
        assert_eq!(
            (new.guest.name.as_deref(), new.guest.pool, new.status),
            (Some(pool), pool.parse().ok(), GuestStatus::Stopped)
        );
        assert_eq!(new.guest.tags, ["a", "b"]);
        assert_eq!(agent(), AgentReply::NotConfigured);
        change("agent", "1");
        disable_lab_agent(vmid);
        assert_eq!(agent(), AgentReply::NotRunning);

        cluster.run(&cluster.api, ApiCall::post(cluster.vm_path(vmid, "/status/start"))).unwrap();
        assert_eq!((listed().status, agent()), (GuestStatus::Running, AgentReply::NoAnswer));
        change("memory", "128");
        let running = cluster
            .block_on(cluster.api.current_config(&cluster.node, GuestKind::Qemu, vmid))
            .unwrap();
        assert_eq!([&running["memory"], &running["kvm"]], ["64", "0"]);
    });
}

#[test]
fn a_task_that_fails_after_http_200_is_an_error() {
    on_proxmox(|cluster| {
        let vmid = cluster.make_vm(&cluster.api, |vmid| cluster.create_vm_call(vmid)).unwrap();
        let resize =
            ApiCall::put(cluster.vm_path(vmid, "/resize")).with("disk", "scsi0").with("size", "2G");
        let Err(ApiError::Task(failure)) = cluster.run(&cluster.api, resize) else {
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
    on_proxmox(|cluster| {
        // Proxmox closes a connection after 100 requests, or when it has been idle for 5 s.
        for round in 0..112 {
            if round == 110 {
                std::thread::sleep(Duration::from_millis(5500));
            }
            assert_eq!(cluster.block_on(cluster.api.version()).unwrap().major(), cluster.major);
        }
    });
}
