use super::*;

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
    pipeline.post(WORK);
    let Dispatch { shard, slice, .. } = pipeline.dispatch(0).unwrap();
    assert_eq!(pipeline.expect(1 - shard, &slice), None);
    assert_eq!(pipeline.expect(shard, &Slice { elements: 4, ..slice }), None);
    assert_eq!(pipeline.expect(shard, &Slice { index: 8, ..slice }), None);
    assert_eq!(pipeline.expect(1 - shard, &Slice { index: 1, ..slice }), None);
    assert_eq!(pipeline.expect(shard, &slice), Some(Destination::Output(0)));
    assert_eq!(pipeline.expect(shard, &slice), None);
}

#[test]
fn more_slices_are_in_flight_only_while_they_shrink() {
    let mut pipeline = Pipeline::default();
    let geometry = Geometry { slice_bytes: 800, window: 12, plain_window: 4 };
    pipeline.restart(geometry, 0, &[Route { weight: 1, slots: 99 }], 1).unwrap();
    pipeline.set_sending(true);
    pipeline.post(Work { count: 1 << 30, ..WORK });
    let mut sent = VecDeque::new();
    for (wire_len, in_flight) in [(800, 4), (400, 8), (80, 12), (800, 4)] {
        for _ in 0..200 {
            sent.extend(std::iter::from_fn(|| pipeline.dispatch(0)));
            let slice = sent.pop_front().unwrap().slice;
            pipeline.expect(0, &slice).unwrap();
            pipeline.received(slice.index, wire_len);
        }
        assert_eq!(sent.len() + 1, in_flight);
    }
}

#[test]
fn window_credit_and_the_operation_limit_all_bind() {
    for (slots, in_flight) in [(1, 2), (9, 4)] {
        let mut pipeline = running(slots);
        assert_eq!(std::iter::from_fn(|| pipeline.post(WORK)).count(), MAX_IN_FLIGHT);
        assert_eq!(std::iter::from_fn(|| pipeline.dispatch(0)).count(), in_flight);
    }
}
