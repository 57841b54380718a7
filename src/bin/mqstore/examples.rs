//! The examples at the end of each command's help. A test runs them all, in the order of this table.

/// The commands whose first example also appears in the top-level help.
const OVERVIEW_COMMANDS: [&str; 4] = ["put", "get", "query", "inspect"];

/// Each command's name, and its example lines.
const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "put",
        &[
            "printf 'created\\npaid\\n' | mqstore put data --topic orders --key order-7",
            r#"echo '{"topic": "prices", "keys": ["tea"], "body": "3.10"}' | mqstore put data --input jsonl"#,
            "printf 'debit 5\\ncredit 5\\n' | mqstore put data --topic ledger --atomic 2",
        ],
    ),
    (
        "get",
        &[
            "mqstore get data --topic orders --since 10m",
            "mqstore get data --topic orders --follow --max 2",
            "mqstore get data --topic prices --latest --key tea",
            "mqstore get data --topic orders --json | mqstore put other --input jsonl",
        ],
    ),
    (
        "query",
        &[
            "mqstore query data --key order-7",
            "mqstore query data --contains paid --begin 1h",
        ],
    ),
    (
        "inspect",
        &["mqstore inspect data", "mqstore inspect data --html store.html"],
    ),
    (
        "dump",
        &[
            "mqstore dump data/commitlog/00000000000000000000 --max 1 --hex",
            "mqstore dump data/consumequeue/orders/0/00000000000000000000 --from 1",
            "mqstore dump data/commitlog/00000000000000000000 --faults --hex",
        ],
    ),
    (
        "topic",
        &[
            "mqstore topic data set prices --compact",
            "mqstore topic data list",
            "mqstore topic other delete orders",
        ],
    ),
    (
        "offset",
        &[
            "mqstore offset data set --group billing --topic orders --time 10m",
            "mqstore offset data list",
        ],
    ),
    ("group", &["mqstore group data list", "mqstore group data show billing"]),
    (
        "dlq",
        &[
            "mqstore dlq data list --group billing",
            "mqstore dlq data purge --group billing",
        ],
    ),
    ("scheduled", &["mqstore scheduled data list --topic orders"]),
    (
        "acl",
        &[
            "echo 6kQ0vXwq9d | mqstore acl other set-user shop --secret-file /dev/stdin",
            "mqstore acl other allow shop 'Topic:orders*' Pub,Sub",
            "mqstore acl other list",
        ],
    ),
    (
        "clean",
        &[
            "mqstore clean data --older-than 12h",
            "mqstore clean data --older-than 12h --apply",
        ],
    ),
    ("compact", &["mqstore compact data"]),
    ("backup", &["mqstore backup data copy && mqstore verify copy"]),
    ("recover", &["mqstore recover data --dry-run"]),
    ("verify", &["mqstore verify data"]),
    ("rebuild", &["mqstore rebuild data"]),
    ("repair", &["mqstore repair data", "mqstore repair data --apply"]),
    (
        "check",
        &["echo slaveReadEnable=true > broker.conf && mqstore check data -c broker.conf"],
    ),
    (
        "serve",
        &["mqstore serve data --topic orders:8 --listen 127.0.0.1:20911 --route-listen 127.0.0.1:29876 &"],
    ),
    ("ping", &["mqstore ping 127.0.0.1:20911 --wait 10s"]),
    (
        "config",
        &[
            "mqstore config data set fileReservedTime=7d",
            "mqstore config --broker 127.0.0.1:20911 get fileReservedTime",
        ],
    ),
    (
        "bench",
        &[
            "mqstore bench scratch --count 1000 --size 1024 --flush sync",
            "mqstore serve loaded --listen 127.0.0.1:20911 --route-listen 127.0.0.1:29876 &",
            "mqstore ping 20911 --wait 10s && mqstore bench --broker 20911 --count 1000 --mode both",
            "kill $! && wait",
        ],
    ),
    (
        "completions",
        &[
            "source <(mqstore completions bash)",
            "mqstore completions zsh > _mqstore",
        ],
    ),
];

/// Adds an "Examples" section to the help of the top-level `command`, and to that of each subcommand.
pub fn add_to_help(mut command: clap::Command) -> clap::Command {
    command = command.after_help(help_section(&OVERVIEW_COMMANDS.map(first_example)));
    for (name, lines) in EXAMPLES {
        command = command.mut_subcommand(name, |subcommand| subcommand.after_help(help_section(lines)));
    }
    command
}

fn first_example(command: &str) -> &'static str {
    EXAMPLES
        .iter()
        .find(|(name, _)| *name == command)
        .map_or("", |(_, lines)| lines[0])
}

fn help_section(lines: &[&str]) -> String {
    format!("Examples:\n  {}", lines.join("\n  "))
}
