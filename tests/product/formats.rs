//! Files that each format's own library wrote, whole and damaged, and files that grow in number.

use std::os::unix::fs::MetadataExt;

use flowtune::fields::{Boundary, Fields, Role, Tile};
use flowtune::tables::StatsRow;
use rand::{Rng, SeedableRng};

use crate::chain::table;
use crate::sandbox::{Outcome, Sandbox};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/formats");
const ARRAYS: [&str; 8] = [
    "plain.npy",
    "fortran_big_endian.npy",
    "stored.npz",
    "deflated.npz",
    "plain.mat",
    "zlib.mat",
    "view.pt",
    "legacy.pt",
];
const NAMED: &str = "variables = ['u']\naxes = ['trajectory', 'time', 'y', 'x']\n";

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{FIXTURES}/{name}")).unwrap()
}

/// Runs a pipeline `p.toml` of one stage, `data`.
pub fn ingest(sandbox: &Sandbox, path: &str, settings: &str) -> Outcome {
    sandbox.write("p.toml", format!("[stages.data]\nkind = 'ingest'\npath = {path:?}\n{settings}"));
    sandbox.flowtune(&["run", "p.toml"])
}

pub fn fields(sandbox: &Sandbox) -> Fields {
    Fields::open(&sandbox.path("data/runs/p/data")).unwrap()
}

pub fn frame(fields: &Fields, role: Role, trajectory: usize, step: usize) -> Vec<f32> {
    fields.read(role, trajectory, step, &Tile::whole(&fields.layout.geometry.shape())).unwrap()
}

#[test]
fn every_format_gives_each_value_its_place_whatever_the_file_is_called() {
    let sandbox = Sandbox::new();
    for name in ARRAYS {
        sandbox.write("mes données/é 1.h5", fixture(name));
        ingest(&sandbox, "mes données/*", NAMED).exits(0);
        let fields = fields(&sandbox);
        for (run, step) in ndarray::indices((2, 5)) {
            let expected = (0..12).map(|cell| (1000 * run + 100 * step + cell / 4 * 10 + cell % 4) as f32);
            assert!(frame(&fields, Role::State, run, step).into_iter().eq(expected), "{name}");
        }
        let shown = sandbox.flowtune(&["show", "mes données/é 1.h5"]).exits(0).says("[2, 5, 3, 4]");
        sandbox.write("p.toml", shown.stdout);
        sandbox.run("p.toml", &[]);
    }
}

#[test]
fn strides_crops_and_coordinates_go_together() {
    let sandbox = Sandbox::new();
    sandbox.write("a.mat", fixture("zlib.mat"));
    let cut = "coordinates = { time = 't' }\ncrop = { time = [1, 5], y = [2, 3] }\nstride = { time = 3, x = 2 }";
    ingest(&sandbox, "a.mat", &format!("{NAMED}{cut}")).exits(0);
    let fields = fields(&sandbox);
    assert_eq!(fields.layout.geometry.shape(), [2], "an axis of one cell is dropped");
    assert_eq!(fields.frames[1].iter().map(|frame| frame.time).collect::<Vec<_>>(), [0.25, 1.0]);
    assert_eq!(frame(&fields, Role::State, 1, 1), [1420.0, 1422.0]);
    ingest(&sandbox, "a.mat", &format!("{NAMED}coordinates = {{ x = 't' }}")).exits(1).says("5 values, not 4");
}

#[test]
fn what_holds_no_real_numbers_is_refused_with_what_does() {
    let sandbox = Sandbox::new();
    for (name, variable, cause) in [
        ("deflated.npz", "z", "complex numbers"),
        ("plain.mat", "note", "text, not real numbers"),
        ("view.pt", "viscosity", "no array `viscosity`"),
        ("day_3.nc", "sst", "no array `sst`"),
    ] {
        sandbox.write(name, fixture(name));
        ingest(&sandbox, name, &format!("variables = ['{variable}', 'u']"))
            .exits(1)
            .says(name)
            .says(cause)
            .says("`u` [");
    }
}

#[test]
fn damaged_files_give_errors_and_never_a_panic() {
    let (sandbox, mut random) = (Sandbox::new(), rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let read = |bytes: &[u8], name: &str| {
        let (file, folder) = (sandbox.path("damaged"), tempfile::tempdir().unwrap());
        std::fs::write(&file, bytes).unwrap();
        let request = toml::from_str(if name.ends_with(".nc") { "" } else { NAMED }).unwrap();
        let files = vec![flowtune::formats::NamedFile { path: file, name: name.into() }];
        flowtune::formats::ingest(files, &request, folder.path()).map_err(|error| format!("{error:#}"))
    };
    for name in ARRAYS.into_iter().chain(["days_1_2.nc"]) {
        let whole = fixture(name);
        for kept in [0, 7, whole.len() / 2, whole.len() - 9] {
            assert!(read(&whole[..kept], name).expect_err(name).contains(name), "{name} cut to {kept}");
        }
        for _ in 0..100 {
            let mut bytes = whole.clone();
            bytes[random.random_range(0..whole.len().min(400))] = random.random();
            read(&bytes, name).ok();
        }
    }
    let mut absurd = fixture("plain.npy");
    let shape = absurd.windows(2).position(|pair| pair == b"(2").unwrap();
    absurd[shape..shape + 40].copy_from_slice(b"(99999999999, 99999999999, 99999, 4), } ");
    assert!(read(&absurd, "absurd.npy").unwrap_err().contains("cut short"));
    // Each step doubles a tuple, by referring twice to the last one.
    let doubling = [&fixture("legacy.pt")[..15], b")", &b"q\x00h\x00\x86".repeat(60), b"."].concat();
    assert!(read(&doubling, "doubling.pt").is_err());
}

#[test]
fn netcdf_files_are_joined_by_their_dates() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.nc", fixture("days_4_5.nc"));
    sandbox.write("in/b.nc", fixture("days_1_2.nc"));
    ingest(&sandbox, "in", "").exits(0).says("gap in time after 2020-01-02T00:00:00Z in b.nc");
    let read = fields(&sandbox);
    // `date -u -d 2020-01-01 +%s`
    let days: Vec<_> = read.frames[0].iter().map(|frame| (frame.time - 1_577_836_800.0) / 86_400.0).collect();
    assert_eq!(days, [0.0, 1.0, 3.0, 4.0]);
    assert_eq!([1, 2].map(|step| frame(&read, Role::State, 0, step)[6]), [112.0, 312.0], "each has its own packing");
    assert_eq!(table::<StatsRow>(&sandbox, "p/data")[0].missing, 4);
    let axes = read.layout.geometry.axes().unwrap();
    assert_eq!((axes[0].coordinates.clone(), axes[1].boundary), (Some(vec![30.0, 0.0, -30.0]), Boundary::Periodic));

    sandbox.write("in/c.nc", fixture("days_1_2.nc"));
    ingest(&sandbox, "in", "").exits(1).says("b.nc and c.nc both have the time 2020-01-01T00:00:00Z");
    ingest(&sandbox, "in", "join = 'trajectory'").exits(0);
    assert_eq!(fields(&sandbox).frames.len(), 3);
}

#[test]
fn an_added_file_is_the_only_one_ingested_and_the_bytes_are_as_from_scratch() {
    let (sandbox, fresh) = (Sandbox::new(), Sandbox::new());
    let inodes = || {
        let shards = sandbox.tree("data/runs/p/data/frames").into_keys();
        shards
            .map(|name| sandbox.path("data/runs/p/data/frames").join(name).metadata().unwrap().ino())
            .collect::<Vec<_>>()
    };
    let add = |name: &str, content: &str| {
        for sandbox in [&sandbox, &fresh] {
            sandbox.write(&format!("in/{name}"), fixture(content));
            std::fs::remove_dir_all(fresh.path("data")).ok();
            ingest(sandbox, "in", "").exits(0);
        }
        assert!(sandbox.tree("data/runs/p/data") == fresh.tree("data/runs/p/data"), "after {name}");
        inodes()
    };
    let one = add("a.nc", "days_4_5.nc");
    let two = add("b.nc", "days_1_2.nc");
    assert!(!two.contains(&one[0]), "two ways of packing change how every file is stored");
    let three = add("c.nc", "day_3.nc");
    assert_eq!([three[0], three[2]], two[..]);

    // With the names swapped, the content of each has changed.
    [&sandbox, &fresh].into_iter().for_each(|sandbox| sandbox.write("in/b.nc", fixture("day_3.nc")));
    let swapped = add("c.nc", "days_1_2.nc");
    assert!(swapped[2] == three[2] && !three.contains(&swapped[0]) && !three.contains(&swapped[1]));

    sandbox.flowtune(&["gc", "--older-than", "0s"]).exits(0);
    sandbox.flowtune(&["verify"]).exits(0);
    assert_eq!(sandbox.run("p.toml", &[]).stages("cached"), ["data"]);

    let shard = sandbox.path("data/runs/p/data/frames/000002.arrow");
    std::fs::set_permissions(&shard, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    std::fs::write(shard, "damage").unwrap();
    [&sandbox, &fresh].into_iter().for_each(|sandbox| std::fs::remove_file(sandbox.path("in/b.nc")).unwrap());
    add("c.nc", "days_1_2.nc");
}
