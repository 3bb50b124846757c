//! One file per stage kind: its parameters, and glue to the layers below.
