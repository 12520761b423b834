//! Small projects in each language build and pass their tests on both tiers, with no network. Each project's test starts
//! a server, and talks to it.

use std::path::PathBuf;

use crate::support::*;

/// Returns the folder on the tests' own `PATH` that holds `program`.
fn folder_of(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find(|folder| folder.join(program).is_file());
    if found.is_none() {
        environment::skip(&format!("{program} is not on PATH"));
    }
    found
}

/// Returns a site for each tier that works, with `program` on the server's `PATH`.
fn sites_with(program: &str) -> impl Iterator<Item = Site> {
    let folder = folder_of(program);
    ["bubblewrap", "landlock"].into_iter().filter_map(move |isolation| {
        let mut site = Site::new();
        site.auto_approve().agent(json!({"sandbox": {"isolation": isolation}}));
        site.env("PATH", format!("{}:/usr/bin:/bin", folder.as_ref()?.display()));
        let rustup = std::env::home_dir().map(|home| home.join(".rustup").into());
        site.env("RUSTUP_HOME", std::env::var_os("RUSTUP_HOME").or(rustup).unwrap_or_default());
        shell_works(isolation).then_some(site)
    })
}

/// Writes `files`, runs `command`, which must succeed, and returns its output.
#[track_caller]
fn build(site: &mut Site, files: &[(&str, &str)], command: &str) -> String {
    let write =
        |(path, content): &(&str, &str)| format!("install -D /dev/null {path}; cat > {path} <<'END'\n{content}\nEND\n");
    let script = files.iter().map(write).collect::<String>() + command;
    let server = site.replies([execute(&script), say("Done.")]).start();
    let output = text(&results(&server.history(&server.begin("Go.")))[0]["content"]).to_owned();
    assert!(output.ends_with("[Exit code 0]"), "{output}\n{}", site.read("agent/agent.yaml"));
    output
}

#[track_caller]
fn assert_builds(program: &str, files: &[(&str, &str)], command: &str, expected: &str) {
    for mut site in sites_with(program) {
        assert_contains(&build(&mut site, files, command), expected);
    }
}

#[test]
fn python() {
    let test = "
import concurrent.futures, http.server, threading, unittest, urllib.request
class Test(unittest.TestCase):
    def test_server(self):
        server = http.server.HTTPServer(('localhost', 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.handle_request).start()
        self.assertEqual(urllib.request.urlopen('http://%s:%d' % server.server_address).status, 200)
    def test_pool(self):
        self.assertEqual(list(concurrent.futures.ProcessPoolExecutor(2).map(abs, [-1])), [1])";
    let command = "python3 -m venv --without-pip .venv && .venv/bin/python -m unittest";
    assert_builds("python3", &[("test_app.py", test)], command, "Ran 2 tests");
}

#[test]
fn node() {
    let test = "
require('node:test')('server', async () => {
  const server = require('node:http').createServer((_, response) => response.end('served'));
  await new Promise((listening) => server.listen(0, listening));
  const response = await fetch(`http://localhost:${server.address().port}`);
  console.log(await response.text(), require('node:os').networkInterfaces().lo[0].address);
  server.closeAllConnections();
  server.close();
});";
    let package = r#"{"name": "app", "version": "1.0.0", "scripts": {"test": "node --test"}}"#;
    let files = [("package.json", package), ("app.test.js", test)];
    assert_builds("npm", &files, "npm install --offline --no-audit && npm test", "served 127.0.0.1");
}

#[test]
fn rust() {
    let test = r#"
#[test]
fn server() {
    let server = std::net::TcpListener::bind("localhost:0").unwrap();
    let client = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
    assert_eq!(server.accept().unwrap().1, client.local_addr().unwrap());
}"#;
    let files = [("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'"), ("src/lib.rs", test)];
    assert_builds("cargo", &files, "cargo test --offline --lib", "1 passed");
}

#[test]
fn go() {
    let test = r#"
package app
import ("net"; "testing")
func TestServer(t *testing.T) {
    server, err := net.Listen("tcp", ":0")
    if err != nil { t.Fatal(err) }
    if _, err := net.Dial("tcp", server.Addr().String()); err != nil { t.Fatal(err) }
}"#;
    let files = [("go.mod", "module app\ngo 1.19"), ("app_test.go", test)];
    assert_builds("go", &files, "CGO_ENABLED=0 go test -v -vet=off", "--- PASS: TestServer");
}

#[test]
fn cpp() {
    let test = r#"
#include <cstdio>
#include <fcntl.h>
#include <netinet/in.h>
#include <semaphore.h>
int main() {
    sockaddr address;
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (listen(server, 1) || getsockname(server, &address, &length)) return 1;
    if (connect(socket(AF_INET, SOCK_STREAM, 0), &address, length)) return 2;
    return !std::tmpfile() || sem_open("/name", O_CREAT, 0600, 1) == SEM_FAILED;
}"#;
    let project = "cmake_minimum_required(VERSION 3.16)\nproject(app CXX)\nenable_testing()
                   add_executable(app app.cpp)\nadd_test(app app)";
    let files = [("CMakeLists.txt", project), ("app.cpp", test)];
    assert_builds("cmake", &files, "cmake -B build && cd build && make && ctest", "100% tests passed");
}

/// Debian's Java libraries, as a Maven repository.
const JAVA_LIBRARIES: &str = "/usr/share/maven-repo";
const JAVA_TEST: (&str, &str) = (
    "src/test/java/AppTest.java",
    r#"
import java.io.File;
import java.net.*;
public class AppTest {
    @org.junit.Test public void server() throws Exception {
        new Socket("localhost", new ServerSocket(0).getLocalPort()).close();
        File.createTempFile("app", null);
        File.createTempFile("app", null, new File(System.getProperty("user.home")));
    }
}"#,
);

/// Returns the version in which Debian has installed an artifact.
fn java_library_version(artifact: &str) -> Option<String> {
    let versions = std::fs::read_dir(format!("{JAVA_LIBRARIES}/{artifact}")).into_iter().flatten().flatten();
    let found = versions.filter_map(|version| version.file_name().into_string().ok()).min();
    if found.is_none() {
        environment::skip(&format!("{artifact} is not in {JAVA_LIBRARIES}"));
    }
    found
}

#[test]
fn maven() {
    let plugin = |name: &str| {
        let version = java_library_version(&format!("org/apache/maven/plugins/maven-{name}-plugin"))?;
        Some(format!("<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"))
    };
    let Some(plugins) = ["resources", "compiler", "surefire"].into_iter().map(plugin).collect::<Option<String>>()
    else {
        return;
    };
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
         <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
         <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
         <build><plugins>{plugins}</plugins></build></project>"
    );
    let command = format!("mvn -B -o validate && test -d ~/.m2 && mvn -B -o -Dmaven.repo.local={JAVA_LIBRARIES} test");
    assert_builds("mvn", &[("pom.xml", &project), JAVA_TEST], &command, "Tests run: 1, Failures: 0, Errors: 0");
}

#[test]
fn gradle() {
    if java_library_version("junit/junit").is_none() {
        return;
    }
    let project = "apply plugin: 'java'
                   dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
                   test.testLogging.events 'passed'";
    assert_builds("gradle", &[("build.gradle", project), JAVA_TEST], "gradle test --offline", "server PASSED");
}

#[test]
fn an_unpacked_tool_finds_its_libraries_and_only_settings_without_a_password() {
    let mirror = "<settings><mirrors><mirror><url>https://mirror.test</url></mirror></mirrors></settings>";
    let password = "<settings><servers><server><password>x</password></server></servers></settings>";
    for mut site in sites_with("sh") {
        for (tool, file, content) in [
            ("gradle", "lib/gradle.jar", "library"),
            ("mvn", "conf/settings.xml", mirror),
            ("mvn", "conf/settings.xml", password),
        ] {
            let read = site.write(&format!("{tool}/{file}"), content);
            site.write(&format!("{tool}/bin/m2.conf"), "");
            let program = site.write(&format!("{tool}/bin/{tool}"), format!("#!/bin/sh\ncat {}", read.display()));
            std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
            site.env("PATH", format!("{}:/usr/bin:/bin", program.parent().unwrap().display()));
            let output = build(&mut site, &[], &format!("{tool} 2> /dev/null || echo hidden"));
            assert_eq!(output, format!("{}\n[Exit code 0]", if content == password { "hidden" } else { content }));
        }
    }
}

#[test]
fn a_jvm_goes_through_the_proxy_and_keeps_the_operators_options() {
    let url = publish(200, json!("reached"));
    let program = format!(
        r#"class Fetch {{ public static void main(String[] arguments) throws Exception {{
            new java.net.URL("{url}").openStream().transferTo(System.out);
            System.out.println(System.getProperty("given"));
        }} }}"#
    );
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let Some(java) = folder_of("java") else { return };
        let mut site = Site::new();
        let sandbox = json!({"isolation": isolation, "network": [url.split('/').nth(2)], "env": ["JAVA_TOOL_OPTIONS"]});
        site.auto_approve().agent(json!({"sandbox": sandbox})).env("JAVA_TOOL_OPTIONS", "-Dgiven=kept");
        site.env("PATH", format!("{}:/usr/bin:/bin", java.display()));
        assert_contains(&build(&mut site, &[("Fetch.java", &program)], "java Fetch.java"), "\"reached\"kept\n");
    }
}

#[test]
fn a_venv_in_a_fork_works_or_the_model_is_told() {
    let make = "python3 -m venv --without-pip app/env";
    let check = "cd app; . env/bin/activate; python3 -c 'import sys; print(sys.prefix.endswith(\"/app/env\"))'";
    for mut site in sites_with("python3") {
        let script = json!([
            {"when": "Make", "replies": [execute(&format!("rm -rf app; {make}")), say("Made.")]},
            {"replies": [execute(check), say("Checked.")]},
        ]);
        let server = site.script(script).start();
        let run = |thread: &str, input: &str| {
            let execution = server.post("/executions", json!({"input": input, "thread_id": thread})).json();
            text(&results(&server.history(&execution))[0]["content"]).to_owned()
        };
        run(THREAD, "Make.");
        assert_eq!(run(THREAD, "Check."), "True\n[Exit code 0]");
        assert_eq!(server.post(&format!("/threads/{THREAD}/fork"), json!({"id": "fork"})).status, 201);
        if server.get("/agents/tester").json()["sandbox"]["isolation"] == "landlock" {
            assert_contains(&run("fork", "Check."), "[The venv app/env was made at another path");
            run("fork", "Make.");
        }
        assert_eq!(run("fork", "Check."), "True\n[Exit code 0]");
    }
}
