//! The kinds of source, and how they merge.

use super::*;
use crate::agent::{MountConfig, PermissionMode, PermissionRule};

fn agent_path_source(path: &str) -> SkillSource {
    SkillSource { location: SkillSourceLocation::AgentPath(path.into()), label: None }
}

fn writable_source(dir: PathBuf) -> SkillSource {
    SkillSource { location: SkillSourceLocation::Host { dir, writable: true }, label: None }
}

/// Returns each skill's name and source, and the sources that the skill overrides.
fn origins(catalog: &SkillCatalog) -> Vec<String> {
    let origin = |skill: &Skill| {
        let overridden = skill.overrides.iter().map(|earlier| format!(" > {}", earlier.source));
        format!("{}: {}{}", skill.name, skill.source, overridden.collect::<String>())
    };
    catalog.skills.iter().map(origin).collect()
}

fn warning_summaries(catalog: &SkillCatalog) -> Vec<String> {
    catalog
        .warnings
        .iter()
        .map(|warning| format!("{} {}", warning.path, warning.message.split(';').next().unwrap()))
        .collect()
}

const BUNDLED: [&str; 4] = ["chemgraph: bundled", "holdfast: bundled", "pbs-hpc: bundled", "skill-creator: bundled"];

#[test]
fn sources_win_in_their_order() {
    let fixture = SkillFixture::new();
    let names = ["pbs-hpc", "n1", "n2", "n3"];
    for (position, folder) in ["personal", "work/.agents/skills", "work/more", "site"].into_iter().enumerate() {
        names[position..].iter().for_each(|name| fixture.skill(&format!("{folder}/{name}")));
    }
    let agent = fixture.agent([vec![agent_path_source("/workspace/more")], fixture.sources(&["site"])].concat());
    let found = fixture.find(&agent, true).unwrap();
    assert_eq!(
        origins(&found),
        [
            "n3: site > more > project > personal",
            "n2: more > project > personal",
            "n1: project > personal",
            "pbs-hpc: personal > bundled",
            "chemgraph: bundled",
            "holdfast: bundled",
            "skill-creator: bundled"
        ]
    );
    let paths: Vec<_> = found.skills[1..5].iter().map(|skill| skill.path.strip_suffix("/SKILL.md").unwrap()).collect();
    let below = ["/holdfast/skills/personal/pbs-hpc", "/holdfast/skills/bundled/chemgraph"];
    assert_eq!(paths, [["/workspace/more/n2", "/workspace/.agents/skills/n1"], below].concat());
    assert_eq!(found.warnings, []);
}

#[test]
fn discovery_can_be_off_and_without_file_tools_there_is_nothing() {
    let fixture = SkillFixture::new();
    fixture.skill("personal/mine");
    fixture.skill("work/.agents/skills/ours");
    let found = fixture.find(&AgentDefinition { discover_skills: false, ..fixture.agent(vec![]) }, true).unwrap();
    assert_eq!(origins(&found), BUNDLED);
    let found = fixture.find(&AgentDefinition { deep_agent: false, ..fixture.agent(vec![]) }, true).unwrap();
    assert_eq!((found.catalog, found.mounts), (SkillCatalog::default(), vec![]));
}

#[test]
fn an_optional_source_is_never_made_and_its_warning_clears() {
    let fixture = SkillFixture::new();
    let look = || warning_summaries(&fixture.find(&fixture.agent(vec![]), true).unwrap());
    assert_eq!((look(), fixture.at("personal").exists(), fixture.at("work").exists()), (vec![], false, false));

    fixture.skill("vetoed/mine");
    fixture.link("personal", "vetoed");
    fixture.link("work/.agents/skills", fixture.at("vetoed"));
    let [project, personal] = look().try_into().unwrap();
    assert!(project.contains("skipped: /workspace/.agents/skills is behind a link that leads outside"), "{project}");
    assert_eq!(
        personal,
        "/holdfast/skills/personal skipped: it holds the server's data or lies among the threads' folders"
    );

    for folder in ["personal", "work/.agents/skills"] {
        fs::remove_file(fixture.at(folder)).unwrap();
        fs::create_dir(fixture.at(folder)).unwrap();
    }
    assert_eq!(look(), [""; 0]);
}

#[test]
fn a_refused_mount_fails_a_listed_source_but_only_skips_a_linked_skill() {
    let fixture = SkillFixture::new();
    fixture.skill("vetoed/a");
    fixture.skill("s/b");
    fixture.link("s/a", "../vetoed/a");
    fixture.link("s/c/SKILL.md", "../../vetoed/a/SKILL.md");
    let error = fixture.find(&fixture.agent(fixture.sources(&["s", "vetoed"])), true).err().unwrap();
    assert_eq!(error, BadSetting::new("skills[1]", fixture.at("vetoed").display().to_string()));
    let found = fixture.discover(&["s"]);
    assert_eq!((descriptions(&found), found.warnings.len(), found.mounts.len()), (vec!["s/b"], 2, 1));
}

#[test]
fn a_source_that_is_one_bad_skill_says_why() {
    let fixture = SkillFixture::new();
    fixture.write("bare/SKILL.md", "# Bare");
    assert_eq!(warnings(&fixture.discover(&["bare"])), ["SKILL.md skipped: it has no front matter"]);
}

#[test]
fn a_listed_path_must_hold_something_once_there_is_a_thread() {
    let fixture = SkillFixture::new();
    let error = |path| fixture.find(&fixture.agent(vec![agent_path_source(path)]), true).err().unwrap().to_string();
    fs::create_dir_all(fixture.at("work/empty/below")).unwrap();
    fixture.write("work/file", "");
    for (path, cause) in [
        ("/workspace/missing", "it does not exist"),
        ("/workspace/empty", "it has no files"),
        ("/workspace/file", "it is a file"),
        ("/elsewhere", "/elsewhere is outside the sandbox"),
    ] {
        assert!(error(path).starts_with(&format!("skills[0]: cannot use {path}: {cause}")), "{}", error(path));
    }
    let found = fixture
        .find(&fixture.agent(vec![agent_path_source("/workspace/missing"), agent_path_source("/tmp/skills")]), false)
        .unwrap();
    assert_eq!((origins(&found), warning_summaries(&found)), (BUNDLED.map(String::from).into(), vec![]));
}

#[test]
fn a_host_workspace_is_read_without_a_thread() {
    let fixture = SkillFixture::new();
    fixture.skill("work/.agents/skills/ours");
    let mut agent = fixture.agent(vec![]);
    agent
        .mounts
        .insert("/workspace".into(), MountConfig { backing: MountBacking::Host(fixture.at("work")), writable: true });
    assert_eq!(origins(&fixture.find(&agent, false).unwrap())[0], "ours: project");
    agent.skills = vec![agent_path_source("/workspace/missing")];
    assert_eq!(fixture.find(&agent, false).err().unwrap().key, "skills[0]");
}

#[test]
fn the_agents_own_links_lead_only_where_it_can_go() {
    let fixture = SkillFixture::new();
    fixture.skill("outside/secret");
    fixture.skill("work/lib/linked");
    fixture
        .write("work/.agents/skills/bom/skill.md", format!("\u{feff}{}", skill_text("bom", "d").replace('\n', "\r\n")));
    fixture.link("work/.agents/skills/linked", "/workspace/lib/linked");
    fixture.link("work/.agents/skills/loop", ".");
    fixture.link("work/.agents/skills/secret", fixture.at("outside/secret"));
    fixture.link("work/.agents/skills/sly/SKILL.md", "../../../../outside/secret/SKILL.md");
    let found = fixture.find(&fixture.agent(vec![]), true).unwrap();
    assert_eq!(origins(&found), [&["bom: project", "linked: project"][..], &BUNDLED].concat());
    let refused: Vec<_> = found.warnings.iter().map(|warning| &warning.path).collect();
    assert_eq!(refused, ["/workspace/.agents/skills/sly/SKILL.md", "/workspace/.agents/skills/secret"]);
    assert_eq!(found.mounts.len(), 1);
}

#[test]
fn only_a_writable_sources_own_folder_is_writable() {
    let fixture = SkillFixture::new();
    fixture.skill("personal/mine");
    fixture.skill("dotfiles/linked");
    fixture.link("personal/linked", "../dotfiles/linked");
    let writable_hosts = |skills| {
        let found = fixture.find(&fixture.agent(skills), true).unwrap();
        assert_eq!((found.mounts.len(), found.skills.len()), (3, 6));
        found.mounts.into_iter().filter(|mount| mount.writable).map(|mount| mount.host).collect::<Vec<_>>()
    };
    assert_eq!(writable_hosts(vec![]), Vec::<PathBuf>::new());
    assert_eq!(writable_hosts(vec![writable_source(fixture.at("personal"))]), [fixture.at("personal")]);
}

#[test]
fn a_link_that_the_agent_could_make_does_not_get_round_permissions() {
    let fixture = SkillFixture::new();
    fixture.skill("work/secrets");
    fixture.link("s/secrets", "../work/secrets");
    let paths = vec!["/workspace/secrets/**".into()];
    let permissions = vec![PermissionRule {
        read: true,
        write: true,
        paths,
        mode: PermissionMode::Deny,
        shell: true,
        may_open_secrets: true,
    }];
    let mut agent = AgentDefinition { permissions, ..fixture.agent(vec![writable_source(fixture.at("s"))]) };
    let found = fixture.find(&agent, true).unwrap();
    assert_eq!((found.mounts.len(), found.skills.len(), found.warnings.len()), (2, 4, 1));
    agent.skills = fixture.sources(&["s"]);
    assert_eq!(origins(&fixture.find(&agent, true).unwrap())[0], "secrets: s");
}

#[test]
fn a_skill_that_the_sandbox_denies_gives_way() {
    let fixture = SkillFixture::new();
    fixture.skill("s/.hidden/pbs-hpc");
    fixture.write("s/.hidden/bad/SKILL.md", "");
    fixture.skill("s/open");
    let host = fixture.scan_host(&fixture.agent(fixture.sources(&["s"]))).unwrap();
    let mounts = host.mounts().iter().map(|mount| Mount { hide_dot_files: true, ..sandbox_mount(mount) });
    let catalog = host.build_catalog(&Sandbox::new(Mounts::new(mounts.collect()), None), false).unwrap();
    assert_eq!(
        (origins(&catalog), warning_summaries(&catalog)),
        ([&["open: s"][..], &BUNDLED].concat().into_iter().map(String::from).collect(), vec![])
    );
}
