//! How far the token of `setup` reaches, as Proxmox itself enforces it.

use pvelink_api::{Call, Cause};

use super::site::on_proxmox;

#[test]
fn the_token_commands_guests_that_others_made_and_nothing_of_the_host() {
    on_proxmox(|site| {
        let (storage, user) = (site.disk_storage(), site.user(&site.name));
        let make = |vmid| site.create(vmid).with("scsi0", format!("{storage}:1"));
        let theirs = site.make_vm(&site.api, make).unwrap();
        site.set_up(&[]);
        let holder = site.holder();
        let run = |call| site.run(&holder, call);
        let set = |key, value: &str| Call::put(site.vm_path(theirs, "/config")).with(key, value);
        let grant = |path: &str, role: &str| {
            Call::put("/access/acl").with("path", path).with("roles", role).with("users", &user)
        };
        let (own_role, guest) = (format!("Link.{}", site.name), format!("/vms/{theirs}"));

        for call in [
            Call::post(format!("/nodes/{}/termproxy", site.node)),
            Call::post("/access/users").with("userid", format!("{}-2@pve", site.name)),
            Call::post(format!("/access/users/{user}/token/more")),
            Call::put("/storage/local").flag("disable", false),
            grant("/", &own_role),
        ] {
            assert_eq!(run(call).err().and_then(|error| error.cause()), Some(Cause::Denied));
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
        // Proxmox looks for the script before it looks at the login.
        let script = format!("/var/lib/vz/snippets/{}.sh", site.name);
        site.shell(&format!("install -D /dev/null {script}"));
        let hooked = run(set("hookscript", &script.replace("/var/lib/vz/", "local:")));
        site.shell(&format!("rm {script}"));
        let error = hooked.unwrap_err().to_string();
        assert!(error.contains("only root can set 'hookscript'"), "{error}");

        run(set("ciuser", "me").with("cipassword", "mine")).unwrap();
        run(set("net0", "virtio,bridge=vmbr0,tag=20,link_down=1")).unwrap();
        run(grant(&guest, &own_role)).unwrap();
        site.make_vm(&holder, |vmid| {
            Call::post(site.vm_path(theirs, "/clone")).with("newid", vmid)
        })
        .unwrap();
        let has_disk = || {
            let volumes = format!("/nodes/{}/storage/{storage}/content", site.node);
            site.call(Call::get(volumes)).to_string().contains(&format!("vm-{theirs}-disk-"))
        };
        assert!(has_disk());
        run(Call::delete(site.vm_path(theirs, ""))).unwrap();
        assert!(!has_disk());
    });
}
