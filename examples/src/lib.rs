//! The programs are in `src/bin`. This library has what the cluster ones share, and compiles the
//! snippets of the manual.

mod node;

pub use self::node::{NodeOptions, PrintOnDrop, exit};

macro_rules! pages {
    ($($name:ident = $file:literal),* $(,)?) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $file))]
        mod $name {}
    )*};
}

#[cfg(feature = "postgres")]
pages! { postgres = "docs/postgres.md" }

pages! {
    readme = "README.md",
    actors = "docs/actors.md",
    api = "docs/api.md",
    cluster = "docs/cluster.md",
    concepts = "docs/concepts.md",
    configuration = "docs/configuration.md",
    cron = "docs/cron.md",
    errors = "docs/errors.md",
    fencing = "docs/fencing.md",
    guarantees = "docs/guarantees.md",
    modes = "docs/modes.md",
    writing_a_backend = "docs/writing-a-backend.md",
}
