//! The systemd unit, the container's image, and root's commands on another user's store.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::client::Client;
use crate::jvm;
use crate::network::Host;
use crate::servers::wait_until;
use crate::support::scratch;

const MQSTORE: &str = env!("CARGO_BIN_EXE_mqstore");
const USER: u32 = 10001;

fn in_project(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit_and_rates_it_as_hardened() {
    let dir = scratch();
    let unit = fs::read_to_string(in_project("packaging/mqstore.service")).unwrap();
    let path = dir.path().join("mqstore.service");
    fs::write(&path, unit.replace("/usr/local/bin/mqstore", MQSTORE)).unwrap();
    let verified = Command::new("systemd-analyze")
        .arg("verify")
        .arg(&path)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !said.contains("mqstore"), "{said}");
    // The scale of exposure runs from 0 to 100, and a unit without hardening has 96.
    jvm::run(
        Command::new("systemd-analyze")
            .args(["security", "--offline=true", "--threshold=25"])
            .arg(&path),
    );
}

/// The list in the Dockerfile's line that starts with `instruction`.
fn words_of(instruction: &str) -> Vec<String> {
    let dockerfile = fs::read_to_string(in_project("Dockerfile")).unwrap();
    let list = dockerfile.lines().find_map(|line| line.strip_prefix(instruction));
    serde_json::from_str(list.unwrap()).unwrap()
}

/// No Docker engine is needed: the image is a directory, and the container a `chroot` in a network namespace.
#[test]
#[ignore = "needs root"]
fn the_image_serves_as_a_user_that_is_not_root() {
    let host = Host::alone();
    let image = host.path("image");
    jvm::run(
        Command::new(in_project("packaging/assemble-image"))
            .arg(MQSTORE)
            .arg(&image),
    );
    for dir in ["data", "run/secrets"] {
        fs::create_dir_all(image.join(dir)).unwrap();
    }
    chown(image.join("data"), Some(USER), Some(USER)).unwrap();
    fs::write(image.join("run/secrets/mqstore-keys"), "app s3cret").unwrap();
    let in_container = |words: &[String]| {
        let mut command = host.command("chroot");
        command.arg(format!("--userspec={USER}:{USER}")).arg(&image).args(words);
        command
    };
    let mut broker = in_container(&[words_of("ENTRYPOINT"), words_of("CMD")].concat())
        .spawn()
        .unwrap();
    let is_served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        wait_until("it is healthy", || {
            in_container(&words_of("HEALTHCHECK CMD"))
                .output()
                .unwrap()
                .status
                .success()
        });
        let mut client = Client::over(host.connect(10911).unwrap());
        client.key = Some(("app", "s3cret"));
        client.send("t", "", "m").ok();
        jvm::run(&mut in_container(
            &["/mqstore", "topic", "/data", "purge", "t"].map(str::to_owned),
        ));
    }));
    // SAFETY: the call has no preconditions, and the process is one that this test has started.
    unsafe { libc::kill(broker.id() as i32, libc::SIGTERM) };
    assert!(broker.wait().unwrap().success() && is_served.is_ok());
}

fn files_of_others(path: &Path) -> Vec<PathBuf> {
    let is_foreign = path.symlink_metadata().unwrap().uid() != USER;
    let entries = fs::read_dir(path).into_iter().flatten();
    let below = entries.flat_map(|entry| files_of_others(&entry.unwrap().path()));
    below.chain(is_foreign.then(|| path.to_owned())).collect()
}

#[test]
#[ignore = "needs root"]
fn roots_commands_leave_another_users_store_to_that_user() {
    let host = Host::alone();
    let home = host.path("home");
    fs::create_dir(&home).unwrap();
    fs::set_permissions(host.path("."), fs::Permissions::from_mode(0o755)).unwrap();
    chown(&home, Some(USER), Some(USER)).unwrap();
    let script = format!(
        "set -e; umask 077; cd home; m() {{ '{MQSTORE}' --set mappedFileSizeCommitLog=8192 --set maxHashSlotNum=7 --set maxIndexNum=40 \"$@\"; }}
         m topic store set prices --compact
         seq 500 | m put store --topic prices --key tea
         m offset store set --group g --topic prices --earliest
         m compact store; m clean store --older-than 0s --apply; m rebuild store; m repair store --apply
         echo s3cret | m acl store set-user shop --secret-file /dev/stdin
         m backup store copy
         '{MQSTORE}' serve store & m ping --wait 30s && m config store set traceOn=false; kill -9 $!; wait"
    );
    jvm::run(host.command("sh").args(["-c", &script]));
    assert!(home.join("store/mqstore.settings.json").exists());
    assert_eq!(files_of_others(&home), [] as [PathBuf; 0]);

    // A stranger can neither change the store nor reach its broker, and its owner can.
    fs::copy(MQSTORE, host.path("mqstore")).unwrap();
    let purges_as = |user: u32| {
        let mut command = Command::new(host.path("mqstore"));
        command.current_dir(&home).args(["topic", "store", "purge", "prices"]);
        command.uid(user).gid(user).status().unwrap().success()
    };
    assert_eq!([USER + 1, USER].map(purges_as), [false, true]);
}
