//! `simulate` and `ingest`, as a pipeline runs them.

use flowtune::fields::{Boundary, Fields, Role, Tile};

use crate::sandbox::Sandbox;

const CONVECTION: &str = r#"
[stages.flow]
kind = "simulate"
equation = "rbc"
runs = 5
frames = 6
spin_up = 20
rayleigh = 1e5
grid = [16, 64]
shape = [8, 32]
variables = ["velocity", "buoyancy"]

[stages.data]
kind = "ingest"
needs = ["flow"]
"#;

fn with_convection() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", CONVECTION);
    sandbox
}

#[test]
fn a_simulation_is_ingested_with_its_geometry() {
    let sandbox = with_convection();
    sandbox.run("p.toml", &[]);
    let fields = Fields::open(&sandbox.path("data/runs/p/data")).unwrap();
    let axes = fields.layout.geometry.axes().unwrap();
    let described = |axis: usize| (axes[axis].name.as_str(), axes[axis].boundary, axes[axis].even_spacing().unwrap());
    assert_eq!([described(0), described(1)], [("y", Boundary::Wall, 0.125), ("x", Boundary::Periodic, 0.125)]);
    assert!(fields.layout.simulated);
    assert_eq!((fields.frames.len(), fields.frames[4][5].time), (5, 22.5));

    let whole = Tile::whole(&[8, 32]);
    assert_eq!(fields.read(Role::Parameter, 0, 0, &whole).unwrap(), [1e5, 0.7]);
    let channels: Vec<_> = fields.layout.with_role(Role::State).flat_map(|state| state.channel_names()).collect();
    assert_eq!(channels, ["buoyancy", "velocity_x", "velocity_y"]);
    let frame = fields.read(Role::State, 4, 5, &whole).unwrap();
    let row = |row: usize| frame[row * 32 * 3..][..32 * 3].chunks(3);
    assert!(row(0).zip(row(7)).all(|(bottom, top)| bottom[0] > top[0]), "the bottom is the warm side");
    assert!(row(4).map(|cell| cell[0] * cell[2]).sum::<f32>() > 0.1, "warm fluid rises");

    let file = hdf5::File::open(sandbox.path("data/runs/p/flow/rayleigh_benard.hdf5")).unwrap();
    let stored = file.dataset("t1_fields/velocity").unwrap().read_dyn::<f32>().unwrap();
    assert_eq!(stored.shape(), [5, 6, 32, 8, 2], "The Well puts x before y");
    assert_eq!(stored[[4, 5, 9, 3, 1]], row(3).nth(9).unwrap()[2]);
}

#[test]
fn the_bytes_depend_on_neither_the_threads_nor_the_clock() {
    let results = ["1", "4"].map(|threads| {
        let sandbox = with_convection();
        sandbox.run("p.toml", &["--threads", threads]);
        // HDF5's object times are in whole seconds.
        std::thread::sleep(std::time::Duration::from_millis(1000));
        ["flow", "data"].map(|stage| sandbox.tree(&format!("data/runs/p/{stage}")))
    });
    assert!(results[0] == results[1]);
}

#[test]
fn the_pipelines_seed_does_not_redraw_the_data() {
    let sandbox = with_convection();
    sandbox.run("p.toml", &[]);
    assert_eq!(sandbox.run("p.toml", &["--seed", "5"]).stages("cached"), ["data", "flow"]);
    assert_eq!(sandbox.run("p.toml", &["--set", "flow.seed=5"]).stages("ran"), ["data", "flow"]);
}

#[test]
fn a_commands_files_are_ingested() {
    let sandbox = with_convection();
    let copy =
        r#"for n in 10 2; do cp "$FLOWTUNE_IN_flow"/*.hdf5 "$FLOWTUNE_OUT/$n.h5"; done; echo >"$FLOWTUNE_OUT/log""#;
    let more = format!("[stages.copies]\nkind = 'command'\nneeds = ['flow']\nrun = '{copy}'\n");
    sandbox.write("p.toml", CONVECTION.replace(r#"["flow"]"#, "['copies']") + &more);
    sandbox.flowtune(&["run", "p.toml"]).exits(1).says("cannot ingest log");
    sandbox.run("p.toml", &["--set", "data.select=*.h5", "--set", "data.coarsen={ x = 2 }"]);
    let fields = Fields::open(&sandbox.path("data/runs/p/data")).unwrap();
    assert_eq!(fields.trajectory_names[4..6], ["2.h5#4", "10.h5#0"]);
    assert_eq!(fields.layout.geometry.axes().unwrap()[1].coordinates.as_ref().unwrap()[..2], [0.0625, 0.3125]);
}

#[test]
fn wrong_parameters_are_refused_before_anything_runs() {
    let sandbox = with_convection();
    for (setting, message) in [
        ("flow.equation=navier", "navier"),
        ("flow.rayliegh=1", "`rayleigh`"),
        ("flow.runs=many", "`runs`"),
        ("flow.runs=0", "`runs` must be from 1"),
        ("flow.prandtl=-1", "`prandtl` must be"),
        ("flow.shape=[0, 5]", "no subsample"),
        ("flow.rayleigh=1e-9", "steps of the solver"),
        ("data.path=p.toml", "either a `path` or needs"),
        ("data.axes=['y', 'lon']", "lon"),
        ("data.axes=['x', 'x']", "twice"),
        ("data.crop={ x = [4, 2] }", "one past the last"),
        ("data.coarsen=0", "at least 1"),
        ("data.bounds={ mim = 0 }", "unknown key `mim`"),
        ("data.bounds={ min = 1, max = 0 }", "`min` below `max`"),
    ] {
        sandbox.flowtune(&["run", "p.toml", "--set", setting]).exits(2).says(message);
    }
    sandbox.flowtune(&["run", "p.toml", "--set", "flow.solver_step=0.5"]).exits(1).says("blew up");
}
