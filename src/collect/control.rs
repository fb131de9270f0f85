//! The socket through which `rprof start` and `rprof stop` reach a collector.

use super::procfs::Stat;
use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

pub struct Control {
    pub sockets: Vec<UnixListener>,
}

/// The sender waits until this is answered.
pub struct Request {
    pub pause: bool,
    connection: UnixStream,
}

fn address(pid: u32) -> std::io::Result<SocketAddr> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |about| about.ino());
    SocketAddr::from_abstract_name(format!("rprof-control-{namespace}-{pid}"))
}

impl Control {
    /// Listens under the command's pid and under rprof's own.
    pub fn open(root: u32) -> Self {
        let listen = |pid| {
            let socket = UnixListener::bind_addr(&address(pid).ok()?).ok()?;
            socket.set_nonblocking(true).ok().map(|()| socket)
        };
        Self { sockets: [root, std::process::id()].into_iter().filter_map(listen).collect() }
    }

    /// Any user can connect, but only this one and root are heard, or waited for.
    pub fn receive(&self) -> Vec<Request> {
        let hear = |(mut connection, _): (UnixStream, _)| {
            let uid = getsockopt(&connection, PeerCredentials).ok()?.uid();
            (uid == 0 || uid == nix::unistd::geteuid().as_raw()).then_some(())?;
            let mut word = [0];
            connection.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
            connection.read_exact(&mut word).ok()?;
            Some(Request { pause: word == [1], connection })
        };
        self.sockets.iter().filter_map(|socket| socket.accept().ok()).filter_map(hear).collect()
    }
}

impl Request {
    pub fn answer(mut self) {
        let _ = self.connection.write_all(&[0]);
    }
}

/// Pauses or resumes the capture of the run that `pid` belongs to. A pause returns once the trace is on disk.
pub fn request(pid: u32, pause: bool) -> Result<()> {
    super::process_name(pid)?;
    let mut family = std::iter::successors(Some(pid), |pid| Stat::of(*pid).map(|stat| stat.parent));
    let Some(mut connection) = family.find_map(|pid| UnixStream::connect_addr(&address(pid).ok()?).ok()) else {
        bail!("rprof is not profiling process {pid}; start it with rprof run --start-paused, or use rprof attach");
    };
    let (owner, user) = (getsockopt(&connection, PeerCredentials)?.uid(), nix::unistd::geteuid());
    ensure!(
        user.is_root() || user.as_raw() == owner,
        "process {pid} is profiled by user {owner}; run this as that user"
    );
    connection.set_read_timeout(Some(Duration::from_secs(120)))?;
    let exchange = connection.write_all(&[pause.into()]).and_then(|()| connection.read_exact(&mut [0]));
    exchange.context("rprof did not answer; the run may have ended, or be suspended")
}
