//! Whether a template could be made, asked while the one that it replaces still exists.

use pvelink_api::Download;

use super::source::ResolvedImage;
use super::{Recipe, TemplateError, Templates};
use crate::files::{self, ProgressSink};

impl Templates {
    /// Checks the image, the checksum and each node. The name and the vmid may be taken.
    pub async fn check(
        &self,
        recipe: &Recipe,
        watcher: &dyn ProgressSink,
    ) -> Result<(), TemplateError> {
        let source = ResolvedImage::of(recipe, watcher).await?;
        if let ResolvedImage::Url(url, ..) | ResolvedImage::Packed(url, _) = &source
            && let Err(why) = Download::start(url).await
        {
            // The node may have a way to the server that this machine lacks.
            if why.is_gone() || matches!(source, ResolvedImage::Packed(..)) {
                return Err(files::FileError::Download(url.clone(), why.to_string()).into());
            }
        }
        let [nodes, _] = self.nodes(&recipe.nodes).await?;
        for node in &nodes {
            self.place(recipe, node, watcher).await?;
        }
        Ok(())
    }
}
