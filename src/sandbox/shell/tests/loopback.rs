//! Which commands share a loopback under Landlock.

use super::*;

const SERVE: &str = r#"python3 -c '
import os, socket
tcp = socket.create_server(("127.0.0.1", 0))
unix = socket.socket(socket.AF_UNIX); unix.bind("socket"); unix.listen()
open("new", "w").write(str(tcp.getsockname()[1])); os.rename("new", "port")
print(tcp.accept()[0].recv(9).decode(), unix.accept()[0].recv(9).decode())'"#;

const VISIT: &str = r#"
import socket, sys
for family, address in (socket.AF_INET, ("localhost", int(open("port").read()))), (socket.AF_UNIX, "socket"):
    client = socket.socket(family)
    try: client.connect(address); client.send(sys.argv[1].encode())
    except ConnectionRefusedError: print("refused")"#;

async fn output_in(shell: &Shell, machine: &TestMachine, work: ScriptOrProgram<'_>) -> String {
    let command = ShellCommand {
        work,
        mounts: &machine.mounts(),
        permissions: &machine.permissions,
        network: NetworkAllowList::NONE,
        timeout: TEST_TIMEOUT,
    };
    shell.run(command, &CancellationToken::new(), &mut |_| {}).await.unwrap().output
}

#[tokio::test]
async fn a_later_command_reaches_a_server_and_a_declared_tool_or_another_agents_shell_does_not() {
    for machine in machines([LANDLOCK, OLDER_LANDLOCK, landlock_up_to(1)]).filter(|machine| machine.has("python3")) {
        let shell = machine.open().unwrap();
        let visits = async {
            wait_until(|| machine.root.join("data/thread/workspace/port").exists().then_some(())).await;
            let argv = ["python3", "-c", VISIT, "tool"].map(Into::into).into();
            let tool = ProgramInvocation { argv, ..ProgramInvocation::default() };
            let script = format!("python3 -c '{VISIT}' command");
            let other_shell = machine.open().unwrap();
            let by_tool = output_in(&shell, &machine, ScriptOrProgram::Program(&tool)).await;
            let by_other_shell = output_in(&other_shell, &machine, ScriptOrProgram::Script(&script)).await;
            let by_command = output_in(&shell, &machine, ScriptOrProgram::Script(&script)).await;
            [by_tool, by_other_shell, by_command]
        };
        let (served, visited) = tokio::join!(output_in(&shell, &machine, ScriptOrProgram::Script(SERVE)), visits);
        assert_eq!(served, "command command\n");
        assert_eq!(visited, ["refused\nrefused\n", "refused\nrefused\n", ""]);
    }
}

#[tokio::test]
async fn without_a_listener_there_is_no_socket_and_no_list_of_hosts() {
    for mut machine in machines([LANDLOCK]).filter(|machine| machine.has("python3")) {
        machine.host.kernel.may_have_listener = false;
        let scripts = ["python3 -c 'import socket'", "python3 -c 'import socket; socket.socket()'"];
        assert_eq!(machine.allowed(&scripts).await, scripts[..1]);
        let refusal = machine.open().unwrap().check_tier_for_network().unwrap_err();
        assert!(refusal.contains("no seccomp listener"), "{refusal}");
    }
}
