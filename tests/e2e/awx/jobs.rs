//! Real jobs, on a guest that only the jump host can reach.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_tests::ansible::{NEWEST, OLDEST};
use pvelink_tests::{Outcome, Run, lab, wait_until};
use serde_json::{Value, json};

use super::runner::{Job, Login};
use super::{JUMP_INSIDE, Site, lines};
use crate::ssh::PASSWORD_HASH;

#[track_caller]
fn says(outcome: Outcome, status: i32, words: &str) {
    let outcome = outcome.exits(status);
    assert!(outcome.stdout.contains(words), "no `{words}` from {outcome}");
}

/// Ansible's status when a host is unreachable.
const UNREACHABLE: i32 = 4;

fn logins(site: &Site, host: &str, method: &str) -> usize {
    let log = fs::read_to_string(site.path(host).join("log")).unwrap();
    log.matches(&format!("Accepted {method} ")).count()
}

#[test]
fn needs_root_a_job_passes_the_jump_host_and_fails_on_a_wrong_key_at_either_hop() {
    lab(&["--guests", "1"], |lab| {
        let mut site = Site::new(lab);
        let (template, server) = (site.deploy(), site.serve(200, "web"));
        fs::write("/etc/shadow", format!("root:{PASSWORD_HASH}:20000::::::\n")).unwrap();
        site.sync(&["--job-template", "deploy"]).succeeds();
        let job = |site: &Site, ansible, login| {
            Job::new(site, ansible, login).of_template(site, template).playbook()
        };
        says(Job::new(&site, OLDEST, Login::Key).playbook(), UNREACHABLE, "Connection refused");

        let success = format!("\"user 1000 came from {JUMP_INSIDE}.\"");
        says(job(&site, NEWEST, Login::Key), 0, &success);
        says(job(&site, OLDEST, Login::Password), 0, &success);
        assert!(logins(&site, "200", "publickey") > 0 && logins(&site, "200", "password") > 0);

        server.stop();
        let impostor = site.serve(200, "impostor");
        // Each release of Ansible has its own words and status for a password that it withholds.
        let withheld = job(&site, NEWEST, Login::Password);
        assert!(withheld.status != Some(0) && !withheld.stdout.contains(&success), "{withheld}");
        let visits = || fs::read_to_string(site.path("200/log")).unwrap();
        wait_until("the impostor logs the visit", || visits().contains("[preauth]"));
        assert!(!visits().contains("password"), "{}", visits());
        says(job(&site, OLDEST, Login::Key), UNREACHABLE, "Host key verification failed");
        assert_eq!(logins(&site, "200", "publickey") + logins(&site, "200", "password"), 0);

        impostor.stop();
        let _server = site.serve(200, "web");
        site.change_jump_host_key();
        says(job(&site, OLDEST, Login::Key), UNREACHABLE, "UNREACHABLE!");
        let log = || fs::read_to_string(site.path("jump/log")).unwrap();
        wait_until("the jump host logs the visit", || log().contains("[preauth]"));
        assert!(!log().contains("Accepted"), "{}", log());
    });
}

#[test]
fn needs_root_kubernetes_accepts_the_secret_and_the_pod_in_which_ad_hoc_commands_work() {
    lab(&["--guests", "1"], |lab| {
        let site = Site::new(lab);
        let kubernetes = Kubernetes::start(&site);
        let server = site.serve(200, "web");
        let sync =
            |namespace| site.sync(&["--container-group", "pvelink", "--namespace", namespace]);
        assert_eq!(sync("awx").arg("--dry-run").succeeds().stdout, "");
        let first = sync("awx").succeeds().stderr;
        assert!(
            first.ends_with(
                "+ container group 'pvelink'\n~ inventory 'proxmox': runs in the container group\n"
            ),
            "{first}"
        );
        let moved = sync("jobs").succeeds();
        assert_eq!(lines(&moved.stderr), ["~ container group 'pvelink'"]);
        let group = site.get("inventories/1/instance_groups/")["results"][0].take();
        let spec = group["pod_spec_override"].as_str().unwrap();

        kubernetes.wait();
        kubernetes.post("namespaces", r#"{"metadata": {"name": "jobs"}}"#);
        kubernetes.post("namespaces/jobs/serviceaccounts", r#"{"metadata": {"name": "default"}}"#);
        let secret = kubernetes.post("namespaces/jobs/secrets", &moved.stdout);
        let named = spec.replace("\nmetadata:\n", "\nmetadata:\n  name: automation-job-1\n");
        let pod = kubernetes.post("namespaces/jobs/pods", &named);
        assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], secret["metadata"]["name"]);

        says(in_pod(&site, &pod, &secret).ad_hoc(), 0, &format!("came from {JUMP_INSIDE} "));
        server.stop();
        let impostor = site.serve(200, "impostor");
        says(in_pod(&site, &pod, &secret).ad_hoc(), UNREACHABLE, "Host key verification failed");
        impostor.stop();

        let adapted = json!({"pod_spec_override": spec.replace("100Mi", "1Gi")});
        site.awx.call("PATCH", &format!("instance_groups/{}/", group["id"]), &adapted);
        site.writes();
        assert_eq!((sync("jobs").succeeds().stdout, site.writes()), (moved.stdout, vec![]));
        let foreign = "AWX has an instance group 'default' that is not pvelink's";
        site.refuses(&mut site.sync(&["--container-group", "default"]), 1, foreign);
    });
}

/// A job with the variables and mounts that a kubelet would make of the stored objects.
fn in_pod(site: &Site, pod: &Value, secret: &Value) -> Job {
    let (container, volume) = (&pod["spec"]["containers"][0], site.path("volume"));
    let mode = pod["spec"]["volumes"][0]["secret"]["defaultMode"].as_u64().unwrap();
    fs::create_dir_all(&volume).unwrap();
    for (name, data) in secret["data"].as_object().unwrap() {
        fs::write(volume.join(name), STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        let mode = fs::Permissions::from_mode(mode.try_into().unwrap());
        fs::set_permissions(volume.join(name), mode).unwrap();
    }
    let mut job = Job::new(site, OLDEST, Login::Key);
    for variable in container["env"].as_array().unwrap() {
        job.environment[variable["name"].as_str().unwrap()] = variable["value"].clone();
    }
    // The image's own config.
    job.mounts += "mount -t tmpfs -o mode=755 tmpfs /etc/ssh; mkdir /etc/ssh/ssh_config.d\n\
                   echo 'Include /etc/ssh/ssh_config.d/*.conf' >/etc/ssh/ssh_config\n";
    for mount in container["volumeMounts"].as_array().unwrap() {
        let (target, file) = (mount["mountPath"].as_str().unwrap(), mount["subPath"].as_str());
        let (make, source) =
            file.map_or(("mkdir -p", volume.clone()), |it| ("touch", volume.join(it)));
        writeln!(job.mounts, "{make} {target}; mount --bind {} {target}", source.display())
            .unwrap();
    }
    job
}

/// A real API server on the workstation's loopback. It ends with the lab.
struct Kubernetes<'a>(&'a Site<'a>);

impl<'a> Kubernetes<'a> {
    fn start(site: &'a Site) -> Self {
        let script = "
            echo lab,admin,1,system:masters >tokens.csv
            ssh-keygen -q -t ecdsa -m PEM -N '' -f sa.key
            etcd --data-dir etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
              --advertise-client-urls http://127.0.0.1:2379 >etcd.log 2>&1 &
            while :; do
              kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 \
                --advertise-address 127.0.0.1 --endpoint-reconciler-type none --cert-dir certs \
                --token-auth-file tokens.csv --service-cluster-ip-range 10.96.0.0/24 \
                --service-account-key-file sa.key --service-account-signing-key-file sa.key \
                --service-account-issuer https://localhost || sleep 1
            done >kubernetes.log 2>&1 &";
        for program in ["etcd", "kube-apiserver"] {
            Command::new(program).arg("--version").succeeds();
        }
        // The server gives up if etcd is slow to start, hence the loop.
        Command::new("sh").args(["-ec", script]).current_dir(site.folder.path()).succeeds();
        Self(site)
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--oauth2-bearer", "lab"]);
        curl.arg("--cacert").arg(self.0.path("certs/apiserver.crt"));
        curl.arg(format!("https://127.0.0.1:6443/{path}"));
        curl
    }

    fn wait(&self) {
        wait_until("Kubernetes is ready", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            self.curl("readyz").outcome().status == Some(0)
        });
    }

    /// Returns the object as it was stored. An unknown field is an error.
    #[track_caller]
    fn post(&self, path: &str, manifest: &str) -> Value {
        let mut curl = self.curl(&format!("api/v1/{path}?fieldValidation=Strict"));
        curl.args(["--header", "Content-Type: application/yaml", "--data-binary", "@-"]);
        curl.begin_with(manifest).outcome().exits(0).json()
    }
}
