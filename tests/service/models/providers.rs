//! Providers and their credentials, as a server's environment supplies them.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::support::*;

#[test]
fn a_key_from_a_command_is_renewed_and_kept_nowhere() {
    let model = Model::new();
    let mut site = Site::new();
    let mut settings = model.settings();
    settings["api_key_command"] = json!(["sh", "-c", "echo >> runs; echo $PREFIX-$(grep -c '' runs)$HOLDFAST_LOG"]);
    let server =
        site.agent(json!({"model": settings})).env("PREFIX", "sk-renewed").env("HOLDFAST_LOG", "trace").start();
    let execution = server.begin("Go.");
    for key in ["sk-renewed-1", "sk-renewed-2"] {
        let request = model.request();
        assert_eq!(request.headers["authorization"], format!("Bearer {key}"));
        request.refuse(401, "Neither sk-renewed-1 nor sk-renewed-2.");
    }

    let answer = server.settle(&execution).to_string();
    for shown in [answer, server.kill().stderr] {
        assert_contains(&shown, "Neither [redacted]");
        assert!(!shown.contains("sk-renewed"), "{shown}");
    }
    assert_eq!(site.files_holding("", "sk-renewed"), Vec::<PathBuf>::new());
}

#[test]
fn a_profile_that_signs_in_through_sso_gets_its_credentials_from_the_aws_cli() {
    let model = Model::new();
    let mut site = Site::new();
    let document = json!({"Version": 1, "AccessKeyId": "FROMCLI", "SecretAccessKey": "secret"});
    let expected_arguments = "configure export-credentials --format process --profile work";
    let cli = site.write("bin/aws", format!("#!/bin/sh\n[ \"$*\" = '{expected_arguments}' ] && echo '{document}'\n"));
    std::fs::set_permissions(cli, std::fs::Permissions::from_mode(0o755)).unwrap();
    let config = site.write("aws-config", "[profile work]\nsso_session = mine\nregion = eu-west-1\n");
    let path = format!("{}:/usr/bin:/bin", site.path("bin").display());
    site.env("PATH", path).env("AWS_CONFIG_FILE", config).env("AWS_PROFILE", "work");
    site.env("BEDROCK_BASE_URL", &model.url).env("AWS_EC2_METADATA_DISABLED", "true");
    let server = site.agent(json!({"model": "bedrock:openai.gpt-oss-120b-1:0"})).start();

    let execution = server.begin("Go.");
    let request = model.request();
    let authorization = request.headers["authorization"].to_str().unwrap();
    assert_contains(authorization, "Credential=FROMCLI/");
    assert_contains(authorization, "/eu-west-1/bedrock/aws4_request");
    request.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
}

#[test]
fn init_and_doctor_use_the_provider_whose_key_is_set() {
    let model = Model::new();
    let mut site = Site::new();
    site.env("GEMINI_API_KEY", "gemini-key").env("GEMINI_BASE_URL", &model.url);
    assert_eq!(site.holdfast(&["init"]).exit().code, Some(0));
    assert_contains(&site.read("agent.yaml"), "model: \"gemini:gemini-");

    let doctor = site.holdfast(&["doctor"]);
    let request = model.request();
    assert_eq!(request.headers["authorization"], "Bearer gemini-key");
    request.say("OK");
    assert_contains(&doctor.exit().stdout, "answered in");
}

#[test]
fn a_command_of_the_agent_gets_no_providers_credentials() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    for variable in ["GEMINI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AZURE_OPENAI_API_KEY"] {
        site.env(variable, "not-for-commands");
    }
    let server = site.auto_approve().replies([execute("env"), say("Done.")]).start();
    let execution = server.run("Go.");
    let printed = results(&server.history(&execution))[0].to_string();
    assert_contains(&printed, "PATH=");
    assert!(!printed.contains("not-for-commands"), "{printed}");
}
