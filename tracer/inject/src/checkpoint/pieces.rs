//! Cuts memory into the pieces of a checkpoint. Blocks of one repeated byte are named, and not sent.

use hiptape_channel::{Piece, PieceBytes, Place, Sender};
use hiptape_formats::trace::BLOB_SIZE;

fn repeated_byte(block: &[u8]) -> Option<u8> {
    block.split_first().filter(|(_, rest)| *rest == &block[..rest.len()]).map(|(first, _)| *first)
}

/// How many of these bytes take room, at most.
pub fn stored_size(bytes: &[u8]) -> u64 {
    bytes.chunks(BLOB_SIZE).filter(|block| repeated_byte(block).is_none()).map(|block| block.len() as u64).sum()
}

/// Takes each place's bytes in order.
#[derive(Default)]
pub struct Pieces {
    /// The place, offset, byte and length of a run that may yet grow.
    run: Option<(Place, u64, u8, u64)>,
}

impl Pieces {
    /// Returns whether it had to send the block's bytes.
    pub fn add(&mut self, place: Place, offset: u64, block: &[u8], sender: &mut Sender) -> bool {
        let repeated = repeated_byte(block).filter(|_| !matches!(place, Place::Array { .. }));
        if let Some((own, _, byte, len)) = &mut self.run
            && (*own, Some(*byte)) == (place, repeated)
        {
            *len += block.len() as u64;
            return false;
        }
        self.flush(sender);
        match repeated {
            Some(byte) => self.run = Some((place, offset, byte, block.len() as u64)),
            None => sender.piece(Piece { place, offset, bytes: PieceBytes::Stored(block) }),
        }
        repeated.is_none()
    }

    pub fn flush(&mut self, sender: &mut Sender) {
        if let Some((place, offset, byte, len)) = self.run.take() {
            sender.piece(Piece { place, offset, bytes: PieceBytes::Repeated { byte, len } });
        }
    }
}
