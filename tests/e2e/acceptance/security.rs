//! Tests what Proxmox itself allows and denies to the token that `setup` creates.

use pvelink_api::{ApiCall, RefusalCause};

use super::test_cluster::on_proxmox;

#[test]
fn the_token_can_manage_any_guest_but_not_the_host() {
    on_proxmox(|cluster| {
        let (storage, user) = (cluster.disk_storage(), cluster.create_user(&cluster.name));
        let make = |vmid| cluster.create_vm_call(vmid).with("scsi0", format!("{storage}:1"));
        let theirs = cluster.make_vm(&cluster.api, make).unwrap();
        cluster.set_up(&[]);
        let client = cluster.setup_token_client();
        let run = |call| cluster.run(&client, call);
        let set =
            |key, value: &str| ApiCall::put(cluster.vm_path(theirs, "/config")).with(key, value);
        let grant = |path: &str, role: &str| {
            ApiCall::put("/access/acl").with("path", path).with("roles", role).with("users", &user)
        };
        let (own_role, guest) = (format!("Link.{}", cluster.name), format!("/vms/{theirs}"));

        for call in [
            ApiCall::post(format!("/nodes/{}/termproxy", cluster.node)),
            ApiCall::post("/access/users").with("userid", format!("{}-2@pve", cluster.name)),
            ApiCall::post(format!("/access/users/{user}/token/more")),
            ApiCall::put("/storage/local").flag("disable", false),
            grant("/", &own_role),
        ] {
            assert_eq!(run(call).err().and_then(|error| error.cause()), Some(RefusalCause::Denied));
        }
        for (call, refusal) in [
            (set("args", "-no-reboot"), "only root can set"),
            (set("usb0", "host=1234:5678"), "only root can set"),
            (set("scsi1", "/dev/null"), "Only root can pass arbitrary filesystem paths"),
            (grant(&guest, "Administrator"), "Cannot add role 'Administrator'"),
        ] {
            let error = run(call).expect_err(refusal).to_string();
            assert!(error.contains(refusal), "{error}");
        }
        // Proxmox checks that the hook script exists before it checks permissions.
        let script = format!("/var/lib/vz/snippets/{}.sh", cluster.name);
        cluster.shell(&format!("install -D /dev/null {script}"));
        let hooked = run(set("hookscript", &script.replace("/var/lib/vz/", "local:")));
        cluster.shell(&format!("rm {script}"));
        let error = hooked.unwrap_err().to_string();
        assert!(error.contains("only root can set 'hookscript'"), "{error}");

        run(set("ciuser", "me").with("cipassword", "mine")).unwrap();
        run(set("net0", "virtio,bridge=vmbr0,tag=20,link_down=1")).unwrap();
        run(grant(&guest, &own_role)).unwrap();
        cluster
            .make_vm(&client, |vmid| {
                ApiCall::post(cluster.vm_path(theirs, "/clone")).with("newid", vmid)
            })
            .unwrap();
        let has_disk = || {
            let volumes = format!("/nodes/{}/storage/{storage}/content", cluster.node);
            cluster.call(ApiCall::get(volumes)).to_string().contains(&format!("vm-{theirs}-disk-"))
        };
        assert!(has_disk());
        run(ApiCall::delete(cluster.vm_path(theirs, ""))).unwrap();
        assert!(!has_disk());
    });
}
