//! A container that does nothing by itself. Servers are started in it one by one, so that each can
//! be killed and started again while its ports and its files stay.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use testcontainers::core::{IntoContainerPort, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{GenericImage, ImageExt};

use super::scratch::spawn_cleaner;

#[derive(Debug)]
pub(super) struct Container {
    pub(super) name: String,
    remover: Child,
}

impl Container {
    /// Starts a container. `folder` and `ports` are the same inside as outside.
    pub(super) async fn start(folder: &Path, ports: &[SocketAddr]) -> Self {
        let image = std::env::var("LEASE_TEST_IMAGE")
            .unwrap_or_else(|_| "leasehold-stores:latest".to_owned());
        // Otherwise it would be pulled, from whoever has that name on a public registry.
        let known = Command::new("docker")
            .args(["image", "inspect", "--", &image])
            .stdout(Stdio::null())
            .status();
        assert!(
            known.is_ok_and(|status| status.success()),
            "there is no image {image}; see scripts/build-image"
        );
        let (repository, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((&image, "latest"));

        let name = format!("lease-test-{}", super::unique_name());
        let container = Self { remover: spawn_cleaner(r#"docker rm --force "$1""#, &name), name };
        let owner = folder.metadata().unwrap();
        let path = folder.to_str().unwrap();
        let request = GenericImage::new(repository, tag)
            .with_container_name(&container.name)
            .with_cmd(["sleep", "infinity"])
            .with_user(format!("{}:{}", owner.uid(), owner.gid()))
            .with_mount(Mount::bind_mount(path, path))
            .with_host_config_modifier(|config| {
                let bindings = config
                    .port_bindings
                    .iter_mut()
                    .flat_map(|it| it.values_mut().flatten().flatten());
                for binding in bindings {
                    binding.host_ip = Some("127.0.0.1".to_owned());
                }
            });
        let request = ports.iter().fold(request, |request, port| {
            request.with_mapped_port(port.port(), port.port().tcp())
        });
        // The cleaner removes it, also for a server in a static, which is never dropped.
        std::mem::forget(request.start().await.expect("Docker starts the container"));
        container
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.remover.wait();
    }
}
