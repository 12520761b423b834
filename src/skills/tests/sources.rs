//! The kinds of source, and how they merge.

use super::*;
use crate::agent::{MountConfig, Rule, RuleMode};

fn seen(path: &str) -> SkillSource {
    SkillSource { place: SkillPlace::Seen(path.into()), label: None }
}

fn writable(dir: PathBuf) -> SkillSource {
    SkillSource { place: SkillPlace::Host { dir, writable: true }, label: None }
}

/// Each skill's name and source, and the sources that it overrides.
fn origins(catalog: &Catalog) -> Vec<String> {
    let origin = |skill: &Skill| {
        let overridden = skill.overrides.iter().map(|earlier| format!(" > {}", earlier.source));
        format!("{}: {}{}", skill.name, skill.source, overridden.collect::<String>())
    };
    catalog.skills.iter().map(origin).collect()
}

fn told(catalog: &Catalog) -> Vec<String> {
    catalog.warnings.iter().map(|it| format!("{} {}", it.path, it.message.split(';').next().unwrap())).collect()
}

const BUNDLED: [&str; 4] = ["chemgraph: bundled", "holdfast: bundled", "pbs-hpc: bundled", "skill-creator: bundled"];

#[test]
fn sources_win_in_their_order() {
    let disk = Disk::new();
    let names = ["pbs-hpc", "n1", "n2", "n3"];
    for (position, folder) in ["personal", "work/.agents/skills", "work/more", "site"].into_iter().enumerate() {
        names[position..].iter().for_each(|name| disk.skill(&format!("{folder}/{name}")));
    }
    let agent = disk.agent([vec![seen("/workspace/more")], disk.sources(&["site"])].concat());
    let found = disk.find(&agent, true).unwrap();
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
    let disk = Disk::new();
    disk.skill("personal/mine");
    disk.skill("work/.agents/skills/ours");
    let found = disk.find(&Definition { discover_skills: false, ..disk.agent(vec![]) }, true).unwrap();
    assert_eq!(origins(&found), BUNDLED);
    let found = disk.find(&Definition { deep_agent: false, ..disk.agent(vec![]) }, true).unwrap();
    assert_eq!((found.catalog, found.mounts), (Catalog::default(), vec![]));
}

#[test]
fn an_optional_source_is_never_made_and_its_warning_clears() {
    let disk = Disk::new();
    let look = || told(&disk.find(&disk.agent(vec![]), true).unwrap());
    assert_eq!((look(), disk.at("personal").exists(), disk.at("work").exists()), (vec![], false, false));

    disk.skill("vetoed/mine");
    disk.link("personal", "vetoed");
    disk.link("work/.agents/skills", disk.at("vetoed"));
    let [project, personal] = look().try_into().unwrap();
    assert!(project.contains("skipped: /workspace/.agents/skills is behind a link that leads outside"), "{project}");
    assert_eq!(
        personal,
        "/holdfast/skills/personal skipped: it holds the server's data or lies among the threads' folders"
    );

    for folder in ["personal", "work/.agents/skills"] {
        fs::remove_file(disk.at(folder)).unwrap();
        fs::create_dir(disk.at(folder)).unwrap();
    }
    assert_eq!(look(), [""; 0]);
}

#[test]
fn a_veto_fails_a_listed_source_but_only_skips_a_linked_skill() {
    let disk = Disk::new();
    disk.skill("vetoed/a");
    disk.skill("s/b");
    disk.link("s/a", "../vetoed/a");
    disk.link("s/c/SKILL.md", "../../vetoed/a/SKILL.md");
    let error = disk.find(&disk.agent(disk.sources(&["s", "vetoed"])), true).err().unwrap();
    assert_eq!(error, BadSetting::new("skills[1]", disk.at("vetoed").display().to_string()));
    let found = disk.discover(&["s"]);
    assert_eq!((descriptions(&found), found.warnings.len(), found.mounts.len()), (vec!["s/b"], 2, 1));
}

#[test]
fn a_source_that_is_one_bad_skill_says_why() {
    let disk = Disk::new();
    disk.write("bare/SKILL.md", "# Bare");
    assert_eq!(warnings(&disk.discover(&["bare"])), ["SKILL.md skipped: it has no front matter"]);
}

#[test]
fn a_listed_path_must_hold_something_once_there_is_a_thread() {
    let disk = Disk::new();
    let error = |path| disk.find(&disk.agent(vec![seen(path)]), true).err().unwrap().to_string();
    fs::create_dir_all(disk.at("work/empty/below")).unwrap();
    disk.write("work/file", "");
    for (path, cause) in [
        ("/workspace/missing", "it does not exist"),
        ("/workspace/empty", "it has no files"),
        ("/workspace/file", "it is a file"),
        ("/elsewhere", "/elsewhere is outside the sandbox"),
    ] {
        assert!(error(path).starts_with(&format!("skills[0]: cannot use {path}: {cause}")), "{}", error(path));
    }
    let found = disk.find(&disk.agent(vec![seen("/workspace/missing"), seen("/tmp/skills")]), false).unwrap();
    assert_eq!((origins(&found), told(&found)), (BUNDLED.map(String::from).into(), vec![]));
}

#[test]
fn a_host_workspace_is_read_without_a_thread() {
    let disk = Disk::new();
    disk.skill("work/.agents/skills/ours");
    let mut agent = disk.agent(vec![]);
    agent.mounts.insert("/workspace".into(), MountConfig { backing: Backing::Host(disk.at("work")), writable: true });
    assert_eq!(origins(&disk.find(&agent, false).unwrap())[0], "ours: project");
    agent.skills = vec![seen("/workspace/missing")];
    assert_eq!(disk.find(&agent, false).err().unwrap().key, "skills[0]");
}

#[test]
fn the_agents_own_links_lead_only_where_it_can_go() {
    let disk = Disk::new();
    disk.skill("outside/secret");
    disk.skill("work/lib/linked");
    disk.write("work/.agents/skills/bom/skill.md", format!("\u{feff}{}", text("bom", "d").replace('\n', "\r\n")));
    disk.link("work/.agents/skills/linked", "/workspace/lib/linked");
    disk.link("work/.agents/skills/loop", ".");
    disk.link("work/.agents/skills/secret", disk.at("outside/secret"));
    disk.link("work/.agents/skills/sly/SKILL.md", "../../../../outside/secret/SKILL.md");
    let found = disk.find(&disk.agent(vec![]), true).unwrap();
    assert_eq!(origins(&found), [&["bom: project", "linked: project"][..], &BUNDLED].concat());
    let refused: Vec<_> = found.warnings.iter().map(|warning| &warning.path).collect();
    assert_eq!(refused, ["/workspace/.agents/skills/sly/SKILL.md", "/workspace/.agents/skills/secret"]);
    assert_eq!(found.mounts.len(), 1);
}

#[test]
fn only_a_writable_sources_own_folder_is_writable() {
    let disk = Disk::new();
    disk.skill("personal/mine");
    disk.skill("dotfiles/linked");
    disk.link("personal/linked", "../dotfiles/linked");
    let writable_hosts = |skills| {
        let found = disk.find(&disk.agent(skills), true).unwrap();
        assert_eq!((found.mounts.len(), found.skills.len()), (3, 6));
        found.mounts.into_iter().filter(|mount| mount.writable).map(|mount| mount.host).collect::<Vec<_>>()
    };
    assert_eq!(writable_hosts(vec![]), Vec::<PathBuf>::new());
    assert_eq!(writable_hosts(vec![writable(disk.at("personal"))]), [disk.at("personal")]);
}

#[test]
fn a_link_that_the_agent_could_make_does_not_get_round_permissions() {
    let disk = Disk::new();
    disk.skill("work/secrets");
    disk.link("s/secrets", "../work/secrets");
    let paths = vec!["/workspace/secrets/**".into()];
    let permissions = vec![Rule { read: true, write: true, paths, mode: RuleMode::Deny, shell: true }];
    let mut agent = Definition { permissions, ..disk.agent(vec![writable(disk.at("s"))]) };
    let found = disk.find(&agent, true).unwrap();
    assert_eq!((found.mounts.len(), found.skills.len(), found.warnings.len()), (2, 4, 1));
    agent.skills = disk.sources(&["s"]);
    assert_eq!(origins(&disk.find(&agent, true).unwrap())[0], "secrets: s");
}

#[test]
fn a_skill_that_the_sandbox_denies_gives_way() {
    let disk = Disk::new();
    disk.skill("s/.hidden/pbs-hpc");
    disk.write("s/.hidden/bad/SKILL.md", "");
    disk.skill("s/open");
    let host = disk.scan_host(&disk.agent(disk.sources(&["s"]))).unwrap();
    let mounts = host.mounts().iter().map(|it| Mount { hide_dot_files: true, ..mount(it) });
    let catalog = host.complete(&Sandbox::new(Mounts::new(mounts.collect()), None), false).unwrap();
    assert_eq!(
        (origins(&catalog), told(&catalog)),
        ([&["open: s"][..], &BUNDLED].concat().into_iter().map(String::from).collect(), vec![])
    );
}
