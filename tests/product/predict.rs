//! `flowtune predict`, from a model's folder alone.

use ndarray::{Array4, Ix4};

use crate::chain::{wave, write_own};
use crate::sandbox::Sandbox;

/// A folder that holds only `model/`, trained on waves in kelvin on a grid of 16 by 24.
fn with_model() -> Sandbox {
    let (trained, elsewhere) = (Sandbox::new(), Sandbox::new());
    write_own(&trained, |at| 300.0 + wave(at));
    trained.run("own.toml", &["--until", "base", "--set", "base.steps=500", "--set", "data.units=K"]);
    for (name, bytes) in trained.tree("data/runs/own/base") {
        elsewhere.write(&format!("model/{}", name.display()), bytes);
    }
    elsewhere
}

fn write_input(sandbox: &Sandbox, name: &str, shape: (usize, usize, usize, usize)) {
    let file = hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).create(sandbox.path("new.h5"));
    let values = Array4::from_shape_fn(shape, |(run, frame, y, x)| 300.0 + wave((run + 20, frame, y, x)));
    file.unwrap().new_dataset_builder().with_data(&values).create(name).unwrap();
}

/// The forecast's shape, and its root mean square error if its first lead is frame `first`.
fn outcome(sandbox: &Sandbox, name: &str, first: usize) -> (Vec<usize>, f32) {
    let file =
        hdf5::File::with_options().with_fapl(|access| access.file_locking(false)).open(sandbox.path("out.h5")).unwrap();
    assert_eq!(file.dataset("time").unwrap().read_2d::<f64>().unwrap()[[0, 0]], first as f64);
    let values = file.dataset(name).unwrap().read::<f32, Ix4>().unwrap();
    let error = |((run, lead, y, x), value): (_, &f32)| (value - 300.0 - wave((run + 20, first + lead, y, x))).powi(2);
    (values.shape().to_vec(), (values.indexed_iter().map(error).sum::<f32>() / values.len() as f32).sqrt())
}

#[test]
fn it_forecasts_any_horizon_on_any_grid_and_names_what_is_wrong() {
    let sandbox = with_model();
    let predict =
        |more: &[&str]| sandbox.flowtune(&[&["predict", "model", "new.h5", "--output", "out.h5"], more].concat());
    // Persistence would be off by 0.4 or more.
    for (input, more, first, shape) in [
        ((3, 5, 16, 24), &[][..], 5, [3, 2, 16, 24]),
        ((1, 5, 16, 24), &["--start", "1", "--horizon", "5"], 3, [1, 5, 16, 24]),
        ((1, 2, 37, 61), &[], 2, [1, 2, 37, 61]),
        ((1, 2, 11, 24), &[], 2, [1, 2, 11, 24]),
    ] {
        write_input(&sandbox, "u", input);
        predict(more).exits(0).says("out.h5");
        let (found, error) = outcome(&sandbox, "u", first);
        assert!(found == shape && error < 0.1, "{input:?}: {found:?} with an error of {error}");
    }

    write_input(&sandbox, "sst", (1, 2, 16, 24));
    predict(&[]).exits(2).says("`u`").says("sst");
    predict(&["--set", r#"variables=["sst"]"#]).exits(0);
    assert!(outcome(&sandbox, "sst", 2).1 < 0.1);
    let kept = std::fs::read(sandbox.path("out.h5")).unwrap();

    write_input(&sandbox, "u", (1, 2, 16, 24));
    predict(&["--set", r#"axes=["time", "channel", "y", "x"]"#])
        .exits(2)
        .says("are [u], but the input's are [u_0, u_1]");
    predict(&["--start", "1"]).exits(2).says("needs 2 frames from frame 1 on, but trajectory 0 has 2");
    predict(&["--set", "units=degC"]).exits(2).says("`u` in K, but the input has it in degC");
    predict(&["--set", "time_step=2"]).exits(2).says("2 apart in time, and the model's were 1");
    predict(&["--set", "crp={}"]).exits(2).says("`crp`");
    sandbox.flowtune(&["predict", "model", "new.h5", "--output", "./new.h5"]).exits(2).says("would replace an input");
    sandbox.flowtune(&["predict", "nothing", "new.h5", "--output", "out.h5"]).exits(2).says("the model in nothing");
    assert_eq!(std::fs::read(sandbox.path("out.h5")).unwrap(), kept);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 3, "no scratch folder is left");
}
