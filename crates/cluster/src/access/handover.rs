//! The end of a run of `setup`: the secrets go to their places, and older ones are retired.

use pvelink_api::ApiToken;
use pvelink_connect::Access;
use pvelink_connect::ssh::SshKey;

use super::survey::{Approach, Survey};
use super::{Administrator, Error, Holder, Issued, Name, Old, Step, Store, Wish};

impl Administrator<'_> {
    /// All that a holder needs to reach the cluster.
    pub(super) async fn access(
        &self,
        wish: &Wish,
        holder: Option<&Holder>,
        store: &Store,
        survey: &Survey,
        (token, key): (ApiToken, SshKey),
    ) -> Result<Access, Error> {
        let (earlier, saved_ca) = store.earlier(&wish.name, holder, &survey.ca);
        let mut ca = saved_ca.unwrap_or_else(|| survey.ca.clone());
        if let Some(more) = wish.ca.as_ref().filter(|more| !ca.includes(more)) {
            ca = [ca.pem(), more.pem()].concat().parse().expect("two bundles make a bundle");
        }
        let route = match &self.ssh {
            Some(ssh) => Some(ssh.route().await?),
            None => None,
        };
        let config = self
            .ssh
            .as_ref()
            .and_then(|ssh| ssh.config.as_ref())
            .filter(|_| route.as_ref().is_some_and(|route| route.proxied));
        let ssh_config = config.and_then(|path| std::path::absolute(path).ok());
        let nodes = survey
            .contacts(&Approach {
                ssh: self.ssh.as_ref(),
                route,
                api: wish.api.as_ref(),
                earlier: &earlier,
            })
            .await?;
        Ok(Access { token, key, ca, nodes, ssh_config })
    }

    pub(super) async fn hand_out(
        &self,
        name: &Name,
        access: &Access,
        issued: &Issued,
        store: &Store,
    ) -> Result<(), Error> {
        if !store.outdated(name, access).is_empty() {
            self.note_change();
        }
        let Err(error) = store.save(name, access, self.report).await else {
            return store.end_rescue(access);
        };
        let kept = if issued.places.is_empty() {
            store.rescue(access).map_or_else(
                || "Nothing relies on the new token yet. Running this again replaces it.".to_owned(),
                |profile| format!("The new secrets are safe in the profile '{profile}'. Running this again moves them."),
            )
        } else {
            format!("The secrets are still in: {}", issued.kept_in())
        };
        Err(Error::Unsaved { cause: error.to_string(), kept })
    }

    /// Notes on the token where its secret is. From then on no run takes it for abandoned.
    pub(super) async fn record(
        &self,
        name: &Name,
        issued: &mut Issued,
        store: &Store,
    ) -> Result<(), Error> {
        let before = issued.places.len();
        issued.places.extend(store.places(name));
        let step = Step::ModifyToken {
            user: name.user(),
            token: issued.name.clone(),
            comment: issued.comment(),
        };
        self.apply(Vec::from_iter((issued.places.len() > before).then_some(step))).await.map(drop)
    }

    /// Picks the older tokens that go, and tells of those that stay.
    pub(super) fn retire(
        &self,
        wish: &Wish,
        older: impl Iterator<Item = Issued>,
        current: &Issued,
    ) -> Vec<Issued> {
        let (retired, staying): (Vec<_>, Vec<_>) = older.partition(|token| match wish.old {
            Old::DropReplaced => token.is_replaced_by(current),
            Old::Keep => false,
            Old::Drop => true,
        });
        for token in staying {
            self.report.warning(&format!(
                "the older token {} and its key still work\nThey were put in: {}\nfix: once nothing uses them: pvelink setup {}--name {} --drop-old",
                wish.name.token(&token.name),
                token.kept_in(),
                self.ssh.as_ref().map(|ssh| format!("{} ", ssh.target)).unwrap_or_default(),
                wish.name,
            ));
        }
        retired
    }

    pub(super) fn warn_of_unseen_secrets(&self, wish: &Wish, issued: &Issued, has_key: bool) {
        if !has_key {
            self.report.warning("the holder's key is gone from authorized_keys\nfix: add --rotate to make a new one");
        } else if wish.old != Old::Drop {
            self.report.warning(&format!(
                "nothing is exported: Proxmox shows a secret only once\nIt was put in: {}\nfix: add --rotate to export a new token and key",
                issued.kept_in()
            ));
        }
    }
}
