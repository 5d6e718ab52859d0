use super::*;
use crate::wire::Encoding;

const WORK: Work = Work { count: 6, data_type: DataType::F32, op: ReduceOp::Sum, narrowed: None };

fn running(slots: u32) -> Pipeline {
    let mut pipeline = Pipeline::default();
    let routes = [Route { weight: 1, slots }; 2];
    pipeline.restart(Geometry::fixed(8, 4), 0, &routes, 1).unwrap();
    pipeline.set_sending(true);
    pipeline
}

#[test]
fn only_a_result_that_is_owed_may_touch_the_output() {
    let mut pipeline = running(4);
    pipeline.post(WORK, Replay::FromCopy);
    let Dispatch { shard, slice, .. } = pipeline.dispatch(0).unwrap();
    assert_eq!(pipeline.expect(1 - shard, &slice), None);
    assert_eq!(pipeline.expect(shard, &Slice { elements: 4, ..slice }), None);
    assert_eq!(pipeline.expect(shard, &Slice { index: 8, ..slice }), None);
    assert_eq!(pipeline.expect(1 - shard, &Slice { index: 1, ..slice }), None);
    assert_eq!(pipeline.expect(shard, &slice), Some(Destination::Output(0)));
    assert_eq!(pipeline.expect(shard, &slice), None);
}

#[test]
fn a_new_plan_holds_until_weights_that_come_before_its_first_slice() {
    let mut pipeline = running(4);
    pipeline.restart(Geometry::fixed(8, 4), 0, &[Route { weight: 1, slots: 4 }], 1).unwrap();
    pipeline.reweight(9, [1]).unwrap();
    pipeline.set_sending(true);
    pipeline.post(WORK, Replay::FromCopy);
    let shards = std::iter::from_fn(|| pipeline.dispatch(0)).map(|sent| sent.shard);
    assert_eq!(Vec::from_iter(shards), [0, 0, 0]);
}

#[test]
fn more_slices_are_in_flight_only_while_they_shrink() {
    let mut pipeline = Pipeline::default();
    let geometry = Geometry { slice_bytes: 800, window: 12, plain_window: 4 };
    pipeline.restart(geometry, 0, &[Route { weight: 1, slots: 99 }], 1).unwrap();
    pipeline.set_sending(true);
    pipeline.post(Work { count: 1 << 30, ..WORK }, Replay::FromCopy);
    let mut sent = VecDeque::new();
    for (wire_len, in_flight) in [(800, 4), (400, 8), (80, 12), (800, 4)] {
        for _ in 0..200 {
            sent.extend(std::iter::from_fn(|| pipeline.dispatch(0)));
            let slice = sent.pop_front().unwrap().slice;
            pipeline.expect(0, &slice).unwrap();
            pipeline.received(slice.index, Payload::new(Encoding::Plain, wire_len));
        }
        assert_eq!(sent.len() + 1, in_flight);
    }
}

#[test]
fn window_credit_and_the_operation_limit_all_bind() {
    for (slots, in_flight) in [(1, 2), (9, 4)] {
        let mut pipeline = running(slots);
        assert_eq!(
            std::iter::from_fn(|| pipeline.post(WORK, Replay::FromCopy)).count(),
            MAX_IN_FLIGHT
        );
        assert_eq!(std::iter::from_fn(|| pipeline.dispatch(0)).count(), in_flight);
    }
}

/// Answers all that is scheduled as shards do, and gives where each slice was read from.
fn answer(pipeline: &mut Pipeline) -> Vec<Option<usize>> {
    let mut offsets = Vec::new();
    while let Some(Dispatch { shard, slice, input_offset, wants_receipts, .. }) =
        pipeline.dispatch(0)
    {
        pipeline.expect(shard, &slice).unwrap();
        pipeline.received(slice.index, Payload { wants_receipts, ..slice.plain() });
        offsets.push(input_offset);
    }
    offsets
}

#[test]
fn an_operation_with_no_copy_completes_once_it_is_confirmed() {
    let mut pipeline = running(4);
    pipeline.post(WORK, Replay::FromInput);
    pipeline.post(WORK, Replay::FromCopy);
    assert!(!pipeline.confirm(1));
    answer(&mut pipeline);
    assert_eq!([pipeline.next_receipt(0), pipeline.next_receipt(0)], [Some((0, 3)), None]);
    assert!(pipeline.confirm(2) && pipeline.in_flight() == (0..2));
    assert!(pipeline.confirm(3) && pipeline.in_flight().is_empty());
    let routes = [Route { weight: 1, slots: 4 }];
    assert!(pipeline.restart(Geometry::fixed(8, 4), 2, &routes, 1).is_err());
}

#[test]
fn it_stays_in_flight_while_a_replay_reads_its_input() {
    let mut pipeline = running(4);
    pipeline.post(WORK, Replay::FromInput);
    answer(&mut pipeline);
    pipeline.restart(Geometry::fixed(8, 4), 1, &[Route { weight: 1, slots: 4 }], 1).unwrap();
    pipeline.set_sending(true);
    pipeline.rule_out_replays();
    assert_eq!(pipeline.in_flight(), 0..1);
    assert_eq!(answer(&mut pipeline), [Some(8), Some(16)]);
    assert!(pipeline.in_flight().is_empty());
}

#[test]
fn a_halted_rank_sends_no_receipt() {
    let mut pipeline = running(4);
    pipeline.post(WORK, Replay::FromInput);
    pipeline.set_sending(false);
    assert_eq!(answer(&mut pipeline).len(), 3);
    assert!(!pipeline.has_queued(0));
}
