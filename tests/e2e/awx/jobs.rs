//! Runs real Ansible jobs on a guest that only the jump host can reach.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pvelink_tests::ansible::{NEWEST, OLDEST};
use pvelink_tests::{Run, RunOutcome, lab, wait_until};
use serde_json::{Value, json};

use super::runner::{AwxJob, MachineCredential};
use super::{AwxFixture, JUMP_INSIDE, lines};
use crate::ssh::PASSWORD_HASH;

#[track_caller]
fn assert_prints(outcome: RunOutcome, status: i32, words: &str) {
    let outcome = outcome.exits(status);
    assert!(outcome.stdout.contains(words), "no `{words}` from {outcome}");
}

/// Ansible's status when a host is unreachable.
const UNREACHABLE: i32 = 4;

fn logins(fixture: &AwxFixture, host: &str, method: &str) -> usize {
    let log = fs::read_to_string(fixture.path(host).join("log")).unwrap();
    log.matches(&format!("Accepted {method} ")).count()
}

#[test]
fn needs_root_a_job_passes_the_jump_host_and_fails_on_a_wrong_key_at_either_hop() {
    lab(&["--guests", "1"], |lab| {
        let mut fixture = AwxFixture::new(lab);
        let (template, server) = (fixture.create_deploy_template(), fixture.start_sshd(200, "web"));
        fs::write("/etc/shadow", format!("root:{PASSWORD_HASH}:20000::::::\n")).unwrap();
        fixture.sync(&["--job-template", "deploy"]).succeeds();
        let job = |fixture: &AwxFixture, ansible, login| {
            AwxJob::new(fixture, ansible, login).of_template(fixture, template).playbook()
        };
        assert_prints(
            AwxJob::new(&fixture, OLDEST, MachineCredential::Key).playbook(),
            UNREACHABLE,
            "Connection refused",
        );

        let success = format!("\"user 1000 came from {JUMP_INSIDE}.\"");
        assert_prints(job(&fixture, NEWEST, MachineCredential::Key), 0, &success);
        assert_prints(job(&fixture, OLDEST, MachineCredential::Password), 0, &success);
        assert!(
            logins(&fixture, "200", "publickey") > 0 && logins(&fixture, "200", "password") > 0
        );

        server.stop();
        let impostor = fixture.start_sshd(200, "impostor");
        // Ansible must not send the password. The message and exit status differ between its
        // releases.
        let withheld = job(&fixture, NEWEST, MachineCredential::Password);
        assert!(withheld.status != Some(0) && !withheld.stdout.contains(&success), "{withheld}");
        let visits = || fs::read_to_string(fixture.path("200/log")).unwrap();
        wait_until("the impostor logs the visit", || visits().contains("[preauth]"));
        assert!(!visits().contains("password"), "{}", visits());
        assert_prints(
            job(&fixture, OLDEST, MachineCredential::Key),
            UNREACHABLE,
            "Host key verification failed",
        );
        assert_eq!(logins(&fixture, "200", "publickey") + logins(&fixture, "200", "password"), 0);

        impostor.stop();
        let _server = fixture.start_sshd(200, "web");
        fixture.change_jump_host_key();
        assert_prints(job(&fixture, OLDEST, MachineCredential::Key), UNREACHABLE, "UNREACHABLE!");
        let log = || fs::read_to_string(fixture.path("jump/log")).unwrap();
        wait_until("the jump host logs the visit", || log().contains("[preauth]"));
        assert!(!log().contains("Accepted"), "{}", log());
    });
}

#[test]
fn needs_root_kubernetes_accepts_the_secret_and_the_pod_in_which_ad_hoc_commands_work() {
    lab(&["--guests", "1"], |lab| {
        let fixture = AwxFixture::new(lab);
        let kubernetes = Kubernetes::start(&fixture);
        let server = fixture.start_sshd(200, "web");
        let sync =
            |namespace| fixture.sync(&["--container-group", "pvelink", "--namespace", namespace]);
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
        let group = fixture.get("inventories/1/instance_groups/")["results"][0].take();
        let spec = group["pod_spec_override"].as_str().unwrap();

        kubernetes.wait();
        kubernetes.post("namespaces", r#"{"metadata": {"name": "jobs"}}"#);
        kubernetes.post("namespaces/jobs/serviceaccounts", r#"{"metadata": {"name": "default"}}"#);
        let secret = kubernetes.post("namespaces/jobs/secrets", &moved.stdout);
        let named = spec.replace("\nmetadata:\n", "\nmetadata:\n  name: automation-job-1\n");
        let pod = kubernetes.post("namespaces/jobs/pods", &named);
        assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], secret["metadata"]["name"]);

        assert_prints(
            in_pod(&fixture, &pod, &secret).ad_hoc(),
            0,
            &format!("came from {JUMP_INSIDE} "),
        );
        server.stop();
        let impostor = fixture.start_sshd(200, "impostor");
        assert_prints(
            in_pod(&fixture, &pod, &secret).ad_hoc(),
            UNREACHABLE,
            "Host key verification failed",
        );
        impostor.stop();

        let adapted = json!({"pod_spec_override": spec.replace("100Mi", "1Gi")});
        fixture.awx.call("PATCH", &format!("instance_groups/{}/", group["id"]), &adapted);
        fixture.writes();
        assert_eq!((sync("jobs").succeeds().stdout, fixture.writes()), (moved.stdout, vec![]));
        let foreign = "AWX has an instance group 'default' that is not pvelink's";
        fixture.refuses(&mut fixture.sync(&["--container-group", "default"]), 1, foreign);
    });
}

/// A job with the variables and mounts that a kubelet would derive from `pod` and `secret`.
fn in_pod(fixture: &AwxFixture, pod: &Value, secret: &Value) -> AwxJob {
    let (container, volume) = (&pod["spec"]["containers"][0], fixture.path("volume"));
    let mode = pod["spec"]["volumes"][0]["secret"]["defaultMode"].as_u64().unwrap();
    fs::create_dir_all(&volume).unwrap();
    for (name, data) in secret["data"].as_object().unwrap() {
        fs::write(volume.join(name), STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        let mode = fs::Permissions::from_mode(mode.try_into().unwrap());
        fs::set_permissions(volume.join(name), mode).unwrap();
    }
    let mut job = AwxJob::new(fixture, OLDEST, MachineCredential::Key);
    for variable in container["env"].as_array().unwrap() {
        job.environment[variable["name"].as_str().unwrap()] = variable["value"].clone();
    }
    // This imitates the SSH config in the job's container image.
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

/// A real Kubernetes API server on the workstation's loopback. It stops with the lab.
struct Kubernetes<'a>(&'a AwxFixture<'a>);

impl<'a> Kubernetes<'a> {
    fn start(fixture: &'a AwxFixture) -> Self {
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
        Command::new("sh").args(["-ec", script]).current_dir(fixture.folder.path()).succeeds();
        Self(fixture)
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
