//! What a network can learn quickly, and what a fit has missed: the neural tangent kernel, the
//! spectrum of an error, and a look inside a trained critic.

mod critic;
mod kernel;
mod spectrum;

pub use critic::{CriticKernel, Visits, fourier_frequencies};
pub use kernel::{Kernel, MOST_POINTS, Mode, effective_rank};
pub use spectrum::{rmse, spectrum};
