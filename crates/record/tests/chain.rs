#![allow(clippy::unwrap_used)]

use ceteris_base::Exit;
use ceteris_record::chain::{Head, Reader};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

fn chain() -> (Vec<Vec<u8>>, Head) {
    let mut head = Head::default();
    ((0..4).map(|number| head.seal(&json!({"text": format!("é\n{number}")}))).collect(), head)
}

fn verify(bytes: &[u8], sealed: Option<Head>) -> anyhow::Result<u64> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    let mut reader = Reader::open(file.path(), Head::default())?;
    while reader.advance()? {}
    sealed.map_or(Ok(()), |head| reader.expect_end(head))?;
    Ok(reader.head().events)
}

#[test]
fn each_kind_of_damage_is_named() {
    let (lines, head) = chain();
    let fault = |order: &[usize]| {
        verify(
            &order.iter().flat_map(|index| lines[*index].clone()).collect::<Vec<_>>(),
            Some(head),
        )
        .unwrap_err()
        .to_string()
    };
    assert_eq!(verify(&lines.concat(), Some(head)).unwrap(), 4);
    assert!(fault(&[0, 2, 3]).contains("event 3 stands where event 2 belongs"));
    assert!(fault(&[1, 0, 2, 3]).contains("event 2 stands where event 1 belongs"));
    assert!(fault(&[0, 1, 2]).contains("cut off after event 3 of 4"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_changed_byte_is_caught(at: usize, flip in 1..=255u8) {
        let (lines, head) = chain();
        let mut bytes = lines.concat();
        let at = at % bytes.len();
        bytes[at] ^= flip;
        prop_assert_eq!(Exit::of(&verify(&bytes, Some(head)).unwrap_err()), Some(Exit::Unverified));
    }

    #[test]
    fn a_torn_end_loses_only_the_torn_line(at: usize) {
        let bytes = chain().0.concat();
        let kept = &bytes[..at % bytes.len()];
        prop_assert_eq!(verify(kept, None).unwrap(), kept.iter().filter(|byte| **byte == b'\n').count() as u64);
    }
}
