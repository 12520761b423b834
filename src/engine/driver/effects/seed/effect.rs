//! Seeds one thread, or gives it the seed that an earlier thread has made.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedMutexGuard;
use tracing::{info, warn};

use super::commands::SeedCommands;
use super::setup_view::SetupView;
use crate::agent::{ExecutionContext, GitSource, WorkspaceSource};
use crate::config::Quota;
use crate::core::journal::{ExecutionRequest, JournalFact};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, FrameId, JournalPosition};
use crate::db::SeedKey;
use crate::engine::ServedAgent;
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::effects::environment::configuration_error;
use crate::engine::driver::effects::runner::{EffectRunner, UnsharedSeed};
use crate::engine::driver::workspace::workspace_error;
use crate::files::seed::{SourceFolder, SourceListing};
use crate::sandbox::{AgentPath, Permissions};
use crate::secret_values::UserSecrets;
use crate::task::run_blocking;
use crate::tools::TouchedFiles;

/// How many of the secret files that a copy lacks are named in its warning.
const MAX_NAMED_FILES: usize = 10;

/// The workspace's source as it is at this moment.
enum FoundSource {
    Folder { listing: Arc<SourceListing>, contents: blake3::Hash },
    Git { source: GitSource, listed: String },
}

/// Says which threads can have the same seed.
struct SeedIdentity {
    key: SeedKey,
    has_users_files: bool,
}

fn cannot_copy(error: io::Error) -> ExecutionError {
    configuration_error(format!("`workspace.from` cannot be copied: {error}"))
}

impl EffectRunner {
    /// `base` is the last entry that changed files.
    pub(in crate::engine::driver::effects) async fn seed_thread(
        &self,
        request: Arc<ExecutionRequest>,
        base: JournalPosition,
    ) -> Result<EffectOutput, ExecutionError> {
        let environment = self.environment(&[], None).await?;
        let definition = &self.main_agent.definition;
        let setup = definition.seed.setup.as_deref();
        let view = SetupView::new(&environment.sandbox, &self.topology, setup.unwrap_or_default());
        let commands =
            SeedCommands { sandbox: &view.sandbox, timeout: definition.sandbox.max_timeout, cancel: &self.cancel };
        let source = self.find_source(&commands, &request.context).await?;
        // Beside a source, a request's files are attachments, which are not worth running `setup` again for.
        let with_request_files = source.is_none() && !request.files.is_empty();
        let warnings = source.iter().flat_map(FoundSource::warnings).map(|message| JournalFact::Warned { message });
        let mut output = self.output_of(FrameId::MAIN, warnings.chain([JournalFact::Seeded { with_request_files }]));

        let seen_request = with_request_files.then_some(&*request);
        let mut unshared = None;
        if let Some(SeedIdentity { key, has_users_files }) =
            self.identify(&view, source.as_ref(), seen_request, base).await?
        {
            let key_lock = self.lock_seed_key(key).await?;
            let store = self.file_store();
            let root = run_blocking(move || store.take_seed(key, base)).await;
            output.seed_root = root.map_err(|error| workspace_error("seed", &error))?;
            if output.seed_root.is_some() {
                return Ok(output);
            }
            // The seed's chunks may include those of files that the thread no longer has, which must go with the thread.
            if has_users_files || base == JournalPosition::default() {
                unshared = Some(UnsharedSeed { key, base, has_users_files, _key_lock: key_lock });
            }
        }

        let began = Instant::now();
        if let Some(source) = source
            && !self.write_source(source, &commands).await?
        {
            unshared = None;
        }
        if with_request_files {
            let store = self.file_store();
            let written = run_blocking(move || environment.write_request_files(&request, &store)).await?;
            output.touched.push(TouchedFiles::Paths(written));
        }
        if let Some(script) = setup {
            info!("running `setup`");
            commands.run("setup", script).await?;
        }
        info!(seconds = began.elapsed().as_secs_f32(), is_shared = unshared.is_some(), "thread seeded");
        *self.unshared_seed.lock() = unshared;
        output.touched.push(TouchedFiles::Anything);
        Ok(EffectOutput { started_execution: true, ..output })
    }

    /// Keeps the seed that this runner has made for later threads. `position` is the last entry that changed files.
    /// `uploads_until` is the last entry by which anyone else has changed files.
    pub(in crate::engine::driver) async fn share_seed(
        &self,
        position: JournalPosition,
        uploads_until: JournalPosition,
    ) {
        // The key does not cover a file that was uploaded while the seed was being made.
        let Some(seed) = self.unshared_seed.lock().take().filter(|seed| uploads_until <= seed.base) else { return };
        let UnsharedSeed { key, has_users_files, .. } = seed;
        let store = self.file_store();
        if let Err(error) = run_blocking(move || store.share_seed(key, position, has_users_files)).await {
            warn!(%error, "cannot keep a thread's first files for later threads");
        }
    }

    async fn lock_seed_key(&self, key: SeedKey) -> Result<OwnedMutexGuard<()>, ExecutionError> {
        let stopped = || ExecutionError::permanent(ExecutionErrorCode::InternalError, "it was stopped");
        let seeding = self.main_agent.seeding.as_ref().ok_or_else(stopped)?;
        self.cancel.run_until_cancelled(seeding.lock_seed_key(key)).await.ok_or_else(stopped)
    }

    async fn find_source(
        &self,
        commands: &SeedCommands<'_>,
        context: &ExecutionContext,
    ) -> Result<Option<FoundSource>, ExecutionError> {
        if let Some(WorkspaceSource::Git(source)) = &self.main_agent.definition.seed.source {
            let source = source.resolve(context).map_err(configuration_error)?;
            let listed = commands.list_remote(&source).await?;
            return Ok(Some(FoundSource::Git { source, listed }));
        }
        let agent = self.main_agent.clone();
        let quota = self.file_store().quota();
        let cancel = self.cancel.clone();
        let find = move || {
            let Some(folder) = source_folder_of(&agent) else { return Ok(None) };
            let listing = Arc::new(folder.list(quota)?);
            Ok(Some(FoundSource::Folder { contents: folder.digest_of_contents(&listing, &cancel)?, listing }))
        };
        run_blocking(find).await.map_err(cannot_copy)
    }

    /// Writes the source to the workspace. Returns false if the source has changed since it was found.
    async fn write_source(&self, source: FoundSource, commands: &SeedCommands<'_>) -> Result<bool, ExecutionError> {
        let (listing, contents) = match source {
            FoundSource::Git { source, listed } => {
                return commands.clone_repository(&source, &listed).await.map(|()| true);
            }
            FoundSource::Folder { listing, contents } => (listing, contents),
        };
        let workspace = AgentPath::workspace();
        let target =
            commands.sandbox.mounts().find(&workspace).map(|(mount, _)| mount.host.clone()).unwrap_or_default();
        let shell_path = commands.sandbox.to_shell_path(&workspace);
        let cancel = self.cancel.clone();
        let to_copy = listing.clone();
        let copied = run_blocking(move || to_copy.copy_to(&target, &shell_path, &cancel)).await.map_err(cannot_copy)?;
        if listing.has_repository() && !listing.secret_files.is_empty() && commands.sandbox.shell().is_some() {
            commands.mark_left_out(&listing.secret_files).await?;
        }
        Ok(copied == contents)
    }

    /// Returns the user's secrets that git or `setup` could use.
    fn secrets_of_seeding(&self) -> UserSecrets {
        let definition = &self.main_agent.definition;
        let runs_commands = definition.seed.key_that_needs_shell().is_some();
        self.user_secrets()
            .only(|name| runs_commands && definition.usable_sandbox_secrets().any(|config| config.name == name))
    }

    /// Works out the key from all that git and `setup` can see. Returns `None` if the seed is of no use to another thread.
    async fn identify(
        &self,
        view: &SetupView,
        source: Option<&FoundSource>,
        request: Option<&ExecutionRequest>,
        base: JournalPosition,
    ) -> Result<Option<SeedIdentity>, ExecutionError> {
        let Some(seeding) = &self.main_agent.seeding else { return Ok(None) };
        let has_venv = matches!(source, Some(FoundSource::Folder { listing, .. }) if listing.has_virtual_environment);
        let may_hold_own_path = self.main_agent.definition.seed.setup.is_some() || has_venv;
        let has_fixed_path = view.sandbox.shell().is_none_or(|shell| !shell.sees_host_paths());
        let request_files = || request.iter().flat_map(|request| &request.files);
        let is_own_file =
            |path: &str| AgentPath::parse(path).is_ok_and(|path| Quota::counted_path(&path, &self.topology).is_some());
        if !view.is_self_contained
            || may_hold_own_path && !has_fixed_path
            || !request_files().all(|(path, _)| is_own_file(path))
        {
            return Ok(None);
        }

        let store = self.file_store();
        let folders = view.host_folders.clone();
        let layout = self.driver_context.layout.clone();
        let look = move || {
            let list = |path| SourceFolder::new(path, layout.clone(), Permissions::default()).list(store.quota());
            let folder_digests: Option<Vec<_>> =
                folders.into_iter().map(|path| Some(list(path).ok()?.digest)).collect();
            store.digest_of_files(base).map(|uploads| (folder_digests, uploads))
        };
        let (folder_digests, uploads) = run_blocking(look).await.map_err(|error| workspace_error("seed", &error))?;
        let Some(folder_digests) = folder_digests else { return Ok(None) };
        let source = source.map(|source| match source {
            FoundSource::Folder { contents, .. } => *contents,
            // Two repositories may have the same commit under a ref, and differ in all else that a clone fetches.
            FoundSource::Git { source, listed } => blake3::hash(format!("{source:?} {listed}").as_bytes()),
        });
        let files: Vec<_> = request_files().map(|(path, content)| (path, &content.chunks)).collect();
        let settings = seeding.settings_digest;
        let mut seen = format!("{settings:?} {has_fixed_path} {source:?} {folder_digests:?} {uploads:?} {files:?}");
        let secrets = self.secrets_of_seeding();
        if !secrets.is_empty() {
            seen.push_str(&secrets.revisions());
        }
        // What was fetched with a user's secret is that user's, as an upload is.
        let has_users_files = uploads.is_some() || !files.is_empty() || !secrets.is_empty();
        Ok(Some(SeedIdentity { key: SeedKey(blake3::hash(seen.as_bytes()).into()), has_users_files }))
    }
}

fn source_folder_of(agent: &ServedAgent) -> Option<&SourceFolder> {
    agent.seeding.as_ref()?.source_folder.as_ref()
}

impl FoundSource {
    /// Says what the copy lacks.
    fn warnings(&self) -> Vec<String> {
        let Self::Folder { listing, .. } = self else { return Vec::new() };
        let mut warnings = Vec::new();
        if !listing.secret_files.is_empty() {
            let mut names: Vec<_> = listing.secret_files.iter().map(|path| path.display().to_string()).collect();
            if names.len() > MAX_NAMED_FILES {
                let more = format!("and {} more", names.len() - MAX_NAMED_FILES);
                names.splice(MAX_NAMED_FILES.., [more]);
            }
            warnings.push(format!(
                "These secret files were not copied to the workspace: {}. To copy one, name it in an `allow` rule of \
                 `permissions`.",
                names.join(", ")
            ));
        }
        if let Some(reason) = &listing.git_note {
            warn!(reason, "the .git file of `workspace.from` is not followed");
            warnings.push("The workspace has no git repository; the server's log has the cause.".into());
        }
        warnings
    }
}
