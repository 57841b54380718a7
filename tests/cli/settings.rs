use std::fs;
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::command::*;
use crate::support::*;

#[test]
fn a_real_broker_conf_works_as_it_is() {
    let dir = scratch();
    let gbk_comment = b"# \xC5\xE4\xD6\xC3\r\n";
    let lines = "brokerName = broker-a\r\n\r\n! note\r\n  mappedFileSizeCommitLog  =  65536  # small\r\nflushDiskType: Sync_Flush\r\n\
                 storePathRootDir=/nowhere\r\nnamesrvAddr=a\\:1;\\\r\n  b\\:2\r\ntransientStorePoolSize=5\r\nflushIntervalComitLog=5\r\n";
    fs::write(
        dir.path().join("broker.conf"),
        [b"\xEF\xBB\xBF", &gbk_comment[..], lines.as_bytes()].concat(),
    )
    .unwrap();
    let err = feed(command(dir.path(), "put s --topic t -c broker.conf"), "x\n")
        .ok()
        .err;
    assert_eq!(err.lines().count(), 3, "{err}");
    assert!(
        err.contains("line 10: transientStorePoolSize")
            && err.contains("flushIntervalComitLog (did you mean")
            && err.contains("brokerName, namesrvAddr"),
        "{err}"
    );
    assert_eq!(
        run(dir.path(), "inspect s --json").ok().column("log_file_size"),
        json!([65536])
    );
}

#[test]
fn a_bad_setting_names_its_place_and_a_misspelt_one_the_right_key() {
    let dir = scratch();
    fs::write(dir.path().join("broker.conf"), "\nmaxMessageSize=lots\n").unwrap();
    put(dir.path(), "--topic t -c broker.conf", "x\n").fails(1, &["broker.conf line 2", "maxMessageSize", "\"lots\""]);
    put(dir.path(), "--topic t --set flushDiskTyp=SYNC_FLUSH", "x\n").fails(2, &["did you mean flushDiskType?"]);
    assert_eq!(names_in(dir.path()), ["broker.conf"]);
}

#[test]
fn a_path_outside_the_directory_must_be_repeated() {
    let dir = scratch();
    let (inside, outside) = (dir.path().join("s/commitlog"), dir.path().join("original"));
    fs::write(
        dir.path().join("inside.conf"),
        format!("storePathCommitLog={}", inside.display()),
    )
    .unwrap();
    fs::write(
        dir.path().join("outside.conf"),
        format!("storePathCommitLog={}", outside.display()),
    )
    .unwrap();
    put(dir.path(), "--topic t -c inside.conf", "x\n").ok();
    run(dir.path(), "inspect s -c outside.conf").fails(1, &["points outside", "--set storePathCommitLog="]);
    fs::rename(inside, &outside).unwrap();
    let args = format!(
        "get s --topic t --bodies -c outside.conf --set storePathCommitLog={}",
        outside.display()
    );
    assert_eq!(run(dir.path(), &args).ok().out, "x\n");
}

#[test]
#[cfg(target_os = "linux")]
fn a_refused_mlock_is_a_warning_that_names_the_limit() {
    const CAP_IPC_LOCK: libc::c_ulong = 14;
    let dir = scratch();
    let mut put = command(
        dir.path(),
        "put s --topic t --set mappedFileSizeCommitLog=1MiB --set mlockCommitLog=true",
    );
    // SAFETY: both calls are safe between a fork and an exec.
    unsafe {
        put.pre_exec(|| {
            // Root would be exempt from the limit. For anyone else this call fails, and need not succeed.
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK);
            libc::setrlimit(
                libc::RLIMIT_MEMLOCK,
                &libc::rlimit {
                    rlim_cur: 4096,
                    rlim_max: 4096,
                },
            );
            Ok(())
        });
    }
    // A background thread logs the warning, so the input stays open until then.
    let errors = dir.path().join("errors");
    let mut put = put.stderr(fs::File::create(&errors).unwrap()).spawn().unwrap();
    std::io::Write::write_all(put.stdin.as_mut().unwrap(), b"m\n").unwrap();
    wait_until("the warning is logged", || {
        let errors = fs::read_to_string(&errors).unwrap();
        errors.contains("RLIMIT_MEMLOCK (ulimit -l) is 4096 bytes")
    });
    assert!(put.wait().unwrap().success());
}
