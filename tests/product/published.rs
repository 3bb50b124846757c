//! The layouts of published data sets, on small files whose values hold their own indices, and their pipelines.

use flowtune::fields::{Axis, Boundary, Fields, Geometry, Layout, Role, Variable};
use flowtune::formats::WellWriter;
use flowtune::tables::{StatsRow, WindowRow};
use hdf5::{File, H5Type};
use ndarray::{ArrayD, Dimension};

use crate::chain::{figure, table};
use crate::formats::{fields, frame, ingest};
use crate::sandbox::Sandbox;

pub fn create(sandbox: &Sandbox, name: &str) -> File {
    sandbox.write(name, "");
    File::with_options().with_fapl(|access| access.file_locking(false)).create(sandbox.path(name)).unwrap()
}

pub fn array<T: H5Type>(file: &File, name: &str, shape: &[usize], value: impl Fn(&[usize]) -> T) {
    let values = ArrayD::from_shape_fn(shape, |index| value(index.slice()));
    file.new_dataset_builder().with_data(&values).create(name).unwrap();
}

/// The indices as the digits of one number, in base 32. They are few and small enough for f32.
fn code(indices: &[usize]) -> f32 {
    indices.iter().fold(0, |code, index| 32 * code + index) as f32
}

/// Checks every value of the state against `expected(trajectory, step, cell in z, y, x order, channel)`.
#[track_caller]
fn assert_state(fields: &Fields, shape: &[usize], expected: impl Fn(usize, usize, &[usize], usize) -> f32) {
    assert_eq!(fields.layout.geometry.shape(), shape);
    let channels = fields.layout.channels(Role::State);
    for row in fields.frames.iter().flatten() {
        let values = frame(fields, Role::State, row.trajectory, row.step);
        for (cell, values) in ndarray::indices(shape).into_iter().zip(values.chunks(channels)) {
            let expected: Vec<_> =
                (0..channels).map(|channel| expected(row.trajectory, row.step, cell.slice(), channel)).collect();
            assert_eq!(values, expected, "{row:?} at {cell:?}");
        }
    }
}

/// Runs a shipped pipeline briefly, with each download replaced by the sandbox's file of that name.
fn run_shipped(sandbox: &Sandbox, name: &str) -> Fields {
    let text = std::fs::read_to_string(format!("{}/pipelines/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut pipeline: toml::Table = text.parse().unwrap();
    for (_, stage) in pipeline["stages"].as_table_mut().unwrap() {
        if let Some(url) = stage.get("url") {
            let file =
                stage.get("name").map_or(url.as_str().unwrap().rsplit('/').next(), |name| name.as_str()).unwrap();
            let run = format!(r#"install -D ../{file} "$FLOWTUNE_OUT/{file}""#);
            *stage = toml::Value::from(std::collections::BTreeMap::from([("kind", "command"), ("run", &run)]));
        }
    }
    assert!(!pipeline.to_string().contains("://"), "no address may be left");
    let file = format!("pipelines/{name}.toml");
    sandbox.write(&file, pipeline.to_string());
    let small = "base.model={name='fno',width=4,layers=1,modes=3}";
    let settings =
        [small, "base.steps=10", "candidates.pairs=12", "scorer.steps=20", "tuned.steps=4", "control.steps=4"];
    sandbox.run(&file, &settings.map(|setting| ["--set", setting]).concat());
    assert!(figure(&table(sandbox, &format!("{name}/evaluate")), "tuned", "mse").is_finite());
    assert!(sandbox.read(&format!("data/runs/{name}/report/report.html")).contains("tuned"));
    Fields::open(&sandbox.path(format!("data/runs/{name}/data"))).unwrap()
}

fn trajectories_of(sandbox: &Sandbox, stage: &str, split: &str) -> Vec<usize> {
    let windows = table::<WindowRow>(sandbox, stage);
    let mut all: Vec<_> = windows.iter().filter(|row| row.split == split).map(|row| row.trajectory).collect();
    all.dedup();
    all
}

#[test]
fn the_pdebench_pipeline_runs_on_groups_of_shallow_water() {
    let sandbox = Sandbox::new();
    let file = create(&sandbox, "2D_rdb_NA_NA.h5");
    for run in 0..10 {
        array(&file, &format!("{run:04}/data"), &[18, 14, 12, 1], |at| code(&[run, at[0], at[1], at[2]]));
        for (axis, length) in [("t", 18), ("x", 14), ("y", 12)] {
            array(&file, &format!("{run:04}/grid/{axis}"), &[length], |at| at[0] as f32 / 4.0);
        }
    }
    drop(file);
    assert_state(&run_shipped(&sandbox, "pdebench"), &[12, 14], |run, step, at, _| code(&[run, step, at[1], at[0]]));
    assert_eq!(trajectories_of(&sandbox, "pdebench/windows", "test"), [9]);
}

#[test]
fn pdebench_arrays_at_the_root_keep_their_axes_times_and_parameters() {
    let sandbox = Sandbox::new();
    for space in [&[5][..], &[5, 4], &[5, 4, 3]] {
        let file = create(&sandbox, "CFD_periodic_Train.hdf5");
        for (channel, name) in ["density", "pressure", "Vx", "Vy", "Vz"][..2 + space.len()].iter().enumerate() {
            array(&file, name, &[&[10, 2], space].concat(), |at| code(at) + channel as f32 / 2.0);
        }
        for (axis, &length) in ["t", "x", "y", "z"].iter().zip([3].iter().chain(space)) {
            array(&file, &format!("{axis}-coordinate"), &[length], |at| at[0] as f32 / 2.0);
        }
        file.new_attr::<f64>().create("eta").unwrap().write_scalar(&0.25).unwrap();
        drop(file);
        ingest(&sandbox, "*.hdf5", "").exits(0);
        let (read, shape) = (fields(&sandbox), Vec::from_iter(space.iter().rev().copied()));
        assert_state(&read, &shape, |run, step, at, channel| {
            code(&Vec::from_iter([run, step].into_iter().chain(at.iter().rev().copied()))) + channel as f32 / 2.0
        });
        assert_eq!(read.layout.variables[2].components, ["x", "y", "z"][..space.len()]);
        assert_eq!((read.frames[9][1].time, frame(&read, Role::Parameter, 9, 0)), (0.5, vec![0.25]));
        assert_eq!([0, 1].map(|run| read.given[run].split.clone().unwrap()), ["test", "train"]);
        assert!(read.layout.geometry.axes().unwrap().iter().all(|axis| axis.boundary == Boundary::Periodic));
    }
    ingest(&sandbox, "*.hdf5", "variables = ['Vy']").exits(0);
    assert_eq!(frame(&fields(&sandbox), Role::State, 0, 0)[0], 1.5);
    ingest(&sandbox, "*.hdf5", "variables = ['u']").exits(1).says("density, pressure, velocity, eta");
}

#[test]
fn pdebench_incompressible_flow_keeps_its_force() {
    let sandbox = Sandbox::new();
    let file = create(&sandbox, "ns.h5");
    array(&file, "velocity", &[2, 3, 5, 4, 2], code);
    array(&file, "particles", &[2, 3, 5, 4, 1], |at| code(at) + 2.0);
    array(&file, "force", &[2, 5, 4, 2], code);
    array(&file, "t", &[2, 3], code);
    drop(file);
    ingest(&sandbox, "ns.h5", "").exits(0);
    let read = fields(&sandbox);
    assert_state(&read, &[4, 5], |run, step, at, channel| code(&[run, step, at[1], at[0], channel]));
    assert_eq!(
        (frame(&read, Role::Static, 1, 0)[3], read.frames[1][2].time),
        (code(&[1, 1, 0, 1]), code(&[1, 2]).into())
    );
}

#[test]
fn the_blastnet_pipeline_runs_in_three_dimensions() {
    let sandbox = Sandbox::new();
    let bytes = |values: ArrayD<f32>| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
    let (shape, mut local) = ([24, 27, 30], Vec::new());
    for step in 0..20 {
        let mut entry = serde_json::json!({ "id": step + 1, "time [s]": step as f64 * 1e-7 });
        for (channel, name) in ["UX_ms-1", "UY_ms-1", "UZ_ms-1"].into_iter().enumerate() {
            let values = ArrayD::from_shape_fn(&shape[..], |at| code(&[channel, step, at[0], at[1], at[2]]));
            sandbox.write(&format!("data/blastnet/data/{name}_id{step}.dat"), bytes(values));
            entry[format!("{name}_ filename")] = format!("./data/{name}_id{step}.dat").into();
        }
        entry["T_K filename"] = "./data/not fetched.dat".into();
        local.push(entry);
    }
    sandbox.write("data/blastnet/grid/X_m.dat", bytes(ArrayD::from_shape_fn(&shape[..], |at| at[0] as f32 / 2.0)));
    sandbox.write("data/blastnet/grid/Z_m.dat", bytes(ArrayD::from_shape_fn(&shape[2..], |at| at[0] as f32 / 2.0)));
    let grid = serde_json::json!({ "x": "./grid/X_m.dat", "y": "grid/Y_m.dat", "z": "grid/Z_m.dat" });
    let global = serde_json::json!({ "Nxyz": shape, "snapshots": 3, "grid": grid, "bc": "Periodic in x- and z-directions; walls in y." });
    sandbox.write("data/blastnet/info.json", serde_json::json!({ "global": global, "local": local }).to_string());
    let read = run_shipped(&sandbox, "blastnet");
    assert_state(&read, &[10, 9, 8], |_, step, at, channel| code(&[channel, step, 3 * at[2], 3 * at[1], 3 * at[0]]));
    let axes = read.layout.geometry.axes().unwrap().iter().map(|axis| (axis.mean_spacing(), axis.boundary));
    assert!(axes.eq([(1.5, Boundary::Periodic), (1.0, Boundary::Open), (1.5, Boundary::Periodic)]));

    let info = "data/blastnet/info.json";
    ingest(&sandbox, info, "").exits(1).says("not fetched.dat");
    ingest(&sandbox, info, "variables = ['UZ_ms-1']").exits(0);
    sandbox.write("data/blastnet/data/UZ_ms-1_id7.dat", [0; 12]);
    sandbox.flowtune(&["run", "p.toml"]).exits(1).says("UZ_ms-1_id7.dat has 12 bytes");
}

/// Writes an event file for each year, and returns the rows of their catalog.
pub fn sevir_events(sandbox: &Sandbox, dates: [&[&str]; 2], [height, width]: [usize; 2]) -> String {
    let mut rows = String::from("id,file_name,file_index,img_type,time_utc,minute_offsets,proj,pct_missing\n");
    let offsets = Vec::from_iter((0..49).map(|step| (5 * step - 118).to_string())).join(":");
    for (year, dates) in [2018, 2019].into_iter().zip(dates) {
        let name = format!("SEVIR_VIL_STORMEVENTS_{year}_0101_0630.h5");
        let file = create(sandbox, &name);
        array(&file, "vil", &[dates.len(), height, width, 49], |at| (at[0] + at[1] + 2 * at[2] + 2 * at[3]) as u8);
        let id = |index: usize| hdf5::types::FixedAscii::<8>::from_ascii(&format!("S{year}{index}")).unwrap();
        array(&file, "id", &[dates.len()], |at| id(at[0]));
        for (index, date) in dates.iter().enumerate() {
            let missing = if (year, index) == (2018, 1) { 0.25 } else { 0.0 };
            rows += &format!("{},vil/{year}/{name},{index},vil,{date},{offsets},\"+a=1,+b=2\",{missing}\n", id(index));
        }
    }
    rows
}

const PIXELS: [usize; 2] = [36, 48];
const DATES: [&[&str]; 2] =
    [&["2018-03-02 10:00:00"; 3], &["2019-01-01 00:00:00", "2019-06-01 00:00:00", "2019-06-13 18:30:00"]];

#[test]
fn the_sevir_pipeline_runs_with_earthformers_split() {
    let sandbox = Sandbox::new();
    sandbox.write("CATALOG.csv", sevir_events(&sandbox, DATES, PIXELS));
    let read = run_shipped(&sandbox, "sevir");
    assert_state(&read, &[12, 16], |run, step, at, _| {
        (run % 3 + 3 * at[0] + 2 + 2 * (3 * at[1] + 2) + 4 * step) as f32
    });
    let splits = ["train", "validation", "test"].map(|split| trajectories_of(&sandbox, "sevir/windows", split));
    assert_eq!(splits, [&[0, 2, 3][..], &[4], &[5]]);
    assert_eq!(read.layout.spell_time(read.frames[5][12].time), "2019-06-13T18:32:00Z");
}

#[test]
fn a_catalog_saved_by_a_spreadsheet_reads_like_a_clean_one_or_names_the_doubt() {
    let sandbox = Sandbox::new();
    let read = |catalog: &str, path: &str| {
        sandbox.write("CATALOG.csv", catalog);
        ingest(&sandbox, path, "").exits(0);
        sandbox.tree("data/runs/p/data")
    };
    let clean = read(&sevir_events(&sandbox, DATES, PIXELS), "CATALOG.csv");
    let american =
        sevir_events(&sandbox, [&["3/2/18 10:00"; 3], &["1/1/19 0:00", "6/1/19 0:00", "6/13/19 18:30"]], PIXELS);
    assert!(read(&format!("\u{feff}{}", american.replace('\n', "\r\n")), "*.h5") == clean);
    let german =
        sevir_events(&sandbox, [&["02.03.2018 10:00"; 3], &["01.01.2019", "01.06.2019", "13.06.2019 18:30"]], PIXELS);
    assert!(read(&format!("Katalog\n{};;", german.replace(',', ";").replace("0.25", "0,25")), "*.h5") == clean);

    sandbox.write("CATALOG.csv", american.replace("6/13/19", "6/12/19"));
    sandbox.flowtune(&["run", "p.toml"]).exits(1).says("CATALOG.csv").says("line 2: `3/2/18 10:00` could start with");
    std::fs::remove_file(sandbox.path("CATALOG.csv")).unwrap();
    sandbox.run("p.toml", &[]);
    assert_eq!(fields(&sandbox).frames[5][48].time, 48.0 * 300.0);
}

#[test]
fn sevirs_nowcasting_rows_of_one_event_stay_in_one_split() {
    let sandbox = Sandbox::new();
    let (event, start) = (|row: usize| row / 24 * 8 + row % 8, |row: usize| row % 24 / 8 * 12);
    let value = |row, y, x, step| {
        if (y, x) == (0, 0) { 255.0 } else { (start(row) + step) as f32 + code(&[y, x]) + event(row) as f32 / 64.0 }
    };
    let file = create(&sandbox, "nowcast_training.h5");
    array(&file, "IN", &[48, 2, 3, 13], |at| value(at[0], at[1], at[2], at[3]));
    array(&file, "OUT", &[48, 2, 3, 12], |at| value(at[0], at[1], at[2], 13 + at[3]));
    drop(file);
    ingest(&sandbox, "*.h5", "crop = { y = [1, 2] }\n[stages.windows]\nkind = 'split'\nneeds = ['data']").exits(0);
    assert_state(&fields(&sandbox), &[3], |row, step, at, _| value(row, 1, at[0], step));
    let [train, test] = ["train", "test"].map(|split| trajectories_of(&sandbox, "p/windows", split));
    assert!(!test.is_empty() && test.iter().all(|&row| train.iter().all(|&other| event(other) != event(row))));
    ingest(&sandbox, "*.h5", "").exits(0);
    assert_eq!(table::<StatsRow>(&sandbox, "p/data")[0].missing, 48 * 25);
}

#[test]
fn the_well_pipeline_runs_with_the_given_splits() {
    let sandbox = Sandbox::new();
    let axis = |name, size, boundary| Axis {
        coordinates: Some((0..size).map(|cell| cell as f64).collect()),
        ..Axis::new(name, size, boundary)
    };
    let geometry = Geometry::Grid(vec![axis("y", 12, Boundary::Open), axis("x", 16, Boundary::Periodic)]);
    let layout = Layout {
        geometry,
        variables: vec![Variable::scalar("density", Role::State)],
        time_units: None,
        simulated: true,
    };
    // In the order of their names.
    for (split, runs) in [("test", 0..1), ("train", 1..4), ("valid", 4..5)] {
        let name = format!("{split}/turbulent_radiative_layer_tcool_0.03.hdf5");
        sandbox.write(&name, "");
        let times = Vec::from_iter((0..10).map(f64::from));
        WellWriter::create(&sandbox.path(&name), "layer", &layout, &[("tcool", 0.03)], runs.len(), &times)
            .unwrap()
            .finish()
            .unwrap();
        let values =
            ArrayD::from_shape_fn(&[runs.len(), 10, 16, 12][..], |at| code(&[runs.start + at[0], at[1], at[2], at[3]]));
        let file = File::with_options().with_fapl(|access| access.file_locking(false)).open_rw(sandbox.path(&name));
        file.unwrap().dataset("t0_fields/density").unwrap().write(&values).unwrap();
    }
    assert_state(&run_shipped(&sandbox, "well"), &[12, 16], |run, step, at, _| code(&[run, step, at[1], at[0]]));
    let splits = ["train", "validation", "test"].map(|split| trajectories_of(&sandbox, "well/windows", split));
    assert_eq!(splits, [&[1, 2, 3][..], &[4], &[0]]);
}
