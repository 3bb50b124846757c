//! Files that other programs wrote, against figures that h5py and numpy gave.

use super::*;
use crate::fields::{Boundary, Storage};
use crate::formats::Dim::{Time, X, Y};

fn reference(pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&std::env::var("FLOWTUNE_REFERENCE").unwrap());
    glob::glob(&format!("{folder}/data/{pattern}")).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_statistics(row: &StatsRow, expected: [f64; 3]) {
    for (value, expected) in [row.min, row.max, row.mean].into_iter().zip(expected) {
        assert!((value.unwrap() - expected).abs() <= 1e-6 * expected.abs(), "{row:?} against {expected}");
    }
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn knmi_radar() {
    let paths = reference("radar_knmi/*.h5");
    let [scale, missing] = [0.01, 65535.0].map(|value| Some(OneOrEach::One(value)));
    let mut request = Request { scale, missing, ..request("image1/image_data", &[Y, X]) };
    let read = ingest(&paths, &request).unwrap();
    let row = &read.stats[0];
    assert_eq!((row.trajectories, row.steps, &row.shape[..], row.missing), (1, 92, &[765, 700][..], 92 * 398_271));
    assert_statistics(row, [0.0, 2.45, 0.033_899_83]);
    assert_eq!(read.fields.layout.variables[0].encoding.storage, Storage::U16);
    assert!(read.fields.frames[0].iter().all(|frame| frame.time == 1_282_780_800.0 + 300.0 * frame.step as f64));

    request.crop = [(Y, [300, 556]), (X, [240, 496])].into();
    let row = &ingest(&paths, &request).unwrap().stats[0];
    assert_eq!((&row.shape[..], row.missing), (&[256, 256][..], 0));
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn the_wells_own_writer() {
    let paths = reference("upstream_writers/well_dummy.hdf5");
    let read = ingest(&paths, &Request::default()).unwrap();
    let roles: Vec<_> = read.stats.iter().map(|row| format!("{} {}", row.variable, row.role)).collect();
    assert_eq!(roles, ["field state", "constant_field static", "a parameter", "b parameter"]);
    assert_statistics(&read.stats[0], [8.551_559e-6, 0.999_902_3, 0.495_416_1]);
    assert_eq!(read.stats[0].components, ["x", "y"]);
    assert_eq!(read.values(Role::Parameter, 1, 0), [0.25, 0.75]);
    assert_eq!(read.fields.frames[1][9].time, 1.0);
    let axes = read.fields.layout.geometry.axes().unwrap();
    assert!(axes.iter().all(|axis| axis.boundary == Boundary::Periodic && axis.coordinates.is_some()));
    assert!(read.notes[0].contains("time_varying_scalar"));

    let stored = hdf5::File::open(&paths[0]).unwrap().dataset("t1_fields/field").unwrap().read_dyn::<f32>().unwrap();
    let (x, y) = (5, 20);
    assert_eq!(read.values(Role::State, 1, 7)[(y * 32 + x) * 2 + 1], stored[[1, 7, x, y, 1]]);

    let named =
        |names: &[&str]| Request { variables: names.iter().map(|&name| name.into()).collect(), ..Request::default() };
    assert_eq!(ingest(&paths, &named(&["field", "time_varying_scalar"])).unwrap().stats[1].role, "forcing");
    assert_refused(&paths, &named(&["velocity"]), &["well_dummy.hdf5", "`velocity`", "constant_field, field, a, b"]);
    assert_refused(&paths, &named(&["constant_field"]), &["nothing to forecast"]);
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn filters_and_byte_orders() {
    let mut arrays = 0;
    for path in reference("hdf5_filters/*.hdf5") {
        let groups = hdf5::File::open(&path).unwrap().groups().unwrap();
        let names: Vec<_> =
            groups.iter().flat_map(|group| group.datasets().unwrap()).map(|array| array.name()).collect();
        drop(groups);
        for name in names {
            let read = ingest(std::slice::from_ref(&path), &request(&name, &[Y, X])).unwrap();
            assert!(read.values(Role::State, 0, 0).into_iter().eq((0..35_u8).map(f32::from)), "{path:?} {name}");
            arrays += 1;
        }
    }
    assert_eq!(arrays, 30);
    let check = |file: &str, name, axes: &[Dim]| {
        let read = ingest(&reference(&format!("hdf5_filters/{file}")), &request(name, axes)).unwrap();
        assert_statistics(&read.stats[0], [0.0, 9.0, 4.5]);
    };
    ["i1", "i2", "i4", "i8"].into_iter().for_each(|name| check("blosc_bigendian.h5", name, &[X]));
    check("smpl_f64be.h5", "TestArray", &[Y, X]);
    assert_refused(&reference("hdf5_filters/test_szip.h5"), &request("dset_szip", &[Y, X]), &["szip", "h5repack"]);
}

#[test]
#[cfg_attr(not(reference), ignore = "needs FLOWTUNE_REFERENCE")]
fn netcdf_attributes_mark_the_land_as_missing() {
    let read = ingest(&reference("netcdf/ostia_monthly.nc"), &request("surface_temperature", &[Time, Y, X])).unwrap();
    assert_statistics(&read.stats[0], [289.1523, 304.3504, 300.8084]);
    assert_eq!((read.stats[0].missing, read.stats[0].units.as_deref()), (110_970, Some("K")));
    let read = ingest(&reference("netcdf/nemo_*.nc"), &request("tos", &[Time, Y, X])).unwrap();
    assert_statistics(&read.stats[0], [-2.058_408, 34.45331, 14.12744]);
}
