//! The programs are in `src/bin`. This library only compiles the snippets of the manual.

macro_rules! pages {
    ($($name:ident = $file:literal),* $(,)?) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $file))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md",
    api = "docs/api.md",
    configuration = "docs/configuration.md",
    guarantees = "docs/guarantees.md",
    writing_a_backend = "docs/writing-a-backend.md",
}
