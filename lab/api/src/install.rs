//! Writes the initial files of a new cluster.

use std::io;
use std::path::PathBuf;

use crate::auth::uuid;
use crate::certificates::CA_FILE;
use crate::cluster::StandInCluster;
use crate::files::user::ROOT;
use crate::locks::lock_mutex;

const FILES: [(&str, &str); 6] = [
    ("user.cfg", "user:root@pam:1:0::::::\ntoken:root@pam!lab:0:0::\n\n\npool:lab::::\n\n\n"),
    (
        "storage.cfg",
        "dir: local\n\tpath /var/lib/vz\n\tcontent import,iso,snippets\n\n\
         lvmthin: local-lvm\n\tthinpool data\n\tvgname pve\n\tcontent images,rootdir\n\n\
         lvmthin: vmdata\n\tthinpool vmdata\n\tvgname vmdata\n\tcontent images,rootdir\n\n",
    ),
    ("sdn/zones.cfg", "simple: lab\n\tdhcp dnsmasq\n\tipam pve\n\n"),
    ("sdn/vnets.cfg", "vnet: vnet1\n\tzone lab\n\n"),
    ("sdn/subnets.cfg", "subnet: lab-198.19.40.0-24\n\tvnet vnet1\n\tgateway 198.19.40.1\n\n"),
    (
        crate::endpoints::sdn::IPAM_FILE,
        r#"{"zones":{"lab":{"subnets":{"198.19.40.0/24":{"ips":{"198.19.40.1":{"gateway":1}}}}}}}"#,
    ),
];

/// How to reach a new cluster with full rights.
#[derive(Clone)]
pub struct AdminCredentials {
    pub token_id: String,
    pub token_secret: String,
    pub root_password: String,
    pub ca: PathBuf,
}

impl StandInCluster {
    /// Writes certificates, an administrator's token, storages, a pool and an SDN zone. A file
    /// that the caller has already written stays as it is.
    pub fn install(&self) -> io::Result<AdminCredentials> {
        for (name, text) in FILES {
            if !self.folder.path(name).exists() {
                self.folder.write(name, text)?;
            }
        }
        self.create_ca()?;
        self.nodes.iter().try_for_each(|node| self.renew_certificate(node))?;
        let administrator = AdminCredentials {
            token_id: format!("{ROOT}!lab"),
            token_secret: uuid(),
            // The password has characters that must be encoded in a form, as real passwords do.
            root_password: format!("pw+&={}", &uuid()[..13]),
            ca: self.folder.path(CA_FILE),
        };
        self.store_token(&administrator.token_id, Some(&administrator.token_secret))?;
        lock_mutex(&self.secrets)
            .passwords
            .insert(ROOT.into(), administrator.root_password.clone());
        Ok(administrator)
    }
}
