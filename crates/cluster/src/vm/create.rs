//! Making a VM, from the checks before to the description that ends it.

use pvelink_api::{GuestPath, Keys};
use pvelink_model::GuestKind;

use super::lists::Age;
use super::preflight::{Prepared, blank};
use super::{
    Error, Found, Identity, Notice, Origin, Progress, Proof, Sought, Spec, Step, Vm, Vms, plan,
};

impl Vms {
    /// Makes a VM and brings it to `spec`, but for its description. That holds the mark until
    /// [`Self::finish`], so that a run which is killed before then is found out by the next.
    pub async fn create(
        &self,
        origin: &Origin,
        spec: &Spec,
        progress: &mut Progress,
    ) -> Result<Vm, Error> {
        self.claims().reserved.extend(origin.vmid);
        let vmid_is_free = async {
            match origin.vmid {
                Some(vmid) if !self.api.is_vmid_free(vmid).await? => Err(Error::Taken(vmid)),
                _ => Ok(()),
            }
        };
        let node = self.choose_node(spec, Age::Recent).await?;
        // This counts against the node at once, so that VMs made together spread out.
        let mib: u32 = spec.part("memory", "current").and_then(|m| m.parse().ok()).unwrap_or(0);
        *self.claims().memory.entry(node.clone()).or_default() += u64::from(mib) << 20;
        let mut spec = Spec { nodes: vec![node.clone()], ..spec.clone() };
        spec.settings.remove("description");
        let (Prepared { source, .. }, ()) =
            tokio::try_join!(self.prepare(origin, &spec), vmid_is_free)?;
        self.check_namesakes(&spec, source.as_ref(), progress).await?;
        progress
            .notices
            .retain(|notice| !origin.namesakes || !matches!(notice, Notice::Namesake(_)));
        let mut options = Keys::new();
        options.extend(spec.whole("name").map(|name| ("name".to_owned(), name.to_owned())));
        options.extend(spec.pool.as_ref().map(|pool| ("pool".to_owned(), pool.to_string())));
        let vm = if let Some(source) = source {
            self.make_clone(origin, &spec, &source, options, progress).await?
        } else {
            // Proxmox derives the boot order only from devices that come with the first call.
            for step in plan(&spec, None, &blank(&node))?.steps {
                if let Step::Configure(keys) = step {
                    options.extend(keys);
                }
            }
            // A pool's token may not set tags yet, and protection would outlast a failure.
            options.retain(|key, value| !value.is_empty() && key != "tags" && key != "protection");
            if let Some(smbios) = options.get_mut("smbios1").filter(|s| !s.contains("uuid=")) {
                *smbios = format!("{smbios},uuid={}", random_uuid());
            }
            let create = |path: &GuestPath, options: &Keys| path.create(GuestKind::Qemu, options);
            self.make(origin.vmid, &node, options, create, progress).await?
        };
        progress.identity = Some(vm.identity());
        self.converge(vm, &spec, None, progress).await
    }

    /// Goes on where a killed [`Self::create`] for the same `spec` stopped. `None` if it left no VM.
    pub async fn resume(
        &self,
        attempt: &Identity,
        spec: &Spec,
        progress: &mut Progress,
    ) -> Result<Option<Vm>, Error> {
        let vmid = attempt.path.vmid;
        // Its namesakes of this run must not take it for a stray.
        let is_first = self.claims().used.insert(vmid);
        let Found::Vm(vm) = self.settled(attempt, spec.ha.is_some()).await? else {
            self.claims().used.retain(|used| *used != vmid || !is_first);
            return Ok(None);
        };
        progress.identity = Some(vm.identity());
        progress.notices.push(Notice::Resumed(vmid));
        let mut spec = spec.clone();
        spec.settings.remove("description");
        self.converge(*vm, &spec, None, progress).await.map(Some)
    }

    /// Replaces the mark by the description that is wanted.
    pub async fn finish(&self, identity: &Identity, spec: &Spec) -> Result<(), Error> {
        let description = spec.whole("description").unwrap_or_default().trim();
        // The wait for an address may have been long, and HA may have moved the VM meanwhile.
        let vm = self.own(identity, false).await?;
        self.api.run(vm.path.describe(description), self.patience).await?;
        Ok(())
    }

    async fn check_namesakes(
        &self,
        spec: &Spec,
        source: Option<&Vm>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        let copy = |source: &Vm| {
            let vmid = source.path.vmid.to_string();
            format!("Copy-of-VM-{}", source.get("name").unwrap_or(&vmid))
        };
        let name = spec.whole("name").map(str::to_owned).or(source.map(copy));
        let (mut namesakes, mut unnamed) = (Vec::new(), Vec::new());
        for guest in self.all(Age::Recent).await?.into_iter().map(|listed| listed.guest) {
            let is_alike = guest.name.is_none() || guest.name == name;
            if guest.template || !is_alike || self.claims().used.contains(&guest.vmid) {
                continue;
            }
            let (node, vmid) = (guest.node, guest.vmid);
            let path = GuestPath { node: node.clone(), vmid };
            // It may have been destroyed a moment ago, to make way for this one.
            let Ok(config) = self.api.vm_config(&path).await else { continue };
            let vm = Vm::stopped(path, config);
            if Identity::is_busy(&vm) && vm.get("smbios1").is_none() {
                unnamed.push(vmid);
            } else if vm.get("name") == name.as_deref() {
                if vm.get("description").is_some_and(Proof::is_mark) {
                    return Err(Error::Unfinished { node, vmid });
                }
                namesakes.push(vmid);
            }
        }
        progress.notices.extend((!namesakes.is_empty()).then_some(Notice::Namesake(namesakes)));
        progress.notices.extend((!unnamed.is_empty()).then_some(Notice::Unnamed(unnamed)));
        Ok(())
    }
}

/// Proxmox makes one only for a VM that has no SMBIOS settings at all.
fn random_uuid() -> String {
    let bits = fastrand::u128(..) & !(0xf << 76 | 0x3 << 62) | 0x4 << 76 | 0x2 << 62;
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
