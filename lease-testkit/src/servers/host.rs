use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{Port, Scratch};

/// Many servers may be starting at once, on few cores.
const START_UP: Duration = Duration::from_secs(120);

/// Notes its pid, and becomes the server. A subshell kills both when standard input closes, which it
/// does however the test process ends.
const WRAPPER: &str =
    r#"echo $$ >"$1"; shift; exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null"#;

/// Where the servers of one store run: on this machine, or in one container.
///
/// Either way they find each other, and tests find them, at the same loopback addresses and paths.
/// In a chaos run each has a network namespace and an address of its own instead.
/// They inherit no variable but `PATH`.
#[derive(Debug)]
pub struct Host {
    servers: Mutex<Vec<Server>>,
    #[cfg(feature = "containers")]
    container: Option<super::container::Container>,
    #[cfg(feature = "chaos")]
    machines: Vec<super::Machine>,
    /// For each server.
    addresses: Vec<Vec<SocketAddr>>,
    _ports: Vec<Port>,
    folder: Scratch,
}

#[derive(Debug)]
struct Server {
    command: Vec<String>,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

/// Lets a program inherit no variable but `PATH`.
pub(crate) fn inherit_only_path(command: &mut Command) {
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
}

impl Host {
    /// Makes a host with addresses for this many servers, and this many ports for each.
    pub async fn new(servers: usize, ports_each: usize) -> Self {
        let ports: Vec<_> = (0..servers * ports_each).map(|_| Port::reserve()).collect();
        let addresses = ports.chunks(ports_each).map(|own| own.iter().map(Port::address).collect());
        let addresses = addresses.collect();
        let folder = Scratch::new();
        let is_container = match std::env::var("LEASE_TEST_SERVERS").as_deref() {
            Err(_) | Ok("process") => false,
            Ok("container") => true,
            Ok(other) => panic!("LEASE_TEST_SERVERS must be process or container, not {other:?}"),
        };
        assert!(
            !is_container || cfg!(feature = "containers"),
            "enable the feature `containers` of lease-testkit"
        );
        let host = Self {
            servers: Mutex::default(),
            #[cfg(feature = "containers")]
            container: match is_container {
                true => {
                    let addresses: Vec<_> = ports.iter().map(Port::address).collect();
                    Some(super::container::Container::start(&folder.join(""), &addresses).await)
                }
                false => None,
            },
            #[cfg(feature = "chaos")]
            machines: Vec::new(),
            addresses,
            _ports: ports,
            folder,
        };
        #[cfg(feature = "chaos")]
        if super::network::is_router() {
            return host.spread();
        }
        host
    }

    /// Gives each server a machine of its own.
    #[cfg(feature = "chaos")]
    fn spread(mut self) -> Self {
        assert!(self.container_name().is_none(), "chaos runs its servers as processes");
        for own in &mut self.addresses {
            let machine = super::Machine::new();
            for address in own.iter_mut() {
                address.set_ip(machine.ip.into());
            }
            self.machines.push(machine);
        }
        self
    }

    /// Returns how many servers it has addresses for.
    pub fn servers(&self) -> usize {
        self.addresses.len()
    }

    /// Returns where a server takes clients: its first port.
    pub fn address(&self, server: usize) -> SocketAddr {
        self.addresses[server][0]
    }

    /// Returns all the ports of a server.
    pub fn ports(&self, server: usize) -> &[SocketAddr] {
        &self.addresses[server]
    }

    /// Returns the address that a server binds to take clients. In a container, loopback could not
    /// be published.
    pub fn listen_address(&self, server: usize) -> SocketAddr {
        let address = self.address(server);
        self.container_name().map_or(address, |_| ([0, 0, 0, 0], address.port()).into())
    }

    /// Returns the name of the container, if there is one.
    pub fn container_name(&self) -> Option<&str> {
        #[cfg(feature = "containers")]
        return self.container.as_ref().map(|container| container.name.as_str());
        #[cfg(not(feature = "containers"))]
        None
    }

    /// Returns a path in the host's folder.
    pub fn path(&self, name: &str) -> String {
        self.folder.join(name).into_os_string().into_string().unwrap()
    }

    /// Writes a file in the host's folder, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = PathBuf::from(self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        self.path(name)
    }

    /// Starts a server, and gives its number. Servers are numbered from zero.
    pub fn start(&self, command: impl IntoIterator<Item = impl ToString>) -> usize {
        let command = command.into_iter().map(|word| word.to_string()).collect();
        let mut servers = self.servers.lock();
        servers.push(Server { command, running: None });
        let server = servers.len() - 1;
        drop(servers);
        self.revive(server);
        server
    }

    /// Starts a server again, unless it is running.
    pub fn revive(&self, server: usize) {
        let entry = &mut self.servers.lock()[server];
        entry.running.get_or_insert_with(|| {
            let log = File::options()
                .create(true)
                .append(true)
                .open(self.path(&format!("{server}.log")))
                .unwrap();
            let pid_file = self.path(&format!("{server}.pid"));
            let mut shell = self.command_at(Some(server), &["sh", "-c", WRAPPER, "sh", &pid_file]);
            shell.args(&entry.command).process_group(0).stdin(Stdio::piped());
            Running(shell.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
        });
    }

    /// Kills a server, and waits until it has gone.
    pub fn kill(&self, server: usize) {
        self.servers.lock()[server].running = None;
    }

    /// Returns whether a server has been started and not killed since.
    pub fn is_running(&self, server: usize) -> bool {
        self.servers.lock()[server].running.is_some()
    }

    /// Sends a running server a signal by its name, such as `STOP`.
    pub fn signal(&self, server: usize, name: &str) {
        self.send_signal(server, name, r#"kill -s "$1" "$2""#);
    }

    /// Does the same for a server that has a process for each client, and for those processes. It needs
    /// Linux.
    pub fn signal_with_children(&self, server: usize, name: &str) {
        // A child may end before it is signalled.
        let script =
            r#"kill -s "$1" "$2" && { kill -s "$1" $(cat "/proc/$2/task/$2/children") || :; }"#;
        self.send_signal(server, name, script);
    }

    fn send_signal(&self, server: usize, name: &str, script: &str) {
        assert!(self.is_running(server), "server {server} is not running");
        let pid = std::fs::read_to_string(self.path(&format!("{server}.pid"))).unwrap();
        let sent = self
            .command(&["sh", "-c", script, "sh", name, pid.trim()])
            .stdin(Stdio::null())
            .status();
        assert!(sent.unwrap().success(), "cannot send {name} to server {server}");
    }

    /// Returns a server's output so far.
    pub fn log(&self, server: usize) -> String {
        let bytes = std::fs::read(self.path(&format!("{server}.log"))).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Runs a program to its end. It gives its standard output, or on failure all of its output.
    pub async fn run(&self, command: &[impl AsRef<str>]) -> Result<String, String> {
        let mut command = tokio::process::Command::from(self.command(command));
        let output = command
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await
            .map_err(|error| error.to_string())?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stdout) + &text(&output.stderr))
        }
    }

    /// Polls until `is_ready`. It panics with the log if a server ends meanwhile.
    pub async fn until<F: Future<Output = bool>>(
        &self,
        what: &str,
        mut is_ready: impl FnMut() -> F,
    ) {
        let limit = Instant::now() + START_UP;
        while !tokio::time::timeout(Duration::from_secs(10), is_ready()).await.unwrap_or(false) {
            for (index, server) in self.servers.lock().iter_mut().enumerate() {
                if let Some(status) =
                    server.running.as_mut().and_then(|it| it.0.try_wait().unwrap())
                {
                    panic!(
                        "{} ended with {status}. Is it installed?\n{}",
                        server.command[0],
                        self.log(index)
                    );
                }
            }
            assert!(Instant::now() < limit, "not within {START_UP:?}: {what}\n{}", self.log(0));
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn command(&self, words: &[impl AsRef<str>]) -> Command {
        self.command_at(None, words)
    }

    #[cfg_attr(not(feature = "chaos"), allow(unused_variables))]
    fn command_at(&self, server: Option<usize>, words: &[impl AsRef<str>]) -> Command {
        let mut command = match self.container_name() {
            Some(name) => {
                let mut docker = Command::new("docker");
                docker.args([
                    "exec",
                    "--interactive",
                    "--workdir",
                    &self.path(""),
                    name,
                    words[0].as_ref(),
                ]);
                docker
            }
            None => {
                let mut program = Command::new(words[0].as_ref());
                #[cfg(feature = "chaos")]
                if let Some(machine) = server.and_then(|server| self.machines.get(server)) {
                    program = machine.command(words[0].as_ref());
                }
                inherit_only_path(&mut program);
                program
            }
        };
        command.current_dir(self.path("")).args(words[1..].iter().map(AsRef::as_ref));
        command
    }
}
