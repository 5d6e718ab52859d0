//! Byte shuffles that compress and expand eight lanes, by mask, where no instruction does.

/// An index that gives zero.
const NONE: u8 = 0x80;

#[repr(align(64))]
pub struct Shuffles<const BYTES: usize>([[u8; BYTES]; 256]);

pub static COMPRESS_BYTES: Shuffles<8> = Shuffles::new(true);
#[cfg(target_arch = "aarch64")]
pub static EXPAND_BYTES: Shuffles<8> = Shuffles::new(false);
pub static COMPRESS_WORDS: Shuffles<16> = Shuffles::new(true);
pub static EXPAND_WORDS: Shuffles<16> = Shuffles::new(false);

impl<const BYTES: usize> Shuffles<BYTES> {
    const fn new(compresses: bool) -> Self {
        let mut table = [[NONE; BYTES]; 256];
        let mut mask = 0;
        while mask < 256 {
            let (mut spread, mut packed) = (0, 0);
            while spread < BYTES {
                if mask >> (spread * 8 / BYTES) & 1 == 1 {
                    let (to, from) = if compresses { (packed, spread) } else { (spread, packed) };
                    table[mask][to] = from as u8;
                    packed += 1;
                }
                spread += 1;
            }
            mask += 1;
        }
        Self(table)
    }

    /// For lanes `8 * part` to `8 * part + 7`.
    #[inline(always)]
    pub fn of(&self, mask: u64, part: usize) -> *const u8 {
        self.0[usize::from((mask >> (8 * part)) as u8)].as_ptr()
    }
}

/// How many of the first `lanes` are in `mask`. `lanes` is less than 64.
#[inline(always)]
pub fn before(mask: u64, lanes: usize) -> usize {
    (mask & ((1 << lanes) - 1)).count_ones() as usize
}
