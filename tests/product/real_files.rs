//! Files that other people made, against the figures that h5py, netCDF4, scipy and numpy give for them.

use flowtune::fields::{Boundary, Role};
use flowtune::tables::StatsRow;

use crate::chain::table;
use crate::formats::{fields, frame, ingest};
use crate::sandbox::Sandbox;

fn reference(name: &str) -> String {
    format!("{}/data/{name}", std::env::var("FLOWTUNE_REFERENCE").unwrap())
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn each_gives_its_statistics() {
    let named = |variable: &str, axes: &str| {
        format!("variables = ['{variable}']\naxes = {:?}", Vec::from_iter(axes.split(' ')))
    };
    let (none, runs, images) = (String::new, named("y", "trajectory time x"), named("y", "trajectory y x"));
    // The settings; trajectories, steps and shape; the least, greatest and mean value; the missing cells.
    #[rustfmt::skip]
    type Case = (&'static str, String, &'static [usize], [f64; 3], usize);
    let cases: [Case; 18] = [
        ("netcdf/ostia_monthly.nc", none(), &[1, 54, 18, 432], [289.1523, 304.3504, 300.8084], 110_970),
        ("netcdf/nemo_*.nc", none(), &[1, 1, 330, 360], [-2.058_408, 34.45331, 14.12744], 53617),
        ("netcdf/test_stageiv_xyt.nc", none(), &[1, 23, 118, 87], [0.0, 163.75, 4.143_009], 0),
        ("netcdf/reduced.nc", "variables = ['sst']".into(), &[1, 1, 90, 180], [-1.8, 32.97, 12.99408], 4448),
        ("matlab/burgers_shock.mat", named("usol", "x time"), &[1, 100, 256], [-0.999_981, 0.999_981, 0.0], 0),
        ("matlab/KS.mat", named("uu", "x time"), &[1, 201, 513], [-2.147_122, 2.147_122, 0.0], 0),
        ("matlab/v73_partial.mat", named("var1", "y x"), &[1, 1, 128, 128], [1.100_734e-5, 5.0, 0.497_130_5], 0),
        ("matlab/v6_array.mat", named("a2x2x2", "y x time"), &[1, 2, 2, 2], [1.0, 4.0, 2.5], 0),
        ("matlab/v7_array.mat", named("a2x2x2", "y x time"), &[1, 2, 2, 2], [1.0, 4.0, 2.5], 0),
        ("matlab/v73_array.mat", named("a2x2x2", "y x time"), &[1, 2, 2, 2], [1.0, 4.0, 2.5], 0),
        ("matlab/v73_simple.mat", named("uint64", "y x"), &[1, 1, 1], [1.0; 3], 0),
        ("torch/burgers_train_16.pt", runs.clone(), &[800, 17, 16], [-0.830_172_5, 0.813_369_3, 5.060_689e-7], 0),
        ("torch/burgers_test_16.pt", runs, &[400, 17, 16], [-0.772_810_7, 0.712_551_4, 2.67304e-6], 0),
        ("torch/darcy_train_16.pt", images.clone(), &[1000, 1, 16, 16], [-0.42788, 2.057_188, 0.386_315_6], 0),
        ("torch/darcy_test_16.pt", images.clone(), &[50, 1, 16, 16], [-0.119_121_4, 1.901_508, 0.398_506_8], 0),
        ("torch/darcy_test_32.pt", images, &[50, 1, 32, 32], [-0.119_121_4, 1.907_794, 0.401_853_4], 0),
        ("upstream_writers/loc_train*", none(), &[8, 49, 5], [-8.530_209, 7.978_079, 0.055_401_78], 0),
        ("upstream_writers/pdebench*", none(), &[8, 101, 16, 24], [-3.899_422, 3.322_999_5, -0.016_418_11], 0),
    ];
    let sandbox = Sandbox::new();
    for (name, settings, shape, figures, missing) in cases {
        ingest(&sandbox, &reference(name), &settings).exits(0);
        let row = table::<StatsRow>(&sandbox, "p/data").remove(0);
        assert_eq!(
            (&[&[row.trajectories, row.steps], &row.shape[..]].concat()[..], row.missing),
            (shape, missing),
            "{name}"
        );
        for (value, expected) in [row.min, row.max, row.mean].into_iter().zip(figures) {
            assert!((value.unwrap() - expected).abs() <= 1e-6 * expected.abs() + 1e-9, "{name}: {row:?}");
        }
    }
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn axes_times_and_splits_are_the_files_own() {
    let sandbox = Sandbox::new();
    for version in ["v6", "v7", "v73"] {
        ingest(&sandbox, &reference(&format!("matlab/{version}_array.mat")), "variables = ['a2x2']\naxes = ['y', 'x']")
            .exits(0);
        assert_eq!(frame(&fields(&sandbox), Role::State, 0, 0), [1.0, 3.0, 4.0, 2.0]);
    }
    ingest(&sandbox, &reference("netcdf/test_stageiv_xyt.nc"), "").exits(0);
    let read = fields(&sandbox);
    assert_eq!(read.layout.spell_time(read.frames[0][1].time), "2018-09-13T20:00:00Z");
    ingest(&sandbox, &reference("netcdf/ostia_monthly.nc"), "").exits(0);
    assert_eq!(fields(&sandbox).layout.geometry.axes().unwrap()[1].boundary, Boundary::Periodic);
    ingest(&sandbox, &reference("netcdf/nemo_*.nc"), "").exits(0);
    assert!(fields(&sandbox).layout.time_units.unwrap().contains("360_day"));

    ingest(&sandbox, &reference("upstream_writers/*.npy"), "").exits(0);
    let read = fields(&sandbox);
    let splits: Vec<_> = read.given.iter().map(|given| given.split.as_deref().unwrap()).collect();
    assert_eq!(splits, [&["test"; 2][..], &["train"; 8], &["validation"; 2]].concat());
    assert!(frame(&read, Role::Static, 3, 0).iter().all(|charge| charge.abs() == 1.0));
    // Velocity is the rate of position, which would not hold with the coordinates and the particles swapped.
    let [before, after] = [0, 1].map(|step| frame(&read, Role::State, 3, step));
    for (before, after) in before.chunks(6).zip(after.chunks(6)) {
        assert!(
            (0..3).all(|axis| (after[axis] - before[axis] - 0.05 * (before[axis + 3] + after[axis + 3])).abs() < 0.01)
        );
    }
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn show_prints_a_stage_that_works_or_says_why_there_is_none() {
    let (sandbox, mut shown) = (Sandbox::new(), 0);
    let refusals = [
        ("v73_complex", "complex numbers"),
        ("test_szip", "szip"),
        ("CATALOG", "SEVIR's catalog"),
        ("info.json", "none of the files that it names"),
        (".csv", "none of the formats"),
    ];
    for path in glob::glob(&reference("*/**/*.*")).unwrap() {
        let path = path.unwrap().display().to_string();
        if path.contains("radar_knmi") && !path.contains("0000.h5") {
            continue;
        }
        let outcome = sandbox.flowtune(&["show", &path]);
        if let Some((_, cause)) = refusals.iter().find(|(name, _)| path.contains(name)) {
            outcome.exits(2).says(cause);
            continue;
        }
        sandbox.write("p.toml", outcome.exits(0).stdout);
        sandbox.run("p.toml", &[]);
        shown += 1;
    }
    assert_eq!(shown, 37);
    sandbox.flowtune(&["show", &reference("radar_knmi")]).says("92 frames in 1 trajectory").says("missing = 65535");
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn the_catalog_that_went_through_a_spreadsheet_gives_earthformers_split() {
    let sandbox = Sandbox::new();
    sandbox.write("CATALOG.csv", std::fs::read(reference("sevir/CATALOG_vil_2019H1_spreadsheet_resaved.csv")).unwrap());
    let name = "data/vil/2019/SEVIR_VIL_STORMEVENTS_2019_0101_0630.h5";
    crate::published::array(&crate::published::create(&sandbox, name), "vil", &[851, 2, 2, 49], |_| 0_u8);
    ingest(&sandbox, name, "").exits(0);
    let read = fields(&sandbox);
    let count = |split| read.given.iter().filter(|given| given.split.as_deref() == split).count();
    assert_eq!([Some("validation"), Some("test"), None].map(count), [525 - 101, 101, 851 - 525]);
    assert_eq!(read.layout.spell_time(read.frames[0][24].time), "2019-05-12T18:30:00Z");
}
