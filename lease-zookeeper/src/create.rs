//! Making nodes, and the folders above them.

use zookeeper_async::{Acl, Stat, ZkError, ZkResult};

use crate::client::CreateMode;
use crate::dial::Ensemble;
use crate::error::unless;
use crate::session::Session;

impl Ensemble {
    /// Makes a node, unless it is there already.
    pub(crate) async fn create(
        &self,
        session: &Session,
        path: &str,
        data: &[u8],
        mode: CreateMode,
    ) -> ZkResult<Option<Stat>> {
        let create = || session.client().create(path, data, self.record_acl(), mode);
        let mut created = create().await;
        if matches!(created, Err(ZkError::NoNode)) {
            self.create_folders(session, path).await?;
            created = create().await;
        }
        Ok(unless(ZkError::NodeExists, created)?.map(|(_, stat)| stat))
    }

    async fn create_folders(&self, session: &Session, path: &str) -> ZkResult<()> {
        let client = session.client();
        for (end, _) in path.match_indices('/').skip(1) {
            let folder = &path[..end];
            // Creating needs a right on the parent, even where the node is already there.
            if client.exists(folder, false).await?.is_none() {
                let created = client.create(folder, &[], self.folder_acl(), CreateMode::Persistent);
                unless(ZkError::NodeExists, created.await)?;
            }
        }
        Ok(())
    }

    /// Returns the ACL of a new record. With a user, only that user may touch it.
    pub(crate) fn record_acl(&self) -> Vec<Acl> {
        match self.login {
            None => Acl::open_unsafe().clone(),
            Some(_) => Acl::creator_all().clone(),
        }
    }

    /// Returns the ACL of a new folder. Anyone may list it and read its ACL.
    fn folder_acl(&self) -> Vec<Acl> {
        match self.login {
            None => Acl::open_unsafe().clone(),
            Some(_) => [&Acl::creator_all()[..], Acl::read_unsafe()].concat(),
        }
    }
}
