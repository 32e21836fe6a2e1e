//! The guest core against the stand-in API: rules that must hold for VMs and containers alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use pvelink_api::http::HttpServer;
use pvelink_api::{ApiToken, ApiUrl, Client, Credentials, ProxyConfig, TlsTrust};
use pvelink_cluster::guest::lxc::{
    ContainerIdentity, ContainerOrigin, ContainerSpec, DesiredMount, MountBacking,
};
use pvelink_cluster::guest::qemu::{DesiredValue, IdentifiedBy, VmIdentity, VmSpec};
use pvelink_cluster::guest::{
    GuestError, GuestIdentity, GuestPath, GuestProgress, GuestSpec, GuestState, Guests, StartHook,
};
use pvelink_lab_api::{Loopback, PveRelease};
use pvelink_tests::wait_until;

const UUID: &str = "00000000-0000-4000-8000-000000000001";
const MARK: &str = "pvelink has not finished creating this VM. Attempt 1";
const VM_FILE: &str = "nodes/pve/qemu-server/100.conf";

/// A cluster with the stopped VM 100 and the stopped container 101.
struct GuestFixture {
    cluster: Loopback,
    guests: Guests,
}

impl GuestFixture {
    fn new() -> Self {
        let cluster = Loopback::start(PveRelease::Nine).unwrap();
        let origin = cluster.url.parse::<ApiUrl>().unwrap().origin().clone();
        let server = HttpServer {
            origin,
            trust: vec![TlsTrust::Insecure],
            proxy_config: ProxyConfig::default(),
        };
        let (id, secret) = (cluster.token_id.parse().unwrap(), cluster.token_secret.clone().into());
        let api = Client::new(vec![server], Credentials::Token(ApiToken { id, secret }));
        let fixture = Self { cluster, guests: Guests::new(api, Duration::from_secs(60)) };
        fixture.define(VM_FILE, &format!("name: vm\nsmbios1: uuid={UUID}\n"));
        let container = "arch: amd64\nhostname: ct\nrootfs: vmdata:vm-101-disk-0,size=2G\n";
        fixture.define("nodes/pve/lxc/101.conf", container);
        fixture
    }

    fn define(&self, file: &str, config: &str) {
        std::fs::write(self.cluster.folder.join(file), config).unwrap();
        self.api("refresh");
    }

    /// Throws a switch of the stand-in.
    fn api(&self, line: &str) -> String {
        let words: Vec<_> = ["api"].into_iter().chain(line.split(' ')).collect();
        let output = self.cluster.run(&words);
        assert_eq!(output.code, 0, "{}", output.stderr);
        output.stdout
    }

    fn update<S: GuestSpec>(
        &self,
        identity: &S::Identity,
        wanted: &S,
        mut progress: GuestProgress<S::Identity>,
    ) -> Result<GuestState, GuestError> {
        block_on(self.guests.update(identity, wanted, &S::Previous::default(), &mut progress))
    }

    /// Starts a guest whose first start request is lost, and counts the calls of the start hook.
    fn count_hook_calls<S: GuestSpec>(&self, identity: &S::Identity, running: &S) -> u32 {
        self.api("fault drop --path */status/start");
        let calls = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&calls);
        let hook: StartHook = Box::new(move |guest| {
            assert!(!guest.running);
            counter.fetch_add(1, Ordering::Relaxed);
            Box::pin(async {})
        });
        let progress = GuestProgress { before_start: Some(hook), ..GuestProgress::default() };
        assert!(self.update(identity, running, progress).unwrap().running);
        calls.load(Ordering::Relaxed)
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> = std::sync::LazyLock::new(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
    });
    RUNTIME.block_on(Box::pin(work))
}

fn path(node: &str, vmid: u32) -> GuestPath {
    GuestPath { node: node.parse().unwrap(), vmid: vmid.try_into().unwrap() }
}

fn vm() -> VmIdentity {
    VmIdentity { path: path("pve", 100), by: IdentifiedBy::Uuid(UUID.into()) }
}

fn container() -> ContainerIdentity {
    ContainerIdentity::new(path("pve", 101), [].into_iter(), Some("ct"))
}

#[test]
fn the_start_hook_is_called_once_although_the_start_is_retried() {
    let fixture = GuestFixture::new();
    let running = ContainerSpec { running: Some(true), ..ContainerSpec::default() };
    assert_eq!(fixture.count_hook_calls(&vm(), &VmSpec::default()), 1);
    assert_eq!(fixture.count_hook_calls(&container(), &running), 1);
    assert_eq!(fixture.api("log").matches("/status/start").count(), 4);
}

#[test]
fn a_vm_that_takes_the_vmid_between_two_steps_is_not_started() {
    let fixture = GuestFixture::new();
    let settings = [("cores".to_owned(), DesiredValue::Whole("3".into()))].into();
    let wanted = VmSpec { settings, ..VmSpec::default() };
    fixture.api("fault hold --method GET --path */tasks/*");
    let outcome = std::thread::scope(|scope| {
        let update = scope.spawn(|| fixture.update(&vm(), &wanted, GuestProgress::default()));
        let config = || std::fs::read_to_string(fixture.cluster.folder.join(VM_FILE)).unwrap();
        wait_until("the first step is done", || {
            let config = config();
            config.contains("cores: 3") && !config.contains("PENDING")
        });
        fixture.define(VM_FILE, &config().replace(UUID, &UUID.replace('1', "2")));
        fixture.api("clear");
        update.join().unwrap()
    });
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "VM 100 has been removed, or its vmid now belongs to another guest"
    );
    assert_eq!(fixture.api("log").matches("/status/start").count(), 0);
}

#[test]
fn an_unfinished_container_on_another_node_is_not_duplicated_even_after_a_failed_resume() {
    let fixture = GuestFixture::new();
    let config = format!("#{MARK}\nhostname: web\nrootfs: vmdata:vm-102-disk-0,size=2G\n");
    fixture.define("nodes/pve2/lxc/102.conf", &config);
    let wanted = ContainerSpec {
        settings: [("hostname".into(), [(String::new(), "web".into())].into())].into(),
        node: "pve".parse().ok(),
        ..ContainerSpec::default()
    };
    let other_attempt = ContainerIdentity::from_mark(path("pve2", 102), &format!("{MARK}1"));
    let (guests, mut progress) = (&fixture.guests, GuestProgress::default());
    assert_eq!(block_on(guests.resume(&other_attempt, &wanted, &mut progress)).unwrap(), None);
    let created = block_on(guests.create(&ContainerOrigin::default(), &wanted, &mut progress));
    assert_eq!(
        created.unwrap_err().to_string().lines().next(),
        Some("container 102 on pve2 has the same host name, and is unfinished")
    );
}

#[test]
fn a_volume_is_attached_and_grown_in_one_update() {
    let fixture = GuestFixture::new();
    let mp0_after = |wanted: ContainerSpec| {
        let updated = fixture.update(&container(), &wanted, GuestProgress::default());
        updated.unwrap().get("mp0").map(str::to_owned)
    };
    let mounting = |backing, size: &str| {
        let (size, path) = (size.parse().ok(), Some("/data".into()));
        let mount = DesiredMount { backing, size, path, previous_key: None, options: [].into() };
        ContainerSpec { mounts: [("mp0".into(), mount)].into(), ..ContainerSpec::default() }
    };
    let allocated = mp0_after(mounting(MountBacking::Storage("vmdata".parse().unwrap()), "1G"));
    let volume = allocated.unwrap().split(',').next().unwrap().to_owned();
    let detach = ContainerSpec { removed: ["mp0".into()].into(), ..ContainerSpec::default() };
    assert_eq!(mp0_after(detach), None);
    assert_eq!(
        mp0_after(mounting(MountBacking::Named(volume.clone()), "3G")),
        Some(format!("{volume},mp=/data,size=3G"))
    );
}
