//! How a Rust value becomes a cell of an Arrow column, and back.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, PrimitiveArray, StringArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use serde_json::{Value, json};

/// A type that a table's column can hold.
pub trait Cell: Sized {
    const NULLABLE: bool = false;

    fn data_type() -> DataType;
    fn json_schema() -> Value;
    fn column(cells: Vec<Option<&Self>>) -> ArrayRef;
    fn cell(column: &dyn Array, row: usize) -> Result<Self>;
}

fn present(column: &dyn Array, row: usize) -> Result<&dyn Array> {
    ensure!(column.is_valid(row), "row {} is empty", row + 1);
    Ok(column)
}

fn other_type<T: Cell>(column: &dyn Array) -> String {
    format!("it holds {}, not {}", column.data_type(), T::data_type())
}

macro_rules! number_cell {
    ($rust:ty, $arrow:ty, $data_type:ident, $json:literal) => {
        impl Cell for $rust {
            fn data_type() -> DataType {
                DataType::$data_type
            }

            fn json_schema() -> Value {
                json!({ "type": $json })
            }

            fn column(cells: Vec<Option<&Self>>) -> ArrayRef {
                let numbers = cells.into_iter().map(|cell| cell.map(|&number| number as <$arrow as ArrowPrimitiveType>::Native));
                Arc::new(numbers.collect::<PrimitiveArray<$arrow>>())
            }

            fn cell(column: &dyn Array, row: usize) -> Result<Self> {
                let numbers = present(column, row)?.as_primitive_opt::<$arrow>();
                Ok(numbers.with_context(|| other_type::<Self>(column))?.value(row) as _)
            }
        }
    };
}

number_cell!(i64, Int64Type, Int64, "integer");
// Signed on disk, because differences of unsigned columns wrap around in SQL and NumPy.
number_cell!(usize, Int64Type, Int64, "integer");
number_cell!(f32, Float32Type, Float32, "number");
number_cell!(f64, Float64Type, Float64, "number");

impl Cell for bool {
    fn data_type() -> DataType {
        DataType::Boolean
    }

    fn json_schema() -> Value {
        json!({ "type": "boolean" })
    }

    fn column(cells: Vec<Option<&Self>>) -> ArrayRef {
        Arc::new(cells.into_iter().map(|cell| cell.copied()).collect::<BooleanArray>())
    }

    fn cell(column: &dyn Array, row: usize) -> Result<Self> {
        Ok(present(column, row)?.as_boolean_opt().with_context(|| other_type::<Self>(column))?.value(row))
    }
}

impl Cell for String {
    fn data_type() -> DataType {
        DataType::Utf8
    }

    fn json_schema() -> Value {
        json!({ "type": "string" })
    }

    fn column(cells: Vec<Option<&Self>>) -> ArrayRef {
        Arc::new(cells.into_iter().collect::<StringArray>())
    }

    fn cell(column: &dyn Array, row: usize) -> Result<Self> {
        let texts = present(column, row)?.as_string_opt::<i32>();
        Ok(texts.with_context(|| other_type::<Self>(column))?.value(row).to_owned())
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn data_type() -> DataType {
        DataType::new_list(T::data_type(), true)
    }

    fn json_schema() -> Value {
        json!({ "type": "array", "items": T::json_schema() })
    }

    fn column(cells: Vec<Option<&Self>>) -> ArrayRef {
        let offsets = OffsetBuffer::from_lengths(cells.iter().map(|list| list.map_or(0, Vec::len)));
        let items = T::column(cells.iter().copied().flatten().flatten().map(Some).collect());
        let valid = cells.iter().map(Option::is_some).collect();
        Arc::new(ListArray::new(Arc::new(Field::new_list_field(T::data_type(), true)), offsets, items, Some(valid)))
    }

    fn cell(column: &dyn Array, row: usize) -> Result<Self> {
        let lists = present(column, row)?.as_list_opt::<i32>();
        let items = lists.with_context(|| other_type::<Self>(column))?.value(row);
        (0..items.len()).map(|item| T::cell(&items, item)).collect()
    }
}

impl<T: Cell> Cell for Option<T> {
    const NULLABLE: bool = true;

    fn data_type() -> DataType {
        T::data_type()
    }

    fn json_schema() -> Value {
        let mut schema = T::json_schema();
        schema["type"] = json!([schema["type"], "null"]);
        schema
    }

    fn column(cells: Vec<Option<&Self>>) -> ArrayRef {
        T::column(cells.into_iter().map(|cell| cell?.as_ref()).collect())
    }

    fn cell(column: &dyn Array, row: usize) -> Result<Self> {
        column.is_valid(row).then(|| T::cell(column, row)).transpose()
    }
}
