//! `pvelink template`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use indicatif::{ProgressBar, ProgressStyle};
use pvelink_cluster::files::{Expected, Watcher};
use pvelink_cluster::snippet::{self, Snippets};
use pvelink_cluster::template::{
    Agent, Error, Image, Listed, Made, Name, Placement, Plan, Recipe, Setting, Settings, Templates,
    differences,
};
use pvelink_model::text::{excerpt, listed, printable};
use pvelink_model::{DiskSize, NodeName, PoolName, Slot, StorageId, Vmid};
use tokio::signal::unix::{SignalKind, signal};

use crate::connection::Connection;
use crate::{NODE_PROGRAM, Outcome, Usage, terminal};

/// How long one task may take. The longest is a node's download.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// Make templates from cloud images, and list them
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  pvelink template create debian-13 --image debian-13-genericcloud-amd64.qcow2"
)]
pub enum Template {
    Create(Box<Create>),
    /// List the VM templates of every node
    #[command(after_help = "Example:\n  pvelink template list --format json")]
    List {
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// The slot of the cloud-init drive, if there is to be one. The alias keeps clap from taking the
/// option itself for optional.
type CloudInit = Option<Slot>;

/// Make a template from a cloud image
///
/// Run again, it adds the nodes that lack the template and updates its settings. It never replaces a template.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pvelink template create rocky-10 --image $BASE/Rocky-10-GenericCloud-Base.latest.x86_64.qcow2 --checksum $BASE/CHECKSUM
  pvelink template create noble --image noble-server-cloudimg-amd64.img --disk-size 20G --agent --nodes all
  pvelink template create talos --image nocloud-amd64.raw.xz")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Create {
    /// The template's name
    name: Name,
    /// A qcow2, raw or vmdk image, which may be packed with xz, zstd or gzip; or a volume, as in local:import/a.qcow2
    #[arg(long, value_name = "URL|FILE|VOLUME")]
    image: String,
    /// The image's checksum, or a list such as SHA256SUMS or CHECKSUM
    #[arg(long, value_name = "HEX|URL|FILE")]
    checksum: Option<String>,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// The nodes that get a copy, or `all` [default: the first]
    #[arg(
        long,
        alias = "node",
        help_heading = "Where",
        value_name = "LIST",
        value_delimiter = ','
    )]
    nodes: Vec<NodeName>,
    /// The vmid of the first copy; others get the next free above it [default: the next free]
    #[arg(long, help_heading = "Where")]
    vmid: Option<Vmid>,
    /// The storage for its disks [default: local-lvm, local-zfs, or the first that fits]
    #[arg(long, help_heading = "Where")]
    storage: Option<StorageId>,
    /// The storage that holds the image until it is imported [default: local, or the first that fits]
    #[arg(long, help_heading = "Where", value_name = "STORAGE")]
    image_storage: Option<StorageId>,
    /// The pool to put it in
    #[arg(long, help_heading = "Where")]
    pool: Option<PoolName>,

    /// Grow the disk to this, such as 20G
    #[arg(long, help_heading = "Hardware", value_name = "SIZE")]
    disk_size: Option<DiskSize>,
    /// The CPU type
    #[arg(long, help_heading = "Hardware", value_name = "TYPE", default_value = Settings::CPU)]
    cpu: String,
    /// The number of cores
    #[arg(long, help_heading = "Hardware", value_name = "N", default_value_t = Settings::CORES, value_parser = clap::value_parser!(u32).range(1..))]
    cores: u32,
    /// The memory, in MiB
    #[arg(long, help_heading = "Hardware", value_name = "MIB", default_value_t = Settings::MEMORY, value_parser = clap::value_parser!(u32).range(16..))]
    memory: u32,
    /// The SCSI controller
    #[arg(long, help_heading = "Hardware", value_name = "MODEL", default_value = Settings::SCSIHW)]
    scsihw: String,
    /// The bridge of its NIC
    #[arg(long, help_heading = "Hardware", default_value = Settings::BRIDGE, value_parser = Settings::bridge_name)]
    bridge: String,
    /// The VLAN of its NIC
    #[arg(long, help_heading = "Hardware", value_name = "TAG", value_parser = clap::value_parser!(u16).range(1..=4094))]
    vlan: Option<u16>,
    /// Boot with UEFI, in place of a BIOS
    #[arg(long, help_heading = "Hardware")]
    uefi: bool,
    /// Give it a screen, in place of a serial console
    #[arg(long, help_heading = "Hardware")]
    no_serial: bool,
    /// Any other key of its config, such as machine=q35; an empty value leaves the key out
    #[arg(long, help_heading = "Hardware", value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// The slot of the cloud-init drive, or `none`
    #[arg(long, help_heading = "Cloud-init", value_name = "SLOT", default_value = Recipe::CLOUD_INIT, value_parser = Recipe::cloud_init_slot)]
    cloud_init: CloudInit,
    /// The user to log in as [default: the image's own]
    #[arg(long, help_heading = "Cloud-init", value_name = "NAME")]
    ciuser: Option<String>,
    /// A file with that user's password or its hash; /dev/stdin reads it from a pipe
    #[arg(long, help_heading = "Cloud-init", value_name = "FILE")]
    cipassword_file: Option<PathBuf>,
    /// A file with that user's public SSH keys
    #[arg(long, help_heading = "Cloud-init", value_name = "FILE")]
    sshkeys: Option<PathBuf>,
    /// Add a snippet that installs the QEMU guest agent at a clone's first boot
    #[arg(long, help_heading = "Cloud-init")]
    agent: bool,
    /// The storage for that snippet [default: a shared one, or the first that fits]
    #[arg(long, help_heading = "Cloud-init", value_name = "STORAGE", requires = "agent")]
    snippet_storage: Option<StorageId>,
}

impl Template {
    pub async fn run(self, connection: Connection) -> anyhow::Result<Outcome> {
        match self {
            Self::Create(create) => Box::pin(create.run(connection)).await?,
            Self::List { format } => {
                let settings = connection.settings(terminal::is_interactive()).await?;
                let templates = open(&settings)?.list().await?;
                terminal::print(&match format {
                    Format::Table => table(&templates),
                    Format::Json => format!("{:#}\n", serde_json::json!({"templates": templates})),
                })?;
            }
        }
        Ok(Outcome::Done)
    }
}

fn open(settings: &pvelink_connect::Settings) -> Result<Templates, Usage> {
    let api = settings.api().ok_or_else(|| {
        Usage(
            "there are no credentials for the Proxmox API\nfix: pvelink setup root@NODE".to_owned(),
        )
    })?;
    Ok(Templates::new(api, PATIENCE))
}

impl Create {
    async fn run(self, connection: Connection) -> anyhow::Result<()> {
        let mut recipe = self.recipe()?;
        recipe.check(self.agent).map_err(|error| Usage(error.to_string()))?;
        let settings = connection.settings(terminal::is_interactive()).await?;
        let templates = open(&settings)?;
        let agent = self.agent(&settings).await?;
        recipe.settings.agent = agent.as_ref().map(|agent| agent.id.to_string());
        let bar = Bar(terminal::spinner());
        let plan = templates.plan(&recipe, &[], &bar).await?;
        let mut snippet = String::new();
        if let Some(agent) = agent {
            for node in agent.put(self.dry_run, &bar).await? {
                writeln!(snippet, "put {} on {node}", agent.id)?;
            }
        }
        if self.dry_run {
            drop(bar);
            return Ok(terminal::print(&(snippet + &describe(&recipe, &plan)))?);
        }
        let mut copies = plan.existing.clone();
        let mut is_changed = !plan.leftovers.is_empty() || !snippet.is_empty();
        let Made { templates: made, left } =
            templates.create(plan, interruption(&bar)?, &bar).await?;
        drop(bar);
        for copy in &copies {
            let keys = differences(copy, &recipe.settings, None);
            if !keys.is_empty() {
                templates.adjust(copy, &recipe.settings, None).await?;
                terminal::note(&format!("Set {} of template {}.", listed(keys), copy.path.vmid));
                is_changed = true;
            }
        }
        for file in left {
            let node = &file.node;
            terminal::note(&format!(
                "The image stays on {node}, as this login may not delete files. To remove it there: pvesm free {file}"
            ));
        }
        if made.is_empty() && !is_changed {
            terminal::note(&format!("Nothing to change: the template {} exists.", recipe.name));
        }
        copies.extend(made);
        let mut rows = templates.list().await?;
        rows.retain(|row| copies.iter().any(|copy| copy.path.vmid == row.vmid));
        Ok(terminal::print(&table(&rows))?)
    }

    async fn agent(&self, settings: &pvelink_connect::Settings) -> anyhow::Result<Option<Agent>> {
        if !self.agent {
            return Ok(None);
        }
        anyhow::ensure!(settings.has_node(), snippet::Error::NoLogin);
        let snippets = Snippets::new(settings.nodes(NODE_PROGRAM).await?);
        Ok(Some(Agent::choose(snippets, self.snippet_storage.clone()).await?))
    }

    /// What may hold a secret is parsed here, because clap would quote it in an error.
    fn recipe(&self) -> Result<Recipe, Usage> {
        let bad = |flag: &str, why: &str| Usage(format!("--{flag}: {why}"));
        let more = self.set.iter().map(|text| text.parse::<Setting>());
        let checksum = self.checksum.as_deref().map(str::parse::<Expected>).transpose();
        let password = self.cipassword_file.as_deref().map(|path| read("cipassword-file", path));
        let password = password.transpose()?.map(|text| text.trim_matches('\n').to_owned());
        if password.as_ref().is_some_and(|text| text.contains('\n')) {
            return Err(bad("cipassword-file", "the file has more than one line"));
        }
        let sshkeys = self.sshkeys.as_deref().map(|path| read("sshkeys", path)).transpose()?;
        let sshkeys = sshkeys.as_deref().map(Settings::public_keys).transpose();
        Ok(Recipe {
            name: self.name.clone(),
            image: self.image.parse::<Image>().map_err(|why| bad("image", why))?,
            checksum: checksum.map_err(|why| bad("checksum", &why))?,
            nodes: Placement::new(self.nodes.clone()),
            vmid: self.vmid,
            storage: self.storage.clone(),
            image_storage: self.image_storage.clone(),
            disk_size: self.disk_size,
            uefi: self.uefi,
            cloud_init: self.cloud_init,
            settings: Settings {
                cpu: Some(self.cpu.clone()),
                cores: Some(self.cores),
                memory: Some(self.memory),
                scsihw: Some(self.scsihw.clone()),
                bridge: Some(self.bridge.clone()),
                vlan: self.vlan,
                no_serial: self.no_serial,
                ciuser: self.ciuser.clone(),
                cipassword: password,
                sshkeys: sshkeys.map_err(|why| bad("sshkeys", &why))?,
                agent: None,
                pool: self.pool.clone(),
                more: more.collect::<Result<_, _>>().map_err(|why| bad("set", &why))?,
            },
        })
    }
}

fn read(flag: &str, path: &Path) -> Result<String, Usage> {
    let bad = |why: String| Usage(format!("--{flag}: {}: {why}", excerpt(&path.to_string_lossy())));
    let text = pvelink_connect::read_text(path).map_err(|why| bad(why.to_string()))?;
    if text.trim().is_empty() { Err(bad("it is empty".to_owned())) } else { Ok(text) }
}

/// Ends at the first Ctrl-C or `kill`. The second ends the program.
fn interruption(bar: &Bar) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let listen = |kind| signal(kind).map_err(|error| anyhow!("cannot catch Ctrl-C: {error}"));
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (bar, (stop, stopped)) = (bar.0.downgrade(), tokio::sync::oneshot::channel());
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        let say =
            || terminal::note(&"Tidying up. Press Ctrl-C again to leave that to the next run.");
        bar.upgrade().map_or_else(say, |bar| bar.suspend(say));
        let _ = stop.send(());
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        terminal::error(&Error::Interrupted);
        std::process::exit(1);
    });
    Ok(async { _ = stopped.await })
}

struct Bar(ProgressBar);

impl Watcher for Bar {
    fn step(&self, what: &str, bytes: Option<u64>) {
        tracing::info!("{what}");
        let layout = match bytes {
            Some(_) => "{spinner} {wide_msg} [{bar:20}] {bytes}/{total_bytes}, {eta} left",
            None => "{spinner} {wide_msg} {elapsed}",
        };
        let style = ProgressStyle::with_template(layout).expect("the layouts are constants");
        self.0.reset();
        self.0.set_length(bytes.unwrap_or(0));
        self.0.set_style(style.progress_chars("=> "));
        self.0.set_message(printable(what));
    }

    fn advance(&self, bytes: u64) {
        self.0.set_position(bytes);
    }

    fn warning(&self, text: &str) {
        self.0.suspend(|| terminal::warn(&text));
    }
}

fn describe(recipe: &Recipe, plan: &Plan) -> String {
    let (mut text, Recipe { name, image, .. }) = (String::new(), recipe);
    for vm in &plan.leftovers {
        let _ = writeln!(text, "remove the unfinished VM {} on {}", vm.path.vmid, vm.path.node);
    }
    for vm in &plan.existing {
        let (vmid, node) = (vm.path.vmid, &vm.path.node);
        let _ = match &differences(vm, &recipe.settings, None)[..] {
            [] => writeln!(text, "keep template {vmid} on {node}"),
            keys => writeln!(text, "set {} of template {vmid} on {node}", listed(keys)),
        };
    }
    for place in &plan.new {
        let (node, storage) = (&place.node, &place.storage);
        if !matches!(image, Image::Volume(_)) {
            let _ = writeln!(text, "put {image} in {} on {node}", place.image_storage);
        }
        let vmid = place.vmid.map(|vmid| format!(" as {vmid}")).unwrap_or_default();
        let _ =
            writeln!(text, "make the template {name}{vmid} on {node}, with its disk in {storage}");
    }
    text
}

fn table(templates: &[Listed]) -> String {
    let mut table = comfy_table::Table::new();
    let header = ["VMID", "NAME", "NODE", "STORAGE", "DISK", "IMAGE"];
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    for Listed { vmid, name, node, storage, disk_size, image } in templates {
        let (vmid, node) = (Some(vmid.to_string()), Some(node.to_string()));
        let cells = [&vmid, name, &node, storage, disk_size, image];
        table.add_row(cells.map(|cell| printable(cell.as_deref().unwrap_or("-"))));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}
