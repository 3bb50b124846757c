//! Small sets of fields for tests.

use tempfile::TempDir;

use super::{
    Axis, Boundary, Bounds, Channel, Fields, FieldsWriter, FrameKey, Geometry, Layout, Role, Task, Trajectory, Variable,
};

pub fn grid(shape: &[usize]) -> Geometry {
    let names = &["z", "y", "x"][3 - shape.len()..];
    Geometry::Grid(names.iter().zip(shape).map(|(name, &size)| Axis::new(name, size, Boundary::Open)).collect())
}

/// One variable, `u`, with frames at `times` and values by trajectory, step and cell.
pub fn fields_at(times: &[Vec<f64>], shape: &[usize], value: impl Fn(usize, usize, usize) -> f32) -> (TempDir, Fields) {
    let folder = tempfile::tempdir().unwrap();
    let variables = vec![Variable::scalar("u", Role::State)];
    let layout = Layout { geometry: grid(shape), variables, time_units: None, simulated: true };
    let writer = FieldsWriter::create(folder.path(), layout).unwrap();
    let mut shard = writer.shard(0, "made up").unwrap();
    for (trajectory, times) in times.iter().enumerate() {
        for (step, &time) in times.iter().enumerate() {
            let cells: Vec<f32> = (0..shape.iter().product()).map(|cell| value(trajectory, step, cell)).collect();
            shard.push(writer.frames(vec![FrameKey { trajectory, step, time }], vec![cells.into()])).unwrap();
        }
    }
    let shard = shard.finish().unwrap();
    let trajectories = (0..times.len()).map(|number| Trajectory { name: number.to_string(), ..Default::default() });
    writer.finish(trajectories.collect(), vec![shard]).unwrap();
    let fields = Fields::open(folder.path()).unwrap();
    (folder, fields)
}

/// A channel that normalising leaves as it is.
pub fn channel() -> Channel {
    Channel {
        name: "u".into(),
        variable: "u".into(),
        units: None,
        along: None,
        log1p: false,
        shift: 0.0,
        scale: 1.0,
        bounds: Bounds::default(),
        range: 8.0,
        change: 1.0,
        has_missing: false,
        input_only: false,
    }
}

/// To forecast that one channel.
pub fn task(shape: &[usize], history: usize, horizon: usize) -> Task {
    let (forcing, statics, parameters, source) = Default::default();
    Task {
        history,
        horizon,
        geometry: grid(shape),
        tile: None,
        state: vec![channel()],
        forcing,
        statics,
        parameters,
        source,
        position_inputs: None,
    }
}
