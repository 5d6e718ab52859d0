//! Each block keeps only the bits that differ among its values.

use crate::Element;

const BLOCK: usize = 256;

/// A block is the bits that are set in all its words, the bits that differ, and those of each word.
pub fn encode(_element: Element, plain: &[u8], out: &mut [u8]) -> Option<usize> {
    let (blocks, tail) = plain.as_chunks::<BLOCK>();
    let mut rest = &mut *out;
    let mut put =
        |bytes: &[u8]| rest.split_off_mut(..bytes.len()).map(|to| to.copy_from_slice(bytes));
    put(&(plain.len() as u32).to_le_bytes())?;
    for block in blocks {
        let words: [u32; 64] =
            std::array::from_fn(|at| u32::from_le_bytes(block.as_chunks().0[at]));
        let all = words.iter().fold(!0, |all, word| all & word);
        let differing = words.iter().fold(0, |any, word| any | word) ^ all;
        put(&all.to_le_bytes())?;
        put(&differing.to_le_bytes())?;
        for bit in (0..32).filter(|bit| differing >> bit & 1 == 1) {
            let plane = (0..64).fold(0, |plane, at| plane | u64::from(words[at] >> bit & 1) << at);
            put(&plane.to_le_bytes())?;
        }
    }
    put(tail)?;
    let unused = rest.len();
    Some(out.len() - unused)
}

pub fn decode(mut code: &[u8], plain: &mut [u8]) -> Option<()> {
    (take(&mut code)? == (plain.len() as u32).to_le_bytes()).then_some(())?;
    let (blocks, tail) = plain.as_chunks_mut::<BLOCK>();
    for block in blocks {
        let mut words = [u32::from_le_bytes(take(&mut code)?); 64];
        let differing = u32::from_le_bytes(take(&mut code)?);
        for bit in (0..32).filter(|bit| differing >> bit & 1 == 1) {
            let plane = u64::from_le_bytes(take(&mut code)?);
            for (at, word) in words.iter_mut().enumerate() {
                *word |= ((plane >> at) as u32 & 1) << bit;
            }
        }
        block.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    }
    (code.len() == tail.len()).then(|| tail.copy_from_slice(code))
}

fn take<const N: usize>(code: &mut &[u8]) -> Option<[u8; N]> {
    code.split_off(..N)?.try_into().ok()
}

#[test]
fn floats_shrink_and_come_back() {
    let values = (0..1000).map(|index| (index as f32).sin().to_bits() & 0xffff_0000);
    let plain: Vec<u8> = values.flat_map(u32::to_le_bytes).collect();
    let (mut code, mut back) = (vec![0; plain.len()], vec![0; plain.len()]);
    let len = encode(Element::F32, &plain, &mut code).unwrap();
    assert!(len < plain.len() * 2 / 3);
    assert_eq!(decode(&code[..len], &mut back), Some(()));
    assert_eq!(back, plain);
}
