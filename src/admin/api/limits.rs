//! What the limits of users and of virtual hosts have in common: each has two, set by name.

use crate::admin::call::Call;
use crate::admin::http::Failure;
use crate::admin::json::Object;
use crate::fields::Fields;

/// The new value of each limit that is to change. A negative one means no limit.
pub struct NewLimits([Option<i64>; 2]);

impl NewLimits {
    pub const NONE: Self = Self([Some(-1); 2]);

    pub fn read(fields: &Fields, names: [&str; 2]) -> Result<Self, Failure> {
        let [first, second] = names;
        match fields.iter().find(|(name, _)| !names.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(Failure::bad(format!("the limit '{name}' is neither {first} nor {second}")))
            }
            None => Ok(Self([fields.integer(first)?, fields.integer(second)?])),
        }
    }

    /// Reads the one limit that a request's path names. A DELETE removes that limit.
    pub fn in_path(call: &Call, names: [&str; 2]) -> Result<Self, Failure> {
        let (name, mut fields) = (call.fields.text("limit")?, Fields::default());
        match call.request.method.as_str() {
            "DELETE" => fields.set(name, -1),
            _ => fields.set(name, call.fields.required("value")?.clone()),
        }
        Self::read(&fields, names)
    }

    pub fn apply(self, limits: [&mut Option<u64>; 2]) {
        for (limit, value) in limits.into_iter().zip(self.0) {
            *limit = value.map_or(*limit, |value| value.try_into().ok());
        }
    }
}

pub fn describe(names: [&str; 2], limits: [Option<u64>; 2], object: &mut Object) {
    for (name, limit) in names.into_iter().zip(limits) {
        object.optional(name, limit);
    }
}
