//! Checks that what the bundled skills say is true.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("skills").join(path)
}

#[test]
fn they_pass_the_check_and_cost_a_request_little() {
    let faults: Vec<_> = check(&shipped("")).into_iter().map(|report| report.faults).collect();
    assert_eq!(faults, [[""; 0]; 4]);
    let fixture = SkillFixture::new();
    let section = fixture.find(&fixture.agent(vec![]), true).unwrap().prompt_section(None).unwrap();
    assert!(section.len() < 1500, "{} bytes", section.len());
}

#[test]
fn every_example_of_an_agent_loads() {
    let fixture = SkillFixture::new();
    fixture.write("data/.keep", "");
    fixture.write("skills/.keep", "");
    let read = |path| fs::read_to_string(shipped(path)).unwrap();
    let pages = read("holdfast/SKILL.md") + &read("holdfast/references/agent-yaml.md");
    let mut examples: Vec<_> =
        pages.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()).collect();
    examples.push(read("holdfast/assets/agent.yaml"));
    assert_eq!(examples.len(), 10);
    for mut example in examples {
        for (key, value) in [("name:", "a"), ("model:", "openai:m")] {
            if !example.lines().any(|line| line.starts_with(key)) {
                example += &format!("{key} {value}\n");
            }
        }
        fixture.write("agent.yaml", example);
        crate::agent::load(&fixture.at("agent.yaml")).unwrap();
    }
}

#[test]
fn a_job_is_submitted_at_most_once() {
    let fixture = SkillFixture::new();
    // This fake `qsub` records its calls, and answers as the job's last line says.
    fixture
        .write("bin/qsub", "#!/bin/sh\necho \"$*\" >> ../calls\nfor job; do :; done\neval \"$(tail -n 1 \"$job\")\"\n");
    fs::set_permissions(fixture.at("bin/qsub"), fs::Permissions::from_mode(0o755)).unwrap();
    let submit = |job: &str| {
        let path = format!("{}:{}", fixture.at("bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("sh");
        command.arg(shipped("pbs-hpc/scripts/submit.sh")).arg(fixture.at(job)).arg("-h").env("PATH", path);
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    fixture.write("my jobs/unfilled", fs::read(shipped("pbs-hpc/assets/job.pbs.template")).unwrap());
    fixture.write("my jobs/good", "echo 12.server\n");
    fixture.write("my jobs/lost", "exit 1\n");
    for (job, succeeds, words) in [
        ("unfilled", false, "Fill in"),
        ("good", true, "12.server"),
        ("good", false, "Submitted before, as 12.server"),
        ("lost", false, "qsub gave no id"),
        ("lost", false, "a job may exist"),
    ] {
        let (succeeded, output) = submit(&format!("my jobs/{job}"));
        assert!(succeeded == succeeds && output.contains(words), "{job}: {output}");
    }
    assert_eq!(fs::read_to_string(fixture.at("calls")).unwrap(), "-h ./good\n-h ./lost\n");
}
