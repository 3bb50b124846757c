//! The Parquet tables that stages exchange.
