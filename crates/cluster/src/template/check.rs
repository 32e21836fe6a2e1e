//! Whether a template could be made, asked while the one that it replaces still exists.

use pvelink_api::Download;

use super::source::Source;
use super::{Error, Recipe, Templates};
use crate::files::{self, Watcher};

impl Templates {
    /// Checks the image, the checksum and each node. The name and the vmid may be taken.
    pub async fn check(&self, recipe: &Recipe, watcher: &dyn Watcher) -> Result<(), Error> {
        let source = Source::of(recipe, watcher).await?;
        if let Source::Url(url, ..) | Source::Packed(url, _) = &source
            && let Err(why) = Download::start(url).await
        {
            // The node may have a way to the server that this machine lacks.
            if why.is_gone() || matches!(source, Source::Packed(..)) {
                return Err(files::Error::Download(url.clone(), why.to_string()).into());
            }
        }
        let [nodes, _] = self.nodes(&recipe.nodes).await?;
        for node in &nodes {
            self.place(recipe, node, watcher).await?;
        }
        Ok(())
    }
}
