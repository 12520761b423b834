//! Skills in the Agent Skills format: finding them, describing them to a model, and checking them.
//!
//! A [`SkillScanner`] turns a [`SkillScanRequest`] into [`HostSkills`], whose mounts go into the sandbox. The remaining
//! sources are then read through that sandbox, which yields a [`SkillCatalog`]. A bad skill causes a warning and
//! nothing else. Every skill's `path` can be read in the sandbox, and a catalog holds no host path.

mod bundled;
mod cache;
mod catalog;
mod check;
mod front_matter;
mod host;
mod links;
mod placeholders;
mod policy;
mod prompt;
mod sandboxed;
mod sources;
#[cfg(test)]
mod tests;
mod upload;
mod walk;

pub use bundled::BundledSkills;
#[cfg(test)]
pub use catalog::OverriddenSkill;
pub use catalog::{Skill, SkillCatalog, SkillWarning};
pub use check::{SkillCheckReport, check};
pub use front_matter::MAX_SKILL_FILE_BYTES;
pub use host::mount_point;
pub use placeholders::{PlaceholderResolver, ResolvedSkillText};
pub use prompt::json_line;
pub use sources::{HostSkills, PERSONAL_SKILLS_PATH, SkillScanRequest, SkillScanner, personal_folder};
pub use upload::SkillFiles;
