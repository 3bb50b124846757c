//! Equations and their solvers.

mod boussinesq;
mod poisson;
mod rayleigh_benard;
mod simulation;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use simulation::{Event, Fault, Plan, Simulation};

macro_rules! equations {
    ($($(#[$attribute:meta])* $name:ident($parameters:ty),)*) => {
        /// An equation, with its parameters.
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(tag = "equation", rename_all = "snake_case")]
        pub enum Equation {
            $($(#[$attribute])* $name($parameters),)*
        }

        impl Equation {
            pub fn simulation(&self) -> &dyn Simulation {
                match self {
                    $(Self::$name(parameters) => parameters,)*
                }
            }
        }
    };
}

equations! {
    #[serde(alias = "rbc")] RayleighBenard(rayleigh_benard::RayleighBenard),
}
