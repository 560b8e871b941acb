//! Processes that may not make memory executable.

use crate::*;
use std::process::Command;

const POLICY: &str = "PHLOX_TEST_POLICY";

/// What systemd's `MemoryDenyWriteExecute` does on a kernel without `PR_SET_MDWE`, with a choice of the error.
fn filter_mprotect(error: i32) {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
    let mut steps = [
        load(std::mem::offset_of!(libc::seccomp_data, nr)),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_mprotect as u32, 3),
        load(std::mem::offset_of!(libc::seccomp_data, args) + 2 * size_of::<u64>()),
        step(libc::BPF_JMP | libc::BPF_JSET, libc::PROT_EXEC as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the calls take numbers, and a filter that they copy.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &filter), 0);
    }
}

on_both!(a_ban_on_executable_memory_is_named);
fn a_ban_on_executable_memory_is_named() {
    let Ok(policy) = std::env::var(POLICY) else {
        // A ban cannot be lifted, so each needs a process.
        for policy in ["mdwe", "seccomp", "full"] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output =
                child.args(["--exact", std::thread::current().name().unwrap()]).env(POLICY, policy).output();
            let output = String::from_utf8(output.unwrap().stdout).unwrap();
            assert!(output.contains(" 1 passed"), "{policy}: {output}");
        }
        return;
    };
    let saved = compile(&setup().0, ADD).serialize().unwrap();
    let (mut kind, mut words) = (ErrorKind::FailedPrecondition, "MemoryDenyWriteExecute=no");
    match &*policy {
        "mdwe" => {
            let ban = u64::from(libc::PR_MDWE_REFUSE_EXEC_GAIN);
            // SAFETY: it takes only numbers.
            if unsafe { libc::prctl(libc::PR_SET_MDWE, ban, 0u64, 0u64, 0u64) } != 0 {
                // Linux has it from 6.3 on, and this is its error.
                filter_mprotect(libc::EACCES);
            }
        }
        "seccomp" => filter_mprotect(libc::EPERM),
        _ => {
            filter_mprotect(libc::ENOMEM);
            (kind, words) = (ErrorKind::ResourceExhausted, "vm.max_map_count");
        }
    }
    let client = setup().0;
    fails(client.compile(&module(ADD), &CompileOptions::default()), kind, words);
    fails(client.load(&phlox_client::SavedExecutable::read(&saved).unwrap()), kind, words);
}
