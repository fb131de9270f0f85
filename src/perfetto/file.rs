//! The trace on disk: compressed batches, of which a reader only ever finds whole ones.

use super::proto::{Trace, TracePacket, trace_packet::Data};
use flate2::{Compression, write::ZlibEncoder};
use prost::Message;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

/// Perfetto asks for compressed packets under 512 KB.
const BATCH_BYTES: usize = 480 << 10;
/// How much may wait in memory while the disk refuses it.
const BACKLOG_BYTES: usize = 16 << 20;

pub struct TraceFile {
    file: File,
    batch: Vec<u8>,
    compressor: ZlibEncoder<Vec<u8>>,
    /// Whole batches that are not on disk yet. They hold names that later ones use, so none can be skipped.
    backlog: Vec<u8>,
    written: u64,
    error: Option<io::Error>,
}

impl TraceFile {
    pub fn new(file: File) -> Self {
        let compressor = ZlibEncoder::new(Vec::new(), Compression::new(3));
        Self { file, batch: Vec::new(), compressor, backlog: Vec::new(), written: 0, error: None }
    }

    pub fn push(&mut self, packet: &TracePacket) {
        prost::encoding::message::encode(1, packet, &mut self.batch);
        if self.batch.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    /// Nothing more should be pushed that can be left out.
    pub fn is_jammed(&self) -> bool {
        self.backlog.len() > BACKLOG_BYTES
    }

    pub fn is_written(&self) -> bool {
        self.batch.is_empty() && self.backlog.is_empty()
    }

    pub fn flush(&mut self) {
        if !self.batch.is_empty() {
            let compressed = self.compressor.write_all(&self.batch).and_then(|()| self.compressor.reset(Vec::new()));
            let data = Some(Data::CompressedPackets(compressed.expect("a vector takes any write")));
            self.backlog.extend(Trace { packet: vec![TracePacket { data, ..TracePacket::default() }] }.encode_to_vec());
            self.batch.clear();
        }
        self.error = self.file.write_all(&self.backlog).err();
        if self.error.is_none() {
            self.written += std::mem::take(&mut self.backlog).len() as u64;
        } else {
            // On a pipe these fail, and so will every later write.
            let _ = self.file.set_len(self.written).and_then(|()| self.file.seek(SeekFrom::Start(self.written)));
        }
    }

    /// An error means that the file lacks what was last pushed.
    pub fn commit(&mut self) -> io::Result<()> {
        self.flush();
        self.error.take().map_or(Ok(()), Err)?;
        // A network file system may report a full disk only when a descriptor is closed.
        Ok(nix::unistd::close(self.file.try_clone()?)?)
    }
}
