//! Derives a table's Arrow schema, its conversions and its description from one struct.

use anyhow::Result;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Field;
use serde_json::{Map, Value, json};

pub struct Column {
    pub field: Field,
    pub description: &'static str,
    pub json_schema: fn() -> Value,
}

/// A row of the table stored as `<NAME>.parquet`.
pub trait Row: Sized {
    const NAME: &'static str;
    const DESCRIPTION: &'static str;

    fn columns() -> Vec<Column>;
    fn to_arrays(rows: &[Self]) -> Vec<ArrayRef>;
    fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>>;
}

macro_rules! table {
    ($(#[doc = $about:literal])+ $row:ident($name:literal) {
        $($(#[doc = $meaning:literal])+ $column:ident: $type:ty,)+
    }) => {
        $(#[doc = $about])+
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct $row {
            $($(#[doc = $meaning])+ pub $column: $type,)+
        }

        const _: () = {
            use anyhow::Context;
            use $crate::tables::cell::Cell;
            use $crate::tables::row::{Column, Row};

            impl Row for $row {
                const NAME: &'static str = $name;
                const DESCRIPTION: &'static str = concat!($($about),+);

                fn columns() -> Vec<Column> {
                    vec![$(Column {
                        field: arrow_schema::Field::new(stringify!($column), <$type>::data_type(), <$type>::NULLABLE),
                        description: concat!($($meaning),+),
                        json_schema: <$type>::json_schema,
                    }),+]
                }

                fn to_arrays(rows: &[Self]) -> Vec<arrow_array::ArrayRef> {
                    vec![$(<$type>::column(rows.iter().map(|row| Some(&row.$column)).collect())),+]
                }

                fn from_batch(batch: &arrow_array::RecordBatch) -> anyhow::Result<Vec<Self>> {
                    // A table may have been stored before one of its optional columns was added.
                    let absent = |kind| arrow_array::new_null_array(&kind, batch.num_rows());
                    $(let $column = &batch
                        .column_by_name(stringify!($column))
                        .cloned()
                        .or_else(|| <$type>::NULLABLE.then(|| absent(<$type>::data_type())))
                        .context(concat!("it has no column `", stringify!($column), "`"))?;)+
                    let read = |row| Ok(Self {
                        $($column: <$type>::cell($column, row).context(concat!("column `", stringify!($column), "`"))?,)+
                    });
                    (0..batch.num_rows()).map(read).collect()
                }
            }
        };
    };
}
pub(super) use table;

pub fn describe<R: Row>() -> (String, Value) {
    let property = |column: Column| {
        let mut schema = (column.json_schema)();
        schema["description"] = column.description.trim().into();
        (column.field.name().clone(), schema)
    };
    let properties: Map<_, _> = R::columns().into_iter().map(property).collect();
    (R::NAME.to_owned(), json!({ "description": R::DESCRIPTION.trim(), "type": "object", "properties": properties }))
}
