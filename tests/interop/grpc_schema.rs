//! Our gRPC schema, read from its source, against the official `.proto` files that the Node SDK ships.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::network::Host;
use crate::sdks::node_modules;

const SCALARS: [&str; 6] = ["bool", "bytes", "float", "int32", "int64", "string"];
/// Apache's proxy does not implement these either, and no SDK calls them.
const METHODS_NOT_SERVED: [&str; 4] = ["GetOffset", "PullMessage", "QueryOffset", "UpdateOffset"];

/// A name as both schemas have it, whether it is written `IPv4` or `Ipv4`, and `NODE_JS` or `NodeJs`.
fn folded(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

fn read_ours(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/broker/grpc").join(path)).unwrap()
}

/// The text of `text` between `start` and the next `end`.
#[track_caller]
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    found.unwrap_or_else(|| panic!("no {start}…{end} in {text}")).0
}

/// The name and the body of each item that starts with `keywords`.
fn items<'a>(source: &'a str, keywords: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let name_and_body = |item: &'a str| (between(item, " ", " "), between(item, "{", "}"));
    source.split(keywords).skip(1).map(name_and_body)
}

/// The official messages, enumerations and services, by their folded names.
struct Official(BTreeMap<String, Value>);

impl Official {
    fn load() -> Self {
        let host = Host::alone();
        let mut command = host.command("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/node/schema.js"));
        command.arg(node_modules().join("rocketmq-client-nodejs/proto"));
        let output = command.env("NODE_PATH", node_modules()).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        let types: BTreeMap<String, Value> = serde_json::from_slice(&output.stdout).expect(&errors);
        Self(
            types
                .into_iter()
                .map(|(name, of_name)| (folded(&name), of_name))
                .collect(),
        )
    }

    fn get(&self, name: &str) -> &Value {
        self.0.get(&folded(name)).unwrap_or(&Value::Null)
    }

    /// A field's label, type and number, in the words of [`our_field`].
    fn field(&self, message: &str, name: &str) -> Option<String> {
        let message = self.get(message);
        let field = message["fields"].get(name)?;
        let type_name = field["type"].as_str()?.trim_start_matches("google.protobuf.");
        let kind = match field["keyType"].as_str() {
            Some(key_type) => format!("map {key_type}, {type_name}"),
            None if SCALARS.contains(&type_name) => type_name.to_owned(),
            None if self.get(type_name)["values"].is_object() => format!("enumeration {}", folded(type_name)),
            None => format!("message {}", folded(type_name)),
        };
        // A field that is declared optional is the only member of a oneof.
        let mut oneofs = message["oneofs"].as_object().into_iter().flatten();
        let is_in_oneof = oneofs.any(|(_, oneof)| oneof["oneof"].as_array().unwrap().contains(&name.into()));
        let label = match field["rule"].as_str() {
            Some("repeated") => "repeated",
            _ if is_in_oneof || kind.starts_with("message") => "optional",
            _ => "plain",
        };
        Some(format!("{label} {kind} = {}", field["id"]))
    }

    /// Official names may start with their enumeration's, and the name for 0 always ends in `UNSPECIFIED`.
    fn number_of(&self, enumeration: &str, variant: &str) -> Option<i64> {
        let is_variant = |name: &str| match variant {
            "Unspecified" => name.ends_with("_UNSPECIFIED"),
            _ => folded(name) == folded(variant),
        };
        let mut values = self.get(enumeration)["values"].as_object()?.iter();
        values.find(|(name, _)| is_variant(name))?.1.as_i64()
    }

    /// A line for each field and each enumeration's value in `source` that the official schema does not have so.
    fn faults_in(&self, source: &str) -> Vec<String> {
        let mut faults = Vec::new();
        for (message, body) in items(source, "pub struct") {
            for declaration in body.split("#[prost(").skip(1) {
                let name = between(declaration, "pub ", ":").trim_start_matches("r#");
                let (ours, official) = (our_field(declaration), self.field(message, name));
                if official.as_ref() != Some(&ours) {
                    faults.push(format!("{message}.{name} is {ours}, and officially {official:?}"));
                }
            }
        }
        for (enumeration, body) in items(source, "pub enum") {
            for (variant, number) in body.lines().filter_map(|line| line.trim().split_once(" = ")) {
                let ours = number.trim_end_matches(',').parse().unwrap();
                let official = self.number_of(enumeration, variant);
                if official != Some(ours) {
                    faults.push(format!(
                        "{enumeration}.{variant} is {ours}, and officially {official:?}"
                    ));
                }
            }
        }
        faults
    }
}

/// The label, type and number of a field, whose `declaration` starts within its `prost` attribute.
fn our_field(declaration: &str) -> String {
    let (attribute, field) = declaration.split_once(")]").unwrap();
    let kind = match attribute.split([',', ' ']).next().unwrap() {
        "message" => format!("message {}", folded(between(field, "<", ">"))),
        "enumeration" => format!("enumeration {}", folded(between(attribute, "\"", "\""))),
        "btree_map" => format!("map {}", between(attribute, "\"", "\"")),
        scalar => scalar.to_owned(),
    };
    let label = ["repeated", "optional"]
        .into_iter()
        .find(|label| attribute.contains(label));
    let number = between(attribute, "tag = \"", "\"");
    format!("{} {kind} = {number}", label.unwrap_or("plain"))
}

#[test]
#[ignore = "needs Node and root"]
fn our_grpc_schema_is_a_part_of_the_official_one() {
    let official = Official::load();
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/broker/grpc/schema")).unwrap();
    let source: String = files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(official.faults_in(&source), [""; 0]);

    // The check sees every field, and each kind of mistake.
    let renumbered = source.replace("tag = \"", "tag = \"9");
    assert_eq!(
        official.faults_in(&renumbered).len(),
        source.matches("#[prost(").count()
    );
    for (right, wrong) in [
        ("IllegalTopic = 40002", "IllegalTopic = 40020"),
        ("pub born_host:", "pub birth_host:"),
        ("int64, optional, tag = \"14\"", "int32, optional, tag = \"14\""),
        ("int64, optional, tag = \"14\"", "int64, tag = \"14\""),
        ("Option<Digest>", "Option<Status>"),
    ] {
        assert_eq!(official.faults_in(&source.replace(right, wrong)).len(), 1, "{wrong}");
    }

    let calls = read_ours("calls/mod.rs");
    assert!(calls.contains("\"/apache.rocketmq.v2.MessagingService/\""));
    let served = between(&calls, "fn of(path", "_ => return None")
        .split('"')
        .skip(1)
        .step_by(2);
    let mut methods: Vec<&str> = served.chain(METHODS_NOT_SERVED).collect();
    let mut official_methods = Vec::from_iter(official.get("MessagingService")["methods"].as_object().unwrap().keys());
    methods.sort();
    official_methods.sort();
    assert_eq!(methods, official_methods);
}
