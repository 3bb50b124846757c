//! Arguments, progress and printing.
