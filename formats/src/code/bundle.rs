//! Clang's offload bundles, plain and compressed.

use crate::api::Memory;
use crate::bytes::{Cursor, PAGE, from_words, word};
use crate::trace::limits::room_for;
use anyhow::{Context, Result, bail, ensure};
use std::borrow::Cow;

pub const ELF_MAGIC: &[u8] = b"\x7fELF";
const PLAIN_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// A compressed bundle may grow to this size, and beyond it by this factor, up to the last size.
const MAX_GROWTH: (u64, u64, u64) = (256 << 20, 1024, 8 << 30);
const MAX_ENTRIES: u64 = 4096;

/// The length of the image at `address`, which HIP is never told. `None` for anything that is not an image.
pub fn image_size(memory: &dyn Memory, address: u64) -> Option<u64> {
    let int = |offset: u64, size| memory.read(address.checked_add(offset)?, size).map(word);
    let magic = memory.read(address, 4)?;
    if magic == ELF_MAGIC {
        // The section headers usually come last, but nothing requires it.
        let (table, entry_size, count) = (int(0x28, 8)?, int(0x3a, 2)?, int(0x3c, 2)?);
        (0..count).try_fold(table.checked_add(entry_size * count)?, |end, index| {
            let section = table + index * entry_size;
            let field = |offset, size| int(section.checked_add(offset)?, size);
            let in_file = field(4, 4)? != u64::from(object::elf::SHT_NOBITS);
            Some(if in_file { end.max(field(0x18, 8)?.checked_add(field(0x20, 8)?)?) } else { end })
        })
    } else if magic == COMPRESSED_MAGIC {
        int(8, size_width(int(4, 2)?)?)
    } else if memory.read(address, PLAIN_MAGIC.len())? == PLAIN_MAGIC {
        let mut header = PLAIN_MAGIC.len() as u64 + 8;
        (0..int(header - 8, 8).filter(|count| *count <= MAX_ENTRIES)?).try_fold(header, |end, _| {
            let entry_end = int(header, 8)?.checked_add(int(header + 8, 8)?)?;
            header = int(header + 16, 8)?.checked_add(header + 24)?;
            Some(end.max(entry_end).max(header))
        })
    } else {
        None
    }
}

/// How wide a compressed bundle's sizes are. Version 1 gives no total size, and HIP does not take it.
fn size_width(version: u64) -> Option<usize> {
    match version {
        2 => Some(4),
        3 => Some(8),
        _ => None,
    }
}

/// Visits each piece of GPU code in an image, with its target if a bundle names one.
pub fn for_each_entry(image: &[u8], mut visit: impl FnMut(Option<&str>, &[u8]) -> Result<()>) -> Result<()> {
    let image = decompress(image)?;
    let Some(header) = image.strip_prefix(PLAIN_MAGIC) else { return visit(None, &image) };
    let mut cursor = Cursor(header);
    let cut_off = "the bundle is cut off";
    let (count, mut unclaimed) = (cursor.int(8).context(cut_off)?, image.len());
    ensure!(count <= MAX_ENTRIES, "the bundle has more than {MAX_ENTRIES} entries");
    for _ in 0..count {
        let mut entry = || {
            let [offset, size, id_len] = [cursor.int(8)?, cursor.int(8)?, cursor.int(8)?].map(|n| n as usize);
            Some((cursor.take(id_len)?, image.get(offset..)?.get(..size)?))
        };
        let (id, code) = entry().context(cut_off)?;
        unclaimed = unclaimed.checked_sub(code.len()).context("the bundle's entries overlap")?;
        if !id.starts_with(b"host-") {
            visit(Some(&String::from_utf8_lossy(id)), code)?;
        }
    }
    Ok(())
}

/// A plain bundle of a code object for `target`, and of the entries that can be read from `image`.
pub fn add_object(image: &[u8], object: &[u8], target: Option<&str>) -> Vec<u8> {
    let Some(target) = target else { return object.into() };
    let mut others = Vec::new();
    // A code object that is already there could not be read, and would spoil the rest.
    _ = for_each_entry(image, |id, code| {
        others.extend(id.filter(|_| !code.starts_with(ELF_MAGIC)).map(|id| (id.to_string(), code.to_vec())));
        Ok(())
    });
    plain_bundle([(format!("hipv4-amdgcn-amd-amdhsa--{target}"), object.into())].into_iter().chain(others))
}

/// An image of what `edit` makes of each code object, with nothing else in it. It is empty if no object is left.
pub fn with_objects(image: &[u8], mut edit: impl FnMut(Option<&str>, &[u8]) -> Option<Vec<u8>>) -> Result<Vec<u8>> {
    let (mut bare, mut entries) = (Vec::new(), Vec::new());
    for_each_entry(image, |id, code| {
        match (id, code.starts_with(ELF_MAGIC).then(|| edit(id, code)).flatten()) {
            (Some(id), Some(object)) => entries.push((id.to_string(), object)),
            (None, Some(object)) => bare = object,
            (_, None) => {}
        }
        Ok(())
    })?;
    Ok(if entries.is_empty() { bare } else { plain_bundle(entries.into_iter()) })
}

fn plain_bundle(entries: impl Iterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let entries: Vec<_> = [("host-x86_64-unknown-linux-gnu-".into(), Vec::new())].into_iter().chain(entries).collect();
    let mut header = [PLAIN_MAGIC, &from_words(&[entries.len() as u64])].concat();
    let mut bundle = vec![0; header.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>()];
    for (id, code) in entries {
        bundle.resize(bundle.len().next_multiple_of(PAGE as usize), 0);
        header.extend(from_words(&[bundle.len(), code.len(), id.len()].map(|number| number as u64)));
        header.extend(id.bytes());
        bundle.extend(code);
    }
    bundle[..header.len()].copy_from_slice(&header);
    bundle
}

fn decompress(image: &[u8]) -> Result<Cow<'_, [u8]>> {
    let Some(header) = image.strip_prefix(COMPRESSED_MAGIC) else { return Ok(image.into()) };
    let mut cursor = Cursor(header);
    let mut fields = || {
        let (width, method) = (size_width(cursor.int(2)?)?, cursor.int(2)?);
        let (_total_size, size, _hash) = (cursor.int(width)?, cursor.int(width)?, cursor.int(8)?);
        Some((method, size))
    };
    let (method, size) = fields().context("the compressed bundle has an unknown header")?;
    let most = (MAX_GROWTH.1 * image.len() as u64).clamp(MAX_GROWTH.0, MAX_GROWTH.2);
    ensure!(size <= most, "the bundle would grow to {size} bytes, past the limit of {most} for its size");
    let plain = match method {
        0 => miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(cursor.0, size as usize)
            .map_err(anyhow::Error::msg)?,
        1 => {
            let mut plain = room_for(size)?;
            zstd::bulk::Decompressor::new()?.decompress_to_buffer(cursor.0, &mut plain)?;
            plain
        }
        _ => bail!("the bundle is compressed by unknown method {method}"),
    };
    Ok(plain.into())
}
