//! Writes simulated trajectories in The Well's layout.
//!
//! The bytes depend on nothing but the values: no object records its time, and every array gets its place in the file
//! when it is created, so frames may arrive in any order.

use std::path::Path;

use anyhow::Result;
use arrow_buffer::Buffer;
use hdf5::dataset::{AllocTime, FillTime};
use hdf5::types::VarLenUnicode;
use hdf5::{Dataset, File, Group, H5Type, Hyperslab, Location, SliceOrIndex};
use ndarray::ArrayViewD;

use super::well::{FIELD_GROUPS, SIMULATOR};
use crate::fields::{Axis, Boundary, Layout};
use crate::formats::rearrange::{gather, strides};
use crate::formats::source::Dim;

pub struct WellWriter {
    file: File,
    /// Each variable's array, the shape of one of its frames there, and whether it varies in time.
    fields: Vec<(Dataset, Vec<usize>, bool)>,
    /// In z, y, x order.
    grid: Vec<usize>,
}

impl WellWriter {
    /// The variables are scalars, or vectors with components in x, y, z order. They are state or static.
    pub fn create(
        path: &Path,
        name: &str,
        layout: &Layout,
        parameters: &[(&str, f64)],
        runs: usize,
        times: &[f64],
    ) -> Result<Self> {
        let particles = [Axis::new(&Dim::Particle.to_string(), layout.geometry.cells(), Boundary::Open)];
        let axes: Vec<_> = layout.geometry.axes().unwrap_or(&particles).iter().rev().collect();
        // Unbuffered: HDF5 crashes later if a buffered write fails, on a full disk, while an array is being closed.
        let file = File::with_options()
            .with_fcpl(|creation| creation.obj_track_times(false))
            .with_fapl(|access| access.file_locking(false).sieve_buf_size(0))
            .create(path)?;
        text(&file, "dataset_name", name)?;
        text(&file, "grid_type", "cartesian")?;
        text(&file, SIMULATOR.0, SIMULATOR.1)?;
        scalar(&file, "n_spatial_dims", axes.len() as i64)?;
        scalar(&file, "n_trajectories", runs as i64)?;
        write_parameters(&file, parameters)?;
        write_axes(&file, &axes, times)?;

        let ranks: Vec<_> = layout.variables.iter().map(|variable| usize::from(variable.vector)).collect();
        for (rank, name) in FIELD_GROUPS.into_iter().enumerate() {
            let members = layout.variables.iter().zip(&ranks).filter(|(_, other)| **other == rank);
            let listing = group(&file, name)?;
            texts(&listing, "field_names", members.map(|(variable, _)| variable.name.as_str()))?;
        }
        let mut fields = Vec::new();
        for (variable, rank) in layout.variables.iter().zip(ranks) {
            let frame: Vec<_> =
                axes.iter().map(|axis| axis.size).chain(std::iter::repeat_n(variable.channels(), rank)).collect();
            let in_time = variable.role.varies_in_time();
            let shape = [&[runs, times.len()][..1 + usize::from(in_time)], &frame[..]].concat();
            let dataset = array::<f32>(&file.group(FIELD_GROUPS[rank])?, &variable.name, &shape)?;
            dataset.new_attr_builder().with_data(&vec![true; axes.len()]).create("dim_varying")?;
            varying(&dataset, true, in_time)?;
            fields.push((dataset, frame, in_time));
        }
        Ok(Self { file, fields, grid: layout.geometry.shape() })
    }

    /// Takes each variable's values in z, y, x, component order.
    pub fn write(&self, run: usize, step: usize, variables: Vec<Vec<f32>>) -> Result<()> {
        let wanted = self.fields.iter().zip(variables).filter(|((.., in_time), _)| *in_time || step == 0);
        for ((dataset, frame, in_time), values) in wanted {
            let channels = frame[self.grid.len()..].iter().product();
            let shape = [&self.grid[..], &[channels]].concat();
            let mut axes: Vec<_> = shape.iter().copied().zip(strides(&shape)).collect();
            axes[..self.grid.len()].reverse();
            let values = gather(Buffer::from_vec(values), size_of::<f32>(), &axes);
            let place = [run, step]
                .map(SliceOrIndex::from)
                .into_iter()
                .take(1 + usize::from(*in_time))
                .chain(frame.iter().map(|_| (..).into()));
            let view = ArrayViewD::from_shape(&frame[..], values.typed_data::<f32>())?;
            dataset.write_slice(view, Hyperslab::from(place.collect::<Vec<_>>()))?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        // Closing an array cannot report a full disk; flushing can.
        self.file.flush()?;
        drop(self.fields);
        Ok(self.file.close()?)
    }
}

fn write_parameters(file: &File, parameters: &[(&str, f64)]) -> Result<()> {
    let names = || parameters.iter().map(|(name, _)| *name);
    texts(file, "simulation_parameters", names())?;
    let scalars = group(file, "scalars")?;
    texts(&scalars, "field_names", names())?;
    for (name, value) in parameters {
        scalar(file, name, *value)?;
        let dataset = array::<f64>(&scalars, name, &[])?;
        dataset.write_scalar(value)?;
        varying(&dataset, false, false)?;
    }
    Ok(())
}

fn write_axes(file: &File, axes: &[&Axis], times: &[f64]) -> Result<()> {
    let (dimensions, conditions) = (group(file, "dimensions")?, group(file, "boundary_conditions")?);
    texts(&dimensions, "spatial_dims", axes.iter().map(|axis| axis.name.as_str()))?;
    let coordinates = |name: &str, values: &[f64]| {
        let dataset = array::<f64>(&dimensions, name, &[values.len()])?;
        dataset.write_raw(values)?;
        varying(&dataset, false, name == "time")
    };
    coordinates("time", times)?;
    for Axis { name, size, coordinates: given, boundary } in axes {
        coordinates(name, &given.clone().unwrap_or_else(|| (0..*size).map(|cell| cell as f64).collect()))?;
        let kind = match boundary {
            Boundary::Periodic => "periodic",
            Boundary::Wall => "wall",
            Boundary::Open => "open",
        };
        let condition = group(&conditions, &format!("{name}_{kind}"))?;
        text(&condition, "bc_type", &kind.to_uppercase())?;
        texts(&condition, "associated_dims", [name.as_str()])?;
        texts(&condition, "associated_fields", [])?;
        varying(&condition, false, false)?;
        let ends: Vec<_> = (0..*size).map(|cell| cell == 0 || cell == size - 1).collect();
        array::<bool>(&condition, "mask", &[*size])?.write_raw(&ends)?;
    }
    Ok(())
}

fn group(parent: &Group, name: &str) -> Result<Group> {
    Ok(parent.create_group_builder().obj_track_times(false).create(name)?)
}

pub(super) fn array<T: H5Type>(parent: &Group, name: &str, shape: &[usize]) -> Result<Dataset> {
    let builder = parent.new_dataset::<T>().obj_track_times(false).no_chunk();
    Ok(builder.alloc_time(Some(AllocTime::Early)).fill_time(FillTime::Never).shape(shape).create(name)?)
}

fn varying(object: &Location, by_sample: bool, in_time: bool) -> Result<()> {
    scalar(object, "sample_varying", by_sample)?;
    scalar(object, "time_varying", in_time)
}

fn scalar<T: H5Type>(object: &Location, name: &str, value: T) -> Result<()> {
    Ok(object.new_attr::<T>().create(name)?.write_scalar(&value)?)
}

pub(super) fn text(object: &Location, name: &str, value: &str) -> Result<()> {
    scalar(object, name, value.parse::<VarLenUnicode>()?)
}

fn texts<'a>(object: &Location, name: &str, values: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let values = values.into_iter().map(str::parse).collect::<Result<Vec<VarLenUnicode>, _>>()?;
    let attribute = object.new_attr::<VarLenUnicode>().shape(values.len()).create(name)?;
    if !values.is_empty() {
        attribute.write_raw(&values)?;
    }
    Ok(())
}
