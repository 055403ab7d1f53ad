use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use tokio::net::TcpSocket;

/// A free TCP port on loopback, reserved against other tests for as long as this value lives.
///
/// It is below the range that the system gives to outgoing connections, so it stays free while its
/// server restarts. The reservation is the UDP port of the same number, which every process sees.
#[derive(Debug)]
pub struct Port(UdpSocket);

impl Port {
    /// Finds and reserves one.
    pub fn reserve() -> Self {
        let reserve = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(15_000..32_000)));
            UdpSocket::bind(address).ok().filter(|_| check_free(address).is_ok())
        };
        Self((0..1000).find_map(reserve).expect("a loopback port is free"))
    }

    /// Returns its address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

/// Binds without listening. A process that another thread is starting has a copy of the socket for a
/// moment, and one that listened would keep the server from the port.
fn check_free(address: SocketAddr) -> std::io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)
}
