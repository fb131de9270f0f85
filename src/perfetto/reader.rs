//! Reads a trace packet by packet, in memory that does not grow with the file.

use super::proto::{TracePacket, trace_packet::Data};
use anyhow::{Context, Result, bail};
use prost::Message;
use std::io::{BufRead, BufReader, Read};

/// The most that Perfetto itself takes for one packet.
const LARGEST_PACKET: u64 = 256 << 20;
/// Field 1, with a length.
const PACKET_TAG: u8 = 0x0a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The file stops inside a packet, or goes on with zeros. All before that has been read.
    Cut,
}

/// Passes every packet to `take`, those inside compressed ones included. The file may be gzipped.
pub fn read(input: impl Read, mut take: impl FnMut(TracePacket) -> Result<()>) -> Result<Ending> {
    let mut input = BufReader::with_capacity(1 << 16, input);
    let mut unpack = |packet: TracePacket| match &packet.data {
        Some(Data::CompressedPackets(bytes)) => {
            match packets(BufReader::with_capacity(1 << 16, flate2::bufread::ZlibDecoder::new(&bytes[..])), &mut take)?
            {
                Ending::Whole => Ok(()),
                Ending::Cut => bail!("a compressed batch is damaged"),
            }
        }
        _ => take(packet),
    };
    if input.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        packets(BufReader::new(flate2::bufread::MultiGzDecoder::new(input)), &mut unpack)
    } else {
        packets(input, &mut unpack)
    }
}

fn packets(mut input: impl BufRead, take: &mut impl FnMut(TracePacket) -> Result<()>) -> Result<Ending> {
    let mut body = Vec::new();
    loop {
        let mut bytes = input.by_ref().bytes();
        match bytes.next().transpose()? {
            None => return Ok(Ending::Whole),
            Some(0) => return Ok(Ending::Cut),
            Some(PACKET_TAG) => {}
            Some(_) => bail!("it is not in Perfetto's protobuf format"),
        }
        let mut length = 0;
        for shift in (0..35).step_by(7) {
            let Some(byte) = bytes.next().transpose()? else { return Ok(Ending::Cut) };
            length |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        if length > LARGEST_PACKET {
            bail!("a packet claims to be {length} bytes long");
        }
        body.clear();
        if input.by_ref().take(length).read_to_end(&mut body)? < length as usize {
            return Ok(Ending::Cut);
        }
        take(TracePacket::decode(&body[..]).context("a packet is damaged")?)?;
    }
}
