//! Sends one message to the collector, over a connection that lasts no longer than that.

use super::environment;
use crate::sys::{clock, raw::Fd};
use crate::syscall;
use crate::wire::{MAX_FILES, Message};
use core::mem::zeroed;

/// Descriptors to send, laid out as an `SCM_RIGHTS` control message.
#[repr(C)]
pub struct Parcel {
    header: libc::cmsghdr,
    files: [i32; MAX_FILES],
    count: usize,
}

impl Parcel {
    pub fn new() -> Self {
        // SAFETY: all zero is a valid value.
        unsafe { zeroed() }
    }

    pub fn add(&mut self, file: Fd) {
        if self.count == MAX_FILES {
            self.flush();
        }
        if let Some(place) = self.files.get_mut(self.count) {
            (*place, self.count) = (file.0, self.count + 1);
            core::mem::forget(file);
        }
    }

    /// Sends the files, if there are any.
    pub fn flush(&mut self) {
        if self.count > 0 {
            self.send(Message::Files);
        }
    }

    /// Never blocks. Closes the files either way, and returns the connection if the message left.
    pub fn send(&mut self, message: Message) -> Option<Fd> {
        let sent = connect().filter(|socket| self.write(socket, message).is_some());
        self.files.iter().take(core::mem::take(&mut self.count)).for_each(|file| drop(Fd(*file)));
        sent
    }

    fn write(&mut self, socket: &Fd, message: Message) -> Option<usize> {
        let mut bytes = message.encode(&environment::session()?);
        let mut data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let length = size_of::<libc::cmsghdr>() + 4 * self.count;
        self.header = libc::cmsghdr { cmsg_len: length, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
        // SAFETY: all zero is a valid header, and what it then points to outlives the call.
        unsafe {
            let mut header = libc::msghdr { msg_iov: &raw mut data, msg_iovlen: 1, ..zeroed() };
            if self.count > 0 {
                (header.msg_control, header.msg_controllen) = ((&raw mut *self).cast(), length);
            }
            syscall!(SYS_sendmsg, socket.0, &raw const header, libc::MSG_NOSIGNAL).ok()
        }
    }
}

fn connect() -> Option<Fd> {
    let session = environment::session()?;
    let (mut by_name, mut by_path) = ([0; 34], [0; 34]);
    (by_name[0], by_path[0]) = (libc::AF_UNIX as u8, libc::AF_UNIX as u8);
    by_name[3..].copy_from_slice(&session.socket_name());
    by_path[2..33].copy_from_slice(&session.socket_name());
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let (mut peer, mut size) = (libc::ucred { pid: 0, uid: !0, gid: 0 }, size_of::<libc::ucred>() as u32);
    // SAFETY: each pointer comes with the size of what it points to.
    unsafe {
        let socket = Fd(syscall!(SYS_socket, libc::AF_UNIX, kind, 0).ok()? as i32);
        [by_name, by_path]
            .iter()
            .find(|address| syscall!(SYS_connect, socket.0, address.as_ptr(), address.len()).is_ok())?;
        syscall!(SYS_getsockopt, socket.0, libc::SOL_SOCKET, libc::SO_PEERCRED, &raw mut peer, &raw mut size).ok()?;
        // In a new user namespace the collector's user has the number that this process's has.
        (u64::from(peer.uid) == session.uid || Ok(peer.uid as usize) == syscall!(SYS_geteuid)).then_some(socket)
    }
}

#[inline(never)]
pub fn tell(message: Message) {
    Parcel::new().send(message);
}

/// Waits until the collector has finished the trace.
#[inline(never)]
pub fn say_goodbye() {
    Parcel::new().send(Message::Goodbye).inspect(await_close);
}

/// Waits, for three seconds at most, until the collector has dealt with a message.
pub fn await_close(socket: &Fd) {
    await_close_for(socket, 3 * clock::SECOND);
}

pub fn await_close_for(socket: &Fd, time: u64) {
    let (mut wait, mut left) = (libc::pollfd { fd: socket.0, events: libc::POLLIN, revents: 0 }, clock::timespec(time));
    // SAFETY: the kernel reads and updates one pollfd and one timespec.
    while unsafe { syscall!(SYS_ppoll, &raw mut wait, 1, &raw mut left, 0, 8) } == Err(libc::EINTR) {}
}
