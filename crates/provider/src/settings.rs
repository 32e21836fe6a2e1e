//! The provider block.

use std::time::Duration;

use pvelink_connect::{Flags, Settings};
use pvelink_tfplugin::{Block, Call, Diagnostic, Provider, Value};

use crate::context::{Configured, Context};

pub struct ProviderBlock(pub Context);

impl Provider for ProviderBlock {
    fn schema(&self) -> Block {
        Block::new("Reaches a Proxmox VE cluster.")
    }

    async fn configure(&self, _: Value, call: &Call) -> Result<(), Diagnostic> {
        let settings = Settings::resolve(Flags::default()).await?;
        settings.warnings.iter().for_each(|warning| call.report(Diagnostic::warning(warning)));
        self.0.configure(Configured { settings, timeout: Duration::from_secs(1200), slots: None });
        Ok(())
    }
}
