//! NetCDF-3: the classic, 64-bit offset and CDF-5 forms. The `netcdf-reader` crate parses the header.

use std::path::Path;

use anyhow::{Context, Result};
use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::{NcFile, NcType};

use super::container::{About, Container, Directory};
use super::raw::{Element, Extent, RawArray};

pub fn open(path: &Path, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    let [b'C', b'D', b'F', 1 | 2 | 5, ..] = head else { return Ok(None) };
    let file = NcFile::open(path).context("its NetCDF header is cut short or damaged")?;
    let (variables, extent) = (file.variables()?, Extent::whole(path)?);
    let record_bytes = compute_record_stride(variables)? as usize;
    let mut directory = Directory::new("NetCDF-3");
    for variable in variables {
        let shape: Vec<_> = variable.shape().into_iter().map(|length| length as usize).collect();
        let Some(element) = element(variable.dtype()) else {
            directory.add_other(variable.name(), shape, "text");
            continue;
        };
        let stride = |axis: usize| match axis {
            // The variables that run along the unlimited axis take turns, a record at a time.
            0 if variable.is_record_var => record_bytes,
            _ => shape[axis + 1..].iter().fold(element.bytes(), |bytes, &length| bytes.saturating_mul(length)),
        };
        let strides = (0..shape.len()).map(stride).collect();
        let array = RawArray::strided(extent.clone(), variable.data_offset, element, shape, strides)?;
        let dimensions = variable.dimensions().iter().map(|dimension| dimension.name.clone()).collect();
        let mut about = About { dimensions, ..About::default() };
        for attribute in variable.attributes() {
            about.texts.extend(attribute.value.as_string().map(|text| (attribute.name.clone(), text)));
            about.numbers.extend(attribute.value.as_f64_vec().map(|numbers| (attribute.name.clone(), numbers)));
        }
        directory.add(variable.name(), array.big_endian(true), about);
    }
    Ok(Some(Box::new(directory)))
}

fn element(kind: &NcType) -> Option<Element> {
    Some(match kind {
        NcType::Byte => Element::I8,
        NcType::UByte => Element::U8,
        NcType::Short => Element::I16,
        NcType::UShort => Element::U16,
        NcType::Int => Element::I32,
        NcType::UInt => Element::U32,
        NcType::Int64 => Element::I64,
        NcType::UInt64 => Element::U64,
        NcType::Float => Element::F32,
        NcType::Double => Element::F64,
        _ => return None,
    })
}
