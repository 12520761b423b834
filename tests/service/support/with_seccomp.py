"""with_seccomp.py PROFILE PROGRAM [ARG]...: runs the program under an OCI seccomp profile that lists what it allows."""

import json
import os
import sys

import seccomp

with open(sys.argv[1]) as file:
    profile = json.load(file)

assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
rules = seccomp.SyscallFilter(seccomp.ERRNO(profile["defaultErrnoRet"]))
for rule in profile["syscalls"]:
    assert rule["action"] == "SCMP_ACT_ALLOW"
    args = [
        seccomp.Arg(arg["index"], getattr(seccomp, arg["op"].removeprefix("SCMP_CMP_")), arg["value"])
        for arg in rule.get("args", [])
    ]
    for name in rule["names"]:
        # Runtimes, too, pass over a call that is newer than their libseccomp.
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:
            rules.add_rule(seccomp.ALLOW, name, *args)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
