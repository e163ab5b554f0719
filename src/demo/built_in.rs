//! The scenes that `leveret demo` knows by name. They are ordinary scene files, in `scenes/`.

use super::{Scene, Transcript};

pub struct BuiltIn {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(BuiltIn { name: $name, text: include_str!(concat!("scenes/", $name, ".scene")) }),*]
    };
}

pub const SCENES: [BuiltIn; 6] =
    built_in!["round-robin", "fair-dispatch", "worker-crash", "routing", "durability", "stream"];

impl BuiltIn {
    pub fn named(name: &str) -> Option<Self> {
        SCENES.into_iter().find(|scene| scene.name == name)
    }

    /// The comment on its first line.
    pub fn about(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }

    pub fn scene(&self) -> Scene {
        Scene::parse(self.text).expect("the tests play every built-in scene")
    }

    pub fn transcript(&self) -> String {
        Transcript::of(&self.scene()).to_string()
    }
}
