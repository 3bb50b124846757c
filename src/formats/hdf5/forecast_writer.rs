//! Writes forecasts as HDF5 with dimension scales, which is how NetCDF-4 readers such as xarray find coordinates.
//!
//! Each variable is `[trajectory, lead, *space, component]` in physical units; `time` is `[trajectory, lead]`.

use std::path::Path;

use anyhow::{Result, ensure};
use hdf5::types::VarLenArray;
use hdf5::{Dataset, File, H5Type, Hyperslab, ObjectReference1, SliceOrIndex};
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::{h5a, h5t};
use ndarray::{ArrayViewD, Axis, Slice};

use super::well_writer::{array, text};
use crate::fields::{Geometry, Layout, Role};

pub struct ForecastWriter {
    file: File,
    time: Dataset,
    /// Each state variable's array, and how many channels it has.
    variables: Vec<(Dataset, usize)>,
    shape: Vec<usize>,
}

/// An entry of a scale's `REFERENCE_LIST`.
#[derive(Clone, H5Type)]
#[repr(C)]
struct Use {
    dataset: ObjectReference1,
    dimension: u32,
}

struct Scale {
    name: String,
    values: Vec<f64>,
    uses: Vec<Use>,
}

impl ForecastWriter {
    pub fn create(path: &Path, layout: &Layout, trajectories: usize, leads: usize) -> Result<Self> {
        // Unbuffered: HDF5 crashes later if a buffered write fails, on a full disk, while an array is being closed.
        let file =
            File::with_options().with_fapl(|access| access.file_locking(false).sieve_buf_size(0)).create(path)?;
        let counted = |name: &str, numbers: std::ops::Range<usize>| Scale {
            name: name.to_owned(),
            values: numbers.map(|number| number as f64).collect(),
            uses: Vec::new(),
        };
        let mut scales = vec![counted("trajectory", 0..trajectories), counted("lead", 1..leads + 1)];
        match &layout.geometry {
            Geometry::Particles(count) => scales.push(counted("particle", 0..*count)),
            Geometry::Grid(axes) => scales.extend(axes.iter().map(|axis| {
                let indices = counted(&axis.name, 0..axis.size);
                Scale { values: axis.coordinates.clone().unwrap_or(indices.values), ..indices }
            })),
        }
        let shared: Vec<usize> = (0..scales.len()).collect();
        let time = array::<f64>(&file, "time", &[trajectories, leads])?;
        layout.time_units.iter().try_for_each(|units| text(&time, "units", units))?;
        let mut users = vec![(time.clone(), vec![0, 1])];

        let mut variables = Vec::new();
        for variable in layout.with_role(Role::State) {
            let (name, mut dimensions) = (variable.name.trim_matches('/').replace('/', "_"), shared.clone());
            if !variable.components.is_empty() {
                dimensions.push(scales.len());
                scales.push(counted(&format!("{name}_component"), 0..variable.channels()));
            }
            let shape: Vec<_> = dimensions.iter().map(|&scale| scales[scale].values.len()).collect();
            let dataset = array::<f32>(&file, &name, &shape)?;
            text(&dataset, "coordinates", "time")?;
            variable.units.iter().try_for_each(|units| text(&dataset, "units", units))?;
            if !variable.components.is_empty() {
                text(&dataset, "components", &variable.components.join(" "))?;
            }
            users.push((dataset.clone(), dimensions));
            variables.push((dataset, variable.channels()));
        }
        attach(&file, scales, &users)?;
        Ok(Self { file, time, variables, shape: layout.geometry.shape() })
    }

    /// Takes the time of each lead, and the values as `[cells, leads, channels]`.
    pub fn write(&self, trajectory: usize, times: &[f64], values: &[f32]) -> Result<()> {
        self.time.write_slice(times, (trajectory, ..))?;
        let (rank, channels) = (self.shape.len(), self.variables.iter().map(|(_, channels)| channels).sum());
        let order: Vec<usize> = [rank].into_iter().chain(0..rank).chain([rank + 1]).collect();
        let by_lead =
            ArrayViewD::from_shape([&self.shape[..], &[times.len(), channels]].concat(), values)?.permuted_axes(order);
        let mut first = 0;
        for (dataset, width) in &self.variables {
            let own = by_lead.slice_axis(Axis(rank + 1), Slice::from(first..first + width));
            let shape = &dataset.shape()[1..];
            let place = [SliceOrIndex::from(trajectory)].into_iter().chain(shape.iter().map(|_| (..).into()));
            let packed = own.as_standard_layout().into_shape_with_order(shape)?;
            dataset.write_slice(&packed, Hyperslab::from(place.collect::<Vec<_>>()))?;
            first += width;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        // Closing an array cannot report a full disk; flushing can.
        self.file.flush()?;
        drop((self.time, self.variables));
        Ok(self.file.close()?)
    }
}

/// Writes the scales, and links each array with those of its dimensions, as HDF5's dimension scale specification says.
fn attach(file: &File, mut scales: Vec<Scale>, users: &[(Dataset, Vec<usize>)]) -> Result<()> {
    let arrays = scales.iter().map(|scale| array::<f64>(file, &scale.name, &[scale.values.len()]));
    let arrays = arrays.collect::<Result<Vec<_>>>()?;
    for (user, dimensions) in users {
        let mut list = Vec::new();
        for (dimension, &scale) in dimensions.iter().enumerate() {
            list.push(VarLenArray::from([file.reference::<ObjectReference1>(&scales[scale].name)?]));
            scales[scale].uses.push(Use { dataset: file.reference(&user.name())?, dimension: dimension as u32 });
        }
        user.new_attr_builder().with_data(&list).create("DIMENSION_LIST")?;
    }
    for (scale, array) in scales.iter().zip(&arrays) {
        array.write_raw(&scale.values)?;
        array.new_attr_builder().with_data(&scale.uses).create("REFERENCE_LIST")?;
        mark_as_scale(array)?;
    }
    Ok(())
}

/// The mark must be a null-terminated string, and the `hdf5` crate writes only null-padded ones.
fn mark_as_scale(array: &Dataset) -> Result<()> {
    const MARK: &[u8; 16] = b"DIMENSION_SCALE\0";
    let kind = hdf5::Datatype::from_type::<hdf5::types::FixedAscii<16>>()?;
    let space = hdf5::Dataspace::try_new(())?;
    // SAFETY: the three ids stay open throughout, the library's lock is held, and `MARK` has the type's 16 bytes.
    let statuses = hdf5::sync::sync(|| unsafe {
        let padded = h5t::H5Tset_strpad(kind.id(), h5t::H5T_str_t::H5T_STR_NULLTERM);
        let attribute = h5a::H5Acreate2(array.id(), c"CLASS".as_ptr(), kind.id(), space.id(), H5P_DEFAULT, H5P_DEFAULT);
        [padded, h5a::H5Awrite(attribute, kind.id(), MARK.as_ptr().cast()), h5a::H5Aclose(attribute)]
    });
    ensure!(statuses.iter().all(|&status| status >= 0), "cannot mark {} as a coordinate", array.name());
    Ok(())
}
