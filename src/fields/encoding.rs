//! How a variable's values are stored: narrow types stay narrow, and are decoded on reading.

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    U8,
    I8,
    U16,
    I16,
    F16,
    F32,
}

impl Storage {
    pub fn data_type(self) -> DataType {
        match self {
            Self::U8 => DataType::UInt8,
            Self::I8 => DataType::Int8,
            Self::U16 => DataType::UInt16,
            Self::I16 => DataType::Int16,
            Self::F16 => DataType::Float16,
            Self::F32 => DataType::Float32,
        }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// The physical value is `stored * scale + offset`. A stored `missing`, and whatever is not finite, is missing.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    pub storage: Storage,
    pub scale: f64,
    pub offset: f64,
    pub missing: Option<f64>,
}

impl Encoding {
    pub const PLAIN: Self = Self { storage: Storage::F32, scale: 1.0, offset: 0.0, missing: None };

    /// Appends the physical values of `stored`, which is aligned for its type. Missing cells become NaN.
    pub fn decode(&self, stored: &[u8], values: &mut Vec<f32>) {
        match self.storage {
            Storage::U8 => self.decode_as::<u8>(stored, values),
            Storage::I8 => self.decode_as::<i8>(stored, values),
            Storage::U16 => self.decode_as::<u16>(stored, values),
            Storage::I16 => self.decode_as::<i16>(stored, values),
            Storage::F16 => self.decode_as::<half::f16>(stored, values),
            Storage::F32 => self.decode_as::<f32>(stored, values),
        }
    }

    fn decode_as<T: bytemuck::Pod + Into<f32>>(&self, stored: &[u8], values: &mut Vec<f32>) {
        let Self { scale, offset, .. } = *self;
        let missing = self.missing.map_or(f32::NAN, |code| code as f32);
        let (cells, start) = (bytemuck::cast_slice::<u8, T>(stored), values.len());
        values.resize(start + cells.len(), 0.0);
        super::simd::vectorised(
            #[inline(always)]
            move || {
                for (decoded, &cell) in values[start..].iter_mut().zip(cells) {
                    let cell: f32 = cell.into();
                    // In f64, so that 20 × 0.01 rounds to the same f32 as a threshold of 0.2.
                    let value = (f64::from(cell) * scale + offset) as f32;
                    *decoded = if (cell == missing) | !value.is_finite() { f32::NAN } else { value };
                }
            },
        );
    }
}
