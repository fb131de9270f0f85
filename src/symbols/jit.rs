//! Names for generated code, from the `/tmp/perf-PID.map` file that a JIT compiler appends to.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

pub struct JitMap {
    /// The same file, as seen through the process's own root and through ours.
    paths: [PathBuf; 2],
    /// `/tmp` is shared: the file must be this user's, and no older than the process.
    owners: [u32; 2],
    started: SystemTime,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    /// By start: the end and the name.
    functions: BTreeMap<u64, (u64, String)>,
}

impl JitMap {
    /// `own_pid` is the number that the process has in its own namespace.
    pub fn new(pid: u32, own_pid: u32, started: SystemTime) -> Self {
        let paths = [format!("/proc/{pid}/root/tmp/perf-{own_pid}.map").into(), format!("/tmp/perf-{pid}.map").into()];
        let us = nix::unistd::geteuid().as_raw();
        let owners = [us, std::fs::metadata(format!("/proc/{pid}")).map_or(us, |process| process.uid())];
        Self { paths, owners, started, file: None, line: Vec::new(), functions: BTreeMap::new() }
    }

    /// Reads what has been added since the last time.
    pub fn refresh(&mut self) {
        if self.file.is_none() {
            let open =
                |path| OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path);
            let fits = |about: std::fs::Metadata| {
                about.is_file()
                    && self.owners.contains(&about.uid())
                    && about.modified().is_ok_and(|time| time >= self.started)
            };
            self.file =
                self.paths.iter().flat_map(open).find(|file| file.metadata().is_ok_and(fits)).map(BufReader::new);
        }
        while self.file.as_mut().is_some_and(|file| file.read_until(b'\n', &mut self.line).is_ok())
            && self.line.ends_with(b"\n")
        {
            let line = std::mem::take(&mut self.line);
            self.add(&String::from_utf8_lossy(&line));
        }
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.trim().split_once(' ')?;
        let (size, name) = rest.trim_start().split_once(' ')?;
        let (start, name) = (hex(start)?, name.trim().to_owned());
        let end = start.checked_add(hex(size)?)?;
        // Newer code has taken the place of whatever it overlaps.
        while let Some((&old, _)) = self.functions.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, name));
        Some(())
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_lines_replace_the_code_that_they_overlap() {
        let mut map = JitMap::new(0, 0, SystemTime::now());
        for line in
            ["1000 100 old one", "0x1200 0x10 kept\r", "nonsense", "ffffffffffffffff 10 x", "1080 20 JS:*new a.js:1"]
        {
            map.add(line);
        }
        assert_eq!(
            [0x1000, 0x1090, 0x1205].map(|address| map.find(address)),
            [None, Some("JS:*new a.js:1"), Some("kept")]
        );
    }
}
