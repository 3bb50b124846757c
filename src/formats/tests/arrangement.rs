//! Every value must land in its own cell, whatever the file's order, type and chunks.

use std::collections::BTreeMap;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::fields::{Boundary, Storage};
use crate::formats::Dim::{Channel, Particle, Time, Trajectory, X, Y, Z};
use crate::formats::Pooling;
use crate::formats::blocks::{BlockReader, MOST_BYTES};

const MISSING: f64 = 99.0;

/// Every index of an array, last axis fastest.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    use ndarray::Dimension;
    ndarray::indices(shape).into_iter().map(|index| index.slice().to_vec())
}

struct Case {
    dims: Vec<Dim>,
    shape: Vec<usize>,
    values: Vec<f64>,
    /// Each axis's first kept index, its length once coarsened, its factor and its stride.
    kept: BTreeMap<Dim, [usize; 4]>,
    pooling: Pooling,
    scale: f64,
}

impl Case {
    fn random(rng: &mut ChaCha8Rng) -> Self {
        let mut dims = [&[X][..], &[Y, X], &[Z, X], &[Z, Y, X], &[Particle]].choose(rng).unwrap().to_vec();
        dims.extend([Trajectory, Time, Channel].into_iter().filter(|_| rng.random_bool(0.7)));
        dims.shuffle(rng);
        let coarsened = rng.random_bool(0.6);
        let (mut shape, mut kept) = (Vec::new(), BTreeMap::new());
        for &dim in &dims {
            let factor = if coarsened && dim.is_grid() { rng.random_range(1..=3) } else { 1 };
            let length = rng.random_range(1..=if dim == X { 20 } else { 3 });
            let [before, after] = [(); 2].map(|()| usize::from(dim != Channel && rng.random_bool(0.4)));
            let stride = if dim != Channel && rng.random_bool(0.2) { rng.random_range(2..=3) } else { 1 };
            shape.push(before + length * factor * stride + after);
            kept.insert(dim, [before, length, factor, stride]);
        }
        let value = |_| if rng.random_bool(0.3) { MISSING } else { rng.random_range(0..90).into() };
        let values = (0..shape.iter().product()).map(value).collect();
        let pooling = *[Pooling::Mean, Pooling::Max].choose(rng).unwrap();
        Self { dims, shape, values, kept, pooling, scale: *[0.5, -2.0].choose(rng).unwrap() }
    }

    fn write<T: H5Type>(&self, path: &Path, rng: &mut ChaCha8Rng) {
        let chunk: Vec<_> = self.shape.iter().map(|&length| rng.random_range(length.div_ceil(3)..=length)).collect();
        let builder = hdf5::File::create(path).unwrap().new_dataset::<T>();
        let builder = match rng.random_range(0..5) {
            0 => builder,
            1 => builder.chunk(chunk),
            2 => builder.chunk(chunk).lzf(),
            3 => builder.chunk(chunk).deflate(1),
            _ => builder.chunk(chunk).shuffle().deflate(1),
        };
        builder.shape(&self.shape[..]).create("u").unwrap().write_raw(&self.values).unwrap();
    }

    fn request(&self) -> Request {
        let kept = || self.kept.iter().filter(|(dim, _)| **dim != Channel);
        let factors: BTreeMap<_, _> = kept().map(|(&dim, kept)| (dim, kept[2])).filter(|kept| kept.1 > 1).collect();
        let [scale, offset, missing] = [self.scale, 3.0, MISSING].map(|value| Some(OneOrEach::One(value)));
        Request {
            scale,
            offset,
            missing,
            crop: kept()
                .map(|(&dim, &[start, length, factor, stride])| (dim, [start, start + length * factor * stride]))
                .collect(),
            stride: Some(OneOrEach::Each(kept().map(|(&dim, kept)| (dim, kept[3])).collect())),
            coarsen: (!factors.is_empty()).then_some(OneOrEach::Each(factors)),
            coarsen_by: self.pooling,
            ..request("u", &self.dims)
        }
    }

    /// All frames, one cell at a time.
    fn expected(&self) -> Vec<f64> {
        let column = |part: usize| self.kept.values().map(|kept| kept[part]).collect::<Vec<_>>();
        let [starts, lengths, factors, strides] = [0, 1, 2, 3].map(column);
        let cell = |coarse: Vec<usize>| {
            let stored = indices(&factors).map(|within| {
                let flat = self.dims.iter().zip(&self.shape).fold(0, |flat, (dim, length)| {
                    let axis = self.kept.keys().position(|other| other == dim).unwrap();
                    flat * length + starts[axis] + (coarse[axis] * factors[axis] + within[axis]) * strides[axis]
                });
                self.values[flat]
            });
            let known: Vec<_> =
                stored.filter(|&value| value != MISSING).map(|value| value * self.scale + 3.0).collect();
            match self.pooling {
                Pooling::Mean => known.iter().sum::<f64>() / known.len() as f64,
                Pooling::Max => known.into_iter().fold(f64::NAN, f64::max),
            }
        };
        indices(&lengths).map(cell).collect()
    }
}

#[test]
fn any_order_crop_and_coarsening_matches_a_plain_implementation() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..400 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (case, path) = (Case::random(&mut rng), folder.path().join(format!("{seed}.h5")));
        let writers = [
            Case::write::<u8>,
            Case::write::<i8>,
            Case::write::<u16>,
            Case::write::<i16>,
            Case::write::<i32>,
            Case::write::<half::f16>,
            Case::write::<f32>,
            Case::write::<f64>,
        ];
        writers.choose(&mut rng).unwrap()(&case, &path, &mut rng);
        let read = ingest(&[path], &case.request()).unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        let frames = read.fields.frames.iter().flatten();
        let values: Vec<_> = frames.flat_map(|frame| read.values(Role::State, frame.trajectory, frame.step)).collect();
        let expected = case.expected();
        assert_eq!(values.len(), expected.len(), "seed {seed}");
        for (&value, expected) in values.iter().zip(&expected) {
            let close = (f64::from(value) - expected).abs() < 1e-4 || value.is_nan() && expected.is_nan();
            assert!(close, "seed {seed}: {value} for {expected}");
        }
        assert_eq!(read.stats[0].missing, expected.iter().filter(|value| value.is_nan()).count(), "seed {seed}");
    }
}

#[test]
fn a_file_of_many_blocks_keeps_its_frames_apart() {
    let folder = tempfile::tempdir().unwrap();
    let (runs, steps, side) = (3, 9, 250);
    let values: Vec<f32> = (0..steps * runs * side * side).map(|index| index as f32).collect();
    let path = folder.path().join("large.h5");
    let builder = hdf5::File::create(&path).unwrap().new_dataset::<f32>().chunk([2, 2, 100, 70]).shuffle().deflate(1);
    builder.shape([steps, runs, side, side]).create("u").unwrap().write_raw(&values).unwrap();
    let mut request = request("u", &[Time, Trajectory, X, Y]);
    request.crop.insert(Time, [1, 9]);
    request.time_step = Some(0.5);
    let read = ingest(&[path], &request).unwrap();
    assert_eq!((read.stats[0].trajectories, read.stats[0].steps), (3, 8));
    for frame in read.fields.frames.iter().flatten() {
        let first = ((frame.step + 1) * runs + frame.trajectory) * side * side;
        let expected: Vec<_> = (0..side * side).map(|cell| (first + cell % side * side + cell / side) as f32).collect();
        assert!(read.values(Role::State, frame.trajectory, frame.step) == expected);
        assert_eq!(frame.time, (frame.step + 1) as f64 * 0.5);
    }
}

#[test]
fn blocks_follow_the_chunks_and_stay_small() {
    let folder = tempfile::tempdir().unwrap();
    // A chunk, the axes, and the trajectories and steps in a block. No value is written, so the files are tiny.
    for (chunk, axes, expected) in [
        ([1, 1, 512, 512], [Trajectory, Time, Y, X], (1, 1)),
        ([4, 10, 64, 64], [Trajectory, Time, Y, X], (4, 10)),
        ([1, 8, 8, 512], [Trajectory, Y, X, Time], (1, 64)),
    ] {
        let path = folder.path().join(format!("{expected:?}.h5"));
        let builder = hdf5::File::create(&path).unwrap().new_dataset::<f32>().chunk(chunk);
        builder.shape([100, 512, 512, 512]).create("u").unwrap();
        let request = request("u", &axes);
        let reader = BlockReader::new(
            crate::formats::describe(&NamedFile { path, name: String::new() }, &request).unwrap(),
            &request,
        )
        .unwrap();
        let blocks = reader.blocks();
        assert_eq!((blocks[0].trajectories.len(), blocks[0].steps.len()), expected);
        assert!(reader.block_bytes() <= MOST_BYTES);
        assert_eq!(blocks.iter().map(|block| block.frames()).sum::<usize>(), 100 * 512);
    }
}

#[test]
fn an_array_whose_fastest_axis_is_the_trajectory_is_read_once() {
    use std::ops::Range;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use crate::formats::array::{Array, Number, lengths};
    use crate::formats::rearrange::{offsets, strides};
    use crate::formats::source::{Field, Source};

    /// 168 MB as (time, x, trajectory). It counts the rows of trajectories that a disk would pass over.
    struct Counted(&'static AtomicUsize);
    const SHAPE: [usize; 3] = [2, 1 << 14, 640];
    impl Array for Counted {
        fn shape(&self) -> &[usize] {
            &SHAPE
        }
        fn number(&self) -> Number {
            Number::Wide
        }
        fn chunk(&self) -> Option<&[usize]> {
            None
        }
        fn read(&self, ranges: &[Range<usize>]) -> Result<arrow_buffer::Buffer> {
            self.0.fetch_add(ranges[0].len() * ranges[1].len(), Ordering::Relaxed);
            let (shape, strides) = (lengths(&ranges[..2]), strides(&SHAPE));
            let corner = ranges[0].start * strides[0] + ranges[1].start * strides[1];
            let rows = offsets(&shape, &strides[..2]).map(|row| corner + row);
            Ok(rows.flat_map(|row| ranges[2].clone().map(move |run| (row + run) as f64)).collect())
        }
    }
    static ROWS: AtomicUsize = AtomicUsize::new(0);
    let (mut source, request) =
        (Source::default(), Request { crop: [(X, [3, SHAPE[1]])].into(), ..Request::default() });
    let variable = crate::fields::Variable::scalar("u", Role::State);
    source.add(Field { variable, dims: vec![Time, X, Trajectory], array: Box::new(Counted(&ROWS)) }).unwrap();
    let mut reader = BlockReader::new(source, &request).unwrap();
    reader.spill(&std::env::temp_dir(), &|| Ok(())).unwrap();
    assert_eq!(reader.blocks().len(), 4);
    for block in reader.blocks() {
        let expected = block
            .places()
            .flat_map(|(run, step)| (3..SHAPE[1]).map(move |x| ((step * SHAPE[1] + x) * SHAPE[2] + run) as f32));
        assert!(reader.read(&block, true).unwrap()[0].typed_data::<f32>().iter().copied().eq(expected));
    }
    assert_eq!(ROWS.load(Ordering::Relaxed), 2 * (SHAPE[1] - 3));
}

#[test]
fn files_with_a_time_axis_are_trajectories_and_axes_give_the_roles() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [0_u8, 1].map(|run| {
        let path = folder.path().join(format!("run é {run}.h5"));
        write(&path, "rain", &[2, 3], &[1, 2, 3, 4, 5, 6].map(|value| value + 10 * run));
        write(&path, "terrain", &[3], &[7.0, 8.0, f64::from(run)]);
        write(&path, "sun", &[2], &[0.5_f32, 1.5]);
        write(&path, "drag", &[], &[i64::from(run) + 20])
    });
    let axes = [("rain", vec![Time, X]), ("terrain", vec![X]), ("sun", vec![Time]), ("drag", vec![])];
    let request = Request {
        variables: axes.iter().map(|(name, _)| name.to_string()).collect(),
        axes: Some(OneOrEach::Each(axes.into_iter().map(|(name, dims)| (name.into(), dims)).collect())),
        scale: Some(OneOrEach::One(2.0)),
        periodic: Some(vec![X]),
        ..Request::default()
    };
    let read = ingest(&paths, &request).unwrap();
    assert_eq!(read.fields.trajectory_names, ["run é 0.h5#0", "run é 1.h5#0"]);
    assert_eq!(read.values(Role::State, 1, 1), [28.0, 30.0, 32.0]);
    assert_eq!(read.values(Role::Static, 1, 0), [7.0, 8.0, 1.0]);
    assert_eq!(read.values(Role::Forcing, 0, 1), [1.5; 3]);
    assert_eq!(read.values(Role::Parameter, 1, 0), [21.0]);
    assert_eq!(read.fields.layout.variables[0].encoding.storage, Storage::U8);
    assert_eq!(read.fields.layout.geometry.axes().unwrap()[0].boundary, Boundary::Periodic);
}

#[test]
fn dated_files_are_put_in_order_and_a_missing_one_leaves_a_gap() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [("a", 20_u8), ("b", 0), ("b", 5), ("b", 10)].map(|(site, minute)| {
        write(&folder.path().join(format!("{site}_1970-01-01T00{minute:02}.h5")), "u", &[1], &[minute])
    });
    let read = ingest(&paths, &request("u", &[X])).unwrap();
    let frames = read.fields.frames[0].iter().map(|frame| (frame.time, read.values(Role::State, 0, frame.step)[0]));
    assert_eq!(frames.collect::<Vec<_>>(), [(0.0, 0.0), (300.0, 5.0), (600.0, 10.0), (1200.0, 20.0)]);
    assert_eq!(read.notes, ["there is a gap in time after 1970-01-01T00:10:00Z in b_1970-01-01T0010.h5"]);
}

#[test]
fn a_missing_code_is_matched_before_wide_values_are_rounded() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    write(&path, "wide", &[2], &[i32::MAX, i32::MAX - 1]);
    write(&path, "single", &[3], &[1e20_f32, f32::INFINITY, 1.0]);
    for (name, code, missing) in [("wide", f64::from(i32::MAX), 1), ("single", 1e20, 2)] {
        let request = Request { missing: Some(OneOrEach::One(code)), ..request(name, &[X]) };
        assert_eq!(ingest(std::slice::from_ref(&path), &request).unwrap().stats[0].missing, missing);
    }
}

#[test]
fn attributes_decode_the_values_unless_the_user_says_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [write(&folder.path().join("a.nc"), "sst", &[2], &[-999_i16, 6])];
    let dataset = hdf5::File::append(&paths[0]).unwrap().dataset("sst").unwrap();
    for (name, value) in [("_FillValue", -999.0), ("scale_factor", 0.5), ("add_offset", 273.0)] {
        dataset.new_attr::<f64>().create(name).unwrap().write_scalar(&value).unwrap();
    }
    drop(dataset);
    let row = |request| ingest(&paths, &request).unwrap().stats.remove(0);
    let said = row(request("sst", &[X]));
    assert_eq!((said.mean, said.missing), (Some(276.0), 1));
    assert_eq!(row(Request { offset: Some(OneOrEach::One(0.0)), ..request("sst", &[X]) }).mean, Some(3.0));
}

#[test]
fn a_number_in_each_moments_file_varies_in_time() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [3_u8, 4].map(|sun| {
        let path = write(&folder.path().join(format!("{sun}.h5")), "u", &[1], &[0_u8]);
        write(&path, "sun", &[], &[sun])
    });
    let axes = Some(OneOrEach::Each([("u".into(), vec![X]), ("sun".into(), vec![])].into()));
    let read = ingest(&paths, &Request { variables: vec!["u".into(), "sun".into()], axes, ..Request::default() });
    assert_eq!(read.unwrap().values(Role::Forcing, 0, 1), [4.0]);
}
