//! Compiles seccomp rules to classic BPF, and installs the program.
//!
//! `seccompiler` is not used, for two reasons. Its filters have one verdict, and let the x32 numbers of a refused call
//! through, so they need hand-written instructions as well. And each command installs its filters anew, for which the
//! kernel translates every instruction, and runs the program once for each system call that exists. A short program
//! that finds a call by binary search installs 2.5 to 5 times as fast as `seccompiler`'s chain of comparisons, which
//! saves each command 0.1 to 0.3 ms.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long, c_ulong};
use std::io;
use std::mem::offset_of;
use std::os::fd::RawFd;
use std::sync::Arc;

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data};

use crate::sandbox::shell::syscalls::{SyscallError, checked};

/// The kernel's `AUDIT_ARCH` number for this program's calls. Each of these architectures is little-endian.
const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(any(target_endian = "big", target_pointer_width = "32")) => None,
    () if cfg!(target_arch = "x86_64") => Some(0xC000_003E),
    () if cfg!(target_arch = "aarch64") => Some(0xC000_00B7),
    () if cfg!(target_arch = "riscv64") => Some(0xC000_00F3),
    () => None,
};
/// The x32 interface has the same calls under other numbers, which have this bit.
const X32_SYSCALL_BIT: u32 = 0x4000_0000;
/// The search compares this many calls one by one.
const MAX_LINEAR_SEARCH: usize = 4;

const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
const MASK: u32 = BPF_ALU | BPF_AND;
const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;
const IF_AT_LEAST: u32 = BPF_JMP | BPF_JGE;

/// Makes a call fail as unknown, so that programs use an older call.
pub(super) const UNKNOWN: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
pub(super) const REFUSED: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// A test of the lower 32 bits of a system call's argument.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ArgumentTest {
    index: usize,
    mask: u32,
    value: u32,
    is_equal: bool,
}

impl ArgumentTest {
    pub fn equals(index: usize, value: c_int) -> Self {
        Self::masked(index, -1, value)
    }

    pub fn differs(index: usize, value: c_int) -> Self {
        Self { is_equal: false, ..Self::equals(index, value) }
    }

    pub fn masked(index: usize, mask: c_int, value: c_int) -> Self {
        Self { index, mask: mask.cast_unsigned(), value: value.cast_unsigned(), is_equal: true }
    }
}

#[derive(Clone, PartialEq)]
struct SeccompRule {
    tests: Vec<ArgumentTest>,
    verdict: u32,
}

/// The rules for each system call. The first rule that applies decides, and a call to which none applies is allowed.
#[derive(Default)]
pub(super) struct SeccompRules(BTreeMap<u32, Vec<SeccompRule>>);

impl SeccompRules {
    /// Gives `verdict` to each of `calls` if all of `tests` are true.
    pub fn add(&mut self, verdict: u32, calls: &[c_long], tests: &[ArgumentTest]) {
        for &call in calls {
            self.0.entry(call as u32).or_default().push(SeccompRule { tests: tests.into(), verdict });
        }
    }

    /// The program also kills a process that makes a call of another architecture.
    pub fn compile(&self) -> io::Result<SeccompProgram> {
        let architecture =
            ARCHITECTURE.ok_or_else(|| io::Error::other("there is no seccomp filter for this processor"))?;
        let mut assembler = BpfAssembler::default();
        let allow = assembler.put(BPF_RET, libc::SECCOMP_RET_ALLOW);
        let mut compiled: Vec<(&[SeccompRule], BpfLabel)> = Vec::new();
        let mut targets = Vec::new();
        for (&call, rules) in &self.0 {
            let shared = compiled.iter().find(|(same, _)| same == rules).map(|&(_, start)| start);
            let start = shared.map_or_else(|| assembler.put_rules(rules, allow), Ok)?;
            compiled.push((rules, start));
            targets.push((call, start));
        }
        let search = assembler.put_search(&targets, allow)?;
        let unknown = assembler.put(BPF_RET, UNKNOWN);
        assembler.put_jump(IF_AT_LEAST, X32_SYSCALL_BIT, unknown, search)?;
        let native = assembler.put(LOAD, offset_of!(seccomp_data, nr) as u32);
        let foreign = assembler.put(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS);
        assembler.put_jump(IF_EQUAL, architecture, native, foreign)?;
        assembler.put(LOAD, offset_of!(seccomp_data, arch) as u32);
        Ok(SeccompProgram(assembler.0.into_iter().rev().collect()))
    }
}

/// The kernel's `sock_filter`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct BpfInstruction {
    code: u16,
    skip_if_true: u8,
    skip_if_false: u8,
    operand: u32,
}

/// An instruction's distance from the end of the program.
#[derive(Clone, Copy)]
struct BpfLabel(usize);

/// Writes a program from its end to its start. Jumps only go forwards, so the target of each is known by then.
#[derive(Default)]
struct BpfAssembler(Vec<BpfInstruction>);

impl BpfAssembler {
    fn put(&mut self, code: u32, operand: u32) -> BpfLabel {
        self.0.push(BpfInstruction { code: code as u16, skip_if_true: 0, skip_if_false: 0, operand });
        BpfLabel(self.0.len())
    }

    fn put_jump(&mut self, code: u32, operand: u32, if_true: BpfLabel, if_false: BpfLabel) -> io::Result<BpfLabel> {
        let skip_to = |label: BpfLabel| u8::try_from(self.0.len() - label.0).map_err(io::Error::other);
        let jump = BpfInstruction {
            code: code as u16,
            skip_if_true: skip_to(if_true)?,
            skip_if_false: skip_to(if_false)?,
            operand,
        };
        self.0.push(jump);
        Ok(BpfLabel(self.0.len()))
    }

    fn put_rules(&mut self, rules: &[SeccompRule], mut otherwise: BpfLabel) -> io::Result<BpfLabel> {
        for rule in rules.iter().rev() {
            let mut next = self.put(BPF_RET, rule.verdict);
            for test in rule.tests.iter().rev() {
                if test.is_equal {
                    self.put_jump(IF_EQUAL, test.value, next, otherwise)?;
                } else {
                    self.put_jump(IF_EQUAL, test.value, otherwise, next)?;
                }
                if test.mask != u32::MAX {
                    self.put(MASK, test.mask);
                }
                next = self.put(LOAD, (offset_of!(seccomp_data, args) + test.index * size_of::<u64>()) as u32);
            }
            otherwise = next;
        }
        Ok(otherwise)
    }

    /// Writes a search for the loaded number among `targets`, which are sorted.
    fn put_search(&mut self, targets: &[(u32, BpfLabel)], otherwise: BpfLabel) -> io::Result<BpfLabel> {
        if targets.len() <= MAX_LINEAR_SEARCH {
            return targets
                .iter()
                .try_fold(otherwise, |next, &(call, start)| self.put_jump(IF_EQUAL, call, start, next));
        }
        let (lower, upper) = targets.split_at(targets.len() / 2);
        let upper_search = self.put_search(upper, otherwise)?;
        let lower_search = self.put_search(lower, otherwise)?;
        self.put_jump(IF_AT_LEAST, upper[0].0, upper_search, lower_search)
    }
}

/// A compiled seccomp filter.
#[derive(Clone, PartialEq)]
pub(super) struct SeccompProgram(Arc<[BpfInstruction]>);

impl SeccompProgram {
    /// Serialises the filter in the format that bubblewrap reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let bytes = |step: &BpfInstruction| {
            [&step.code.to_ne_bytes()[..], &[step.skip_if_true, step.skip_if_false], &step.operand.to_ne_bytes()]
                .concat()
        };
        self.0.iter().flat_map(bytes).collect()
    }

    /// Applies the filter to the calling process, without allocating. Returns the listener, if `flags` ask for one.
    pub fn install(&self, flags: c_ulong) -> Result<RawFd, SyscallError> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut().cast() };
        // SAFETY: an instruction has the kernel's layout, and the kernel only copies the program.
        checked("seccomp", unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Interprets the program as the kernel does.
    fn verdict_of(program: &SeccompProgram, architecture: u32, call: u32, arguments: [u32; 3]) -> u32 {
        let words = [call, architecture, 0, 0, arguments[0], !0, arguments[1], !0, arguments[2], !0];
        let mut loaded = 0;
        let mut position = 0;
        loop {
            let BpfInstruction { code, skip_if_true, skip_if_false, operand } = program.0[position];
            let skip = |is_true| usize::from(if is_true { skip_if_true } else { skip_if_false });
            match u32::from(code) {
                LOAD => loaded = words[operand as usize / 4],
                MASK => loaded &= operand,
                IF_EQUAL => position += skip(loaded == operand),
                IF_AT_LEAST => position += skip(loaded >= operand),
                BPF_RET => return operand,
                other => panic!("{other} is no instruction"),
            }
            position += 1;
        }
    }

    #[test]
    fn a_program_gives_the_verdict_of_the_first_rule_that_applies() {
        let native = ARCHITECTURE.unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut rules = SeccompRules::default();
            for verdict in 1..random.u32(1..10) {
                let calls: Vec<_> = (0..random.usize(1..4)).map(|_| random.i64(0..40) as c_long).collect();
                let tests: Vec<_> = (0..random.usize(0..3))
                    .map(|_| match random.u8(0..3) {
                        0 => ArgumentTest::equals(random.usize(0..3), random.i32(0..4)),
                        1 => ArgumentTest::differs(random.usize(0..3), random.i32(0..4)),
                        _ => ArgumentTest::masked(random.usize(0..3), 2, 2),
                    })
                    .collect();
                rules.add(verdict, &calls, &tests);
            }
            let program = rules.compile().unwrap();
            for call in (0..41).cycle().take(400) {
                let arguments = [(); 3].map(|()| random.u32(0..4));
                let holds = |test: &ArgumentTest| (arguments[test.index] & test.mask == test.value) == test.is_equal;
                let first = rules.0.get(&call).into_iter().flatten().find(|rule| rule.tests.iter().all(holds));
                let expected = first.map_or(libc::SECCOMP_RET_ALLOW, |rule| rule.verdict);
                assert_eq!(verdict_of(&program, native, call, arguments), expected);
                assert_eq!(verdict_of(&program, native, call | X32_SYSCALL_BIT, arguments), UNKNOWN);
                assert_eq!(verdict_of(&program, native ^ 1, call, arguments), libc::SECCOMP_RET_KILL_PROCESS);
            }
        }
    }

    #[test]
    fn a_jump_that_is_too_long_is_an_error() {
        let mut rules = SeccompRules::default();
        rules.add(REFUSED, &Vec::from_iter(0..300), &[]);
        assert!(rules.compile().is_err());
    }
}
