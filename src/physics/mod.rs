//! Equations: each one's solver beside its differentiable residual.

mod advection_diffusion;
mod boussinesq;
mod burgers;
mod calculus;
mod diffusion_reaction;
mod evolution;
mod fire;
mod law;
mod navier_stokes;
mod nbody;
mod poisson;
mod rayleigh_benard;
mod recording;
mod scene;
mod shallow_water;
mod simulation;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

pub use law::{FieldMap, Law, Residual};
pub use simulation::{Event, Fault, Plan, Simulation};

macro_rules! equations {
    ($($(#[$attribute:meta])* $name:ident($parameters:ty),)*) => {
        /// An equation, with its parameters.
        #[derive(Serialize, JsonSchema)]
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

        // By hand, because the derived form does not say which key has a wrong value.
        impl<'de> Deserialize<'de> for Equation {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(Deserialize)]
                #[serde(rename_all = "snake_case")]
                enum Name {
                    $($(#[$attribute])* $name,)*
                }
                #[derive(Deserialize)]
                struct Tagged {
                    equation: Name,
                    #[serde(flatten)]
                    parameters: toml::Table,
                }
                let Tagged { equation, parameters } = Tagged::deserialize(deserializer)?;
                match equation {
                    $(Name::$name => parse(parameters).map(Self::$name),)*
                }
            }
        }
    };
}

equations! {
    #[serde(alias = "rbc")] RayleighBenard(rayleigh_benard::RayleighBenard),
    Fire(fire::Fire),
    ShallowWater(shallow_water::ShallowWater),
    Nbody(nbody::Nbody),
    Burgers(burgers::Burgers),
    NavierStokes(navier_stokes::NavierStokes),
    AdvectionDiffusion(advection_diffusion::AdvectionDiffusion),
    DiffusionReaction(diffusion_reaction::DiffusionReaction),
}

fn parse<T: DeserializeOwned, E: Error>(parameters: toml::Table) -> Result<T, E> {
    serde_path_to_error::deserialize(toml::Value::Table(parameters))
        .map_err(|error| E::custom(format!("`{}`: {}", error.path(), error.inner().message())))
}
