//! The projects in `examples/clients/`, run as `docs/clients.md` says, and the Python lines in `README.md`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::network::{Host, MODEST};
use crate::servers::{Server, wait_until};
use crate::{jvm, sdks};

struct Example {
    /// Its heading in the manual. In lower case, this also names its directory and its consumer group.
    language: &'static str,
    /// Downloads what `run` needs, and runs no client. Only this command can reach the network.
    fetch: &'static str,
    /// The manual's command that comes before `run`, if there is one. `fetch` begins with it.
    install: Option<&'static str>,
    run: &'static str,
}

/// Python is first and Java second, as in the manual's example of two languages.
const EXAMPLES: [Example; 5] = [
    Example {
        language: "Python",
        fetch: "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        install: Some("python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"),
        run: ".venv/bin/python orders.py",
    },
    Example {
        language: "Java",
        fetch: "mvn -q compile exec:java -Dexec.skip",
        install: None,
        run: "mvn -q compile exec:java",
    },
    Example {
        language: "Go",
        fetch: "go build",
        install: None,
        run: "go run .",
    },
    Example {
        language: "Node",
        fetch: "npm install --ignore-scripts --no-audit --prefer-offline",
        install: Some("npm install"),
        run: "node orders.js",
    },
    Example {
        language: "Spring",
        fetch: "mvn -q spring-boot:run -Dspring-boot.run.skip",
        install: None,
        run: "mvn -q spring-boot:run",
    },
];

impl Example {
    fn name(&self) -> String {
        self.language.to_lowercase()
    }

    fn dir(&self) -> PathBuf {
        in_project("examples/clients").join(self.name())
    }

    /// Copies the project to the host, so that no build writes into the checkout, and downloads its dependencies.
    fn install(&self, host: &Host) {
        let copy = host.path(self.name());
        for source in sources_in(&self.dir()) {
            let target = copy.join(source.strip_prefix(self.dir()).unwrap());
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::copy(source, target).unwrap();
        }
        let mut command = Command::new("sh");
        command.args(["-c", self.fetch]).current_dir(copy);
        jvm::run(command.env("MAVEN_OPTS", MODEST.join(" ")));
    }

    /// Runs the installed project, and returns the bodies that it prints, sorted.
    fn received(&self, host: &Host) -> Vec<String> {
        let mut command = client(host, self.run.split(' '));
        command.current_dir(host.path(self.name()));
        // Maven and Go find their downloads under `HOME`. The other two SDKs write their logs there.
        if matches!(self.language, "Python" | "Node") {
            command.env("HOME", host.path("."));
        }
        let options = format!(
            "{} -Drocketmq.log.root={}",
            MODEST.join(" "),
            host.path("logs").display()
        );
        let printed = stdout_of(command.env("JAVA_TOOL_OPTIONS", options));
        // Maven may print a colour code before the program's first line.
        let bodies = printed.lines().filter_map(|line| line.split_once("received: "));
        let mut bodies: Vec<_> = bodies.map(|(_, body)| body.to_owned()).collect();
        bodies.sort();
        bodies
    }
}

fn in_project(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// A project's files, without what a run in the checkout may have left.
fn sources_in(path: &Path) -> Vec<PathBuf> {
    const BUILD_OUTPUT: [&str; 5] = ["target", "orders", "node_modules", "package-lock.json", ".venv"];
    if BUILD_OUTPUT.iter().any(|name| path.ends_with(name)) {
        return Vec::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// A client on the host, which fails if it does not end by itself.
fn client<'a>(host: &Host, words: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = host.command("timeout");
    command.arg("180").args(words);
    // gRPC would send even loopback connections to an HTTP proxy.
    command.env("no_grpc_proxy", &host.ip);
    command
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{stderr}",
        output.status
    );
    stdout.into_owned()
}

fn mqstore(host: &Host, arguments: &str) -> String {
    stdout_of(host.command(env!("CARGO_BIN_EXE_mqstore")).args(arguments.split(' ')))
}

/// Whether the group has committed offsets in `orders`, and all are at their queues' ends.
fn has_acknowledged_everything(host: &Host, group: &str) -> bool {
    let offsets = mqstore(host, &format!("offset data list --group {group} --topic orders --json"));
    let has_no_lag = |line| serde_json::from_str::<Value>(line).unwrap()["lag"] == 0;
    !offsets.is_empty() && offsets.lines().all(has_no_lag)
}

/// The language and the code of each fenced block.
fn code_blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    let blocks = markdown.split("```").skip(1).step_by(2);
    blocks.map(|block| block.split_once('\n').unwrap())
}

fn without_indentation(code: &str) -> String {
    code.lines()
        .map(|line| format!("\n{}", line.trim()))
        .collect::<String>()
        + "\n"
}

#[test]
#[ignore = "needs a JVM, Go, Python, Node and root"]
fn each_example_receives_its_own_message_and_those_of_the_examples_before_it() {
    let host = Host::alone();
    EXAMPLES.iter().for_each(|example| example.install(&host));
    let _broker = Server::with_defaults(&host).ready();
    let mut sent = Vec::new();
    for example in &EXAMPLES {
        sent.push(format!("paid in {}", example.language));
        sent.sort();
        assert_eq!(example.received(&host), sent, "{}", example.language);
        wait_until(&format!("{} has acknowledged", example.language), || {
            has_acknowledged_everything(&host, &example.name())
        });
    }

    // Python's group continues where it stopped: it gets the message of this run, and not that of the first.
    assert_eq!(EXAMPLES[0].received(&host), sent);
}

#[test]
#[ignore = "needs Python and root"]
fn the_readmes_python_example_stores_its_message() {
    let readme = fs::read_to_string(in_project("README.md")).unwrap();
    let (_, code) = code_blocks(&readme)
        .find(|(language, _)| *language == "python")
        .unwrap();
    let python = sdks::python().to_str().unwrap();
    let host = Host::alone();
    let _broker = Server::with_defaults(&host).ready();
    stdout_of(client(&host, [python, "-c", code]).env("HOME", host.path(".")));
    assert_eq!(mqstore(&host, "get data --topic orders --bodies"), "paid\n");
}

/// A blank line or `// ...` in a block of the manual may stand for lines that are left out.
#[test]
fn the_manual_quotes_the_examples_and_their_commands() {
    let page = fs::read_to_string(in_project("docs/clients.md")).unwrap();
    for example in &EXAMPLES {
        let heading = format!("{}\n", example.language);
        let section = page.split("\n## ").find(|text| text.starts_with(&heading)).unwrap();
        let (commands, quotes): (Vec<_>, Vec<_>) = code_blocks(section).partition(|(language, _)| *language == "sh");

        let commands: Vec<_> = commands.iter().flat_map(|(_, code)| code.lines()).collect();
        let [enter, install @ .., run] = &commands[..] else {
            panic!("the manual does not say how to run the {} example", example.language);
        };
        assert_eq!(*enter, format!("cd examples/clients/{}", example.name()));
        assert_eq!(install, example.install.as_slice());
        assert!(example.fetch.starts_with(example.install.unwrap_or_default()));
        assert_eq!(*run, example.run);

        let sources: Vec<_> = sources_in(&example.dir())
            .iter()
            .map(|path| without_indentation(&fs::read_to_string(path).unwrap()))
            .collect();
        assert!(!quotes.is_empty(), "the manual shows no {}", example.language);
        for (_, code) in quotes {
            for excerpt in code.split("\n\n").flat_map(|text| text.split("// ...")) {
                let excerpt = without_indentation(excerpt.trim());
                assert!(
                    sources.iter().any(|source| source.contains(&excerpt)),
                    "the {} example does not have these lines:{excerpt}",
                    example.language
                );
            }
        }
    }
}
